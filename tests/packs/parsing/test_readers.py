"""Encodings, refusals and limits, which hold for every format."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from byheart.errors import InputError
from byheart.packs import read_bytes
from byheart.packs.parsing import attachments, child, containers, extraction, readers
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.formats import FORMATS
from byheart.packs.parsing.spreadsheets import sheets
from tests.packs.parsing.samples import epub, mail, parsed, pdf, saved, zipped
from tests.packs.parsing.test_opendocument import opendocument

TEXT = "# Café → menu\n\nThe crème brûlée costs 5 €.\n"


def reason(file, data):
    return child.parse(file, data, Extraction())["reason"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, newline):
    document = read_bytes("A.MD", TEXT.replace("\n", newline).encode(encoding))
    assert (document.text, document.warnings) == (TEXT.rstrip(), ())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Der Käse kostet 4,50 €.", "cp1252"),
        ("The fee is £40 – or “less”.", "cp1252"),
        ("Größe;crème;piñata", "cp1252"),
        ("Give 5 µg ± 2", "cp1252"),
        ("item,price\nTea,£3\nCake,¥500", "cp1252"),
        ("plain " * 50_000 + "Käse", "cp1252"),
        ("plain " * 50_000 + "Käse", "utf-8"),
        ("会議は東京で行われます。", "shift_jis"),
        ("Цена билета пять рублей.", "cp1251"),
        ("Cena biletu wynosi pięć złotych, a dzieci płacą połowę.", "cp1250"),
    ],
    ids=lambda value: value[-10:],
)
def test_legacy_encodings_are_read(text, encoding):
    assert read_bytes("a.txt", text.encode(encoding)).text == text


def test_terminal_controls_are_dropped():
    document = read_bytes("a\nb\udcff.log", b"\x1b[31mred\x1b[0m\x07 alert")
    assert (document.file, document.text) == ("a b\ufffd.log", "red alert")


def test_json_escapes_are_spelt_out_on_their_own_lines():
    text = json.dumps({"city": "Zürich 東京", "note": "a\nb"}, indent=1)
    assert read_bytes("a.json", text.encode()).text == '{\n "city": "Zürich 東京",\n "note": "a\\nb"\n}'


def test_a_blob_in_markdown_is_left_out_and_reported():
    document = read_bytes("a.md", f"![Sales](data:image/png;base64,{'QUJD' * 99})\nNext".encode())
    assert document.text == "![Sales](data:image/png;base64,…)\nNext"
    assert document.warnings == ("An embedded picture or file was not read.",)


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("a.txt", b" \n", "empty"),
        ("a.pdf", b"", "empty"),
        ("a.bin", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("a.doc", b"\xd0\xcf\x11\xe0\0\0", "Save it as .docx"),
        ("a.pdf", pdf(["secret"], "pw"), "password"),
        ("a.pdf", pdf(["text"])[:200], "damaged"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0 sealed", "password"),
        (
            "a.epub",
            epub(["x"], {"META-INF/encryption.xml": '<e><CipherReference URI="O/text/c%200.xhtml"/></e>'}),
            "DRM",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(file, data, cause):
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        read_bytes(file, data)


@pytest.mark.parametrize("suffix", [".docx", ".xlsx", ".pptx", ".odt", ".epub", ".png", ".ipynb", ".rtf"])
def test_a_damaged_file_is_called_so(suffix):
    assert "damaged" in reason(f"a{suffix}", b"PK\x03\x04 broken")


@pytest.mark.parametrize(("script", "cause"), [("import time; time.sleep(60)", "took over"), ("1/0", "crashed")])
def test_a_parser_that_hangs_or_crashes_costs_one_file(monkeypatch, script, cause):
    monkeypatch.setattr(readers, "CHILD", ["-c", script])
    monkeypatch.setattr(readers, "PARSER_SECONDS", 0.2 if "sleep" in script else 60)
    with pytest.raises(InputError, match=cause):
        read_bytes("a.pdf", b"%PDF-")


def test_ocr_earns_a_parser_more_time(monkeypatch):
    script = "import os, time; os.write(2, b'.'); time.sleep(5); print('{\"text\": \"Done\"}')"
    monkeypatch.setattr(readers, "CHILD", ["-S", "-c", script])
    monkeypatch.setattr(readers, "PARSER_SECONDS", 3)
    assert read_bytes("a.pdf", b"%PDF-").text == "Done"


def test_a_caller_can_stop_a_parser(monkeypatch):
    def check():
        raise TimeoutError

    monkeypatch.setattr(readers, "CHILD", ["-c", "import time; time.sleep(600)"])
    with pytest.raises(TimeoutError):
        read_bytes("a.pdf", b"%PDF-", check)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_parser_cannot_take_more_memory_than_its_limit(monkeypatch):
    script = "from byheart.packs.parsing import child; child.extract = lambda *_: bytes(4 * 10**9); child.main()"
    monkeypatch.setattr(readers, "CHILD", ["-c", script])
    with pytest.raises(InputError, match="out of memory"):
        read_bytes("a.pdf", b"%PDF-")


def test_only_plain_text_is_parsed_outside_the_child():
    assert {each.module for each in FORMATS if not each.isolated} == {"csv", "json"}


@pytest.mark.parametrize("suffix", [".docx", ".xlsx", ".pptx", ".ods", ".epub"])
def test_expansion_is_limited(monkeypatch, suffix):
    monkeypatch.setattr(containers, "MAX_EXPANDED_BYTES", 1000)
    assert "expands" in reason(f"a{suffix}", zipped({"big.xml": "a" * 5000}))


def test_text_and_cells_are_limited(monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CELLS", 1000)
    cell = '<table:table-cell table:number-columns-repeated="16000"><text:p>1</text:p></table:table-cell>'
    rows = f'<table:table><table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row></table:table>'
    assert "cells" in reason("a.ods", opendocument("spreadsheet", rows))
    wide = "<table>" + "<tr><td colspan=1000>a" * 20_000 + "<td>b"
    monkeypatch.setattr("byheart.packs.parsing.tables.MAX_CELLS", 1000)
    assert "cells" in reason("a.html", wide.encode())
    monkeypatch.setattr(extraction, "MAX_DOCUMENT_CHARACTERS", 1000)
    assert "characters" in reason("a.epub", epub(["a" * 5000]))


def test_pixels_are_limited(monkeypatch):
    image = saved(Image.new("1", (200, 200)), format="PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert "too many pixels" in reason("a.png", image)


def test_attachments_nest_only_so_deep():
    data = b"Subject: The core\n\nThe end"
    for depth in range(attachments.MAX_DEPTH + 1):
        data = mail(f"Layer {depth}", {"inner.eml": data}).as_bytes()
    document = parsed("a.eml", data)
    assert "Layer 0" in document.text and "The end" not in document.text
    assert "nested over 5 deep" in document.warnings[0]


def test_the_command_imports_no_parser_until_it_needs_one():
    libraries = "anydoc chardet cv2 html_to_markdown lxml openpyxl PIL pypdfium2 rapidocr selectolax xlrd"
    script = f"import sys, byheart.cli, byheart.app.host; print(*set({libraries!r}.split()) & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
