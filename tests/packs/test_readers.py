import io
import json
import zipfile

import docx
import pytest
from fpdf import FPDF

from byheart.errors import InputError
from byheart.packs import PackFile, read_bytes
from byheart.packs.parsing import parsers, readers

TEXT = "# Café → menu\n\nThe crème brûlée costs 5 €.\n"


def passages(file, data):
    return list(PackFile.temporary([read_bytes(file, data)]).passages())


def pdf(pages, password=None):
    document = FPDF()
    document.set_font("helvetica", size=11)
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        document.add_page()
        document.multi_cell(0, 6, text)
    return bytes(document.output())


def epub(chapters, **others):
    items = "".join(f'<item id="c{n}" href="text/c%20{n}.xhtml"/>' for n in reversed(range(len(chapters))))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("META-INF/container.xml", '<c xmlns="urn:c"><rootfile full-path="O/p.opf"/></c>')
        book.writestr("O/p.opf", f'<package xmlns="urn:p">{items}<spine>{spine}</spine></package>')
        for number, chapter in enumerate(chapters):
            book.writestr(f"O/text/c {number}.xhtml", chapter)
        for name, text in others.items():
            book.writestr(f"META-INF/{name}.xml", text)
    return data.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, newline):
    assert read_bytes("A.MD", TEXT.replace("\n", newline).encode(encoding)).text == TEXT.rstrip()


def test_terminal_controls_are_dropped():
    document = read_bytes("a\nb\udcff.log", b"\x1b[31mred\x1b[0m\x07 alert")
    assert (document.file, document.text) == ("a b\ufffd.log", "red alert")


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("a.txt", b" \n", "empty"),
        ("a.pdf", b"", "empty"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("a.txt", "caf\xe9".encode("cp1252"), "save it as UTF-8"),
        ("a.pdf", pdf(["secret"], "pw"), "password"),
        ("a.pdf", pdf([""]), "scan"),
        ("a.pdf", pdf(["text"])[:200], "damaged"),
        ("a.docx", b"PK\x03\x04 broken", "damaged"),
        ("a.docx", b"\xd0\xcf\x11\xe0 sealed", "password"),
        ("a.epub", epub(["x"], encryption='<e><CipherReference URI="O/text/c%200.xhtml"/></e>'), "DRM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(file, data, cause):
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        read_bytes(file, data)


def test_pdf_passages_know_their_pages():
    pages = [f"The topic of this page is {word}. " * 22 for word in ("gears", "belts", "pumps")]
    found = passages("A.PDF", pdf([pages[0], "", *pages[1:]]))
    assert [(p.first_page, p.last_page) for p in found] == [(1, 1), (3, 3), (4, 4)]
    assert "belts" in found[1].text


def test_docx_keeps_headings_and_tables():
    document, data = docx.Document(), io.BytesIO()
    document.add_heading("Prices", 1)
    document.add_paragraph("Valid in <March>.")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Tea", "3"], strict=True):
        cell.text = text
    document.save(data)
    assert read_bytes("a.docx", data.getvalue()).text == "# Prices\n\nValid in <March>.\n\n| Tea | 3"


def test_epub_chapters_come_in_reading_order():
    book = epub(["<h1>One</h1><p>First.</p>", "<h1>Two</h1><p>Second.</p>"])
    assert [p.prompt for p in passages("a.epub", book)] == ["One\nFirst.\n\n", "Two\nSecond.\n\n"]


def test_html_gives_visible_text_and_the_source_lines():
    html = b"""<style>p {}</style><script>let a = "<p>no</p>"</script><nav>Home</nav>
<h1>Guide</h1>

<p>Salt &amp; <b>pep</b>per
   go first.</p>
<h2>Code</h2>
<pre>if a:
    b()</pre>
<ul><li><p>One<li>Two</ul>"""
    assert [(p.heading, p.text, p.first_line, p.last_line) for p in passages("a.HTM", html)] == [
        ("Guide", "Salt & pepper go first.", 4, 5),
        ("Guide > Code", "```\nif a:\n    b()\n```\n\n- One\n- Two", 7, 9),
    ]


@pytest.mark.parametrize(
    "table",
    [
        'item,price\nTea,3\n"Cake, large",4\n',
        "item;price\nTea;3\nCake, large;4\n",
        "sep=;\nitem;price\n;\nTea;3\nCake, large;4\n",
        'item\tprice\t\nTea\t3\t\n"Cake,\nlarge"\t4\t\n',
    ],
)
def test_csv_rows_carry_their_header(table):
    assert read_bytes("a.csv", table.encode()).text == "item: Tea; price: 3\nitem: Cake, large; price: 4"


def test_csv_titles_and_values_are_not_taken_for_a_header():
    titled = read_bytes("a.csv", b"Menu,,\n\nitem,2023,2024\nTea,3,4\n")
    assert (titled.text, titled.lines(2, 2)) == ("Menu\nitem: Tea; 2023: 3; 2024: 4", (4, 4))
    assert read_bytes("a.csv", b"Tea,3\nCake,4\n").text == "Tea; 3\nCake; 4"


def test_json_escapes_are_spelt_out_on_their_own_lines():
    text = json.dumps({"city": "Zürich 東京", "note": "a\nb"}, indent=1)
    assert read_bytes("a.json", text.encode()).text == '{\n "city": "Zürich 東京",\n "note": "a\\nb"\n}'


@pytest.mark.parametrize(("script", "cause"), [("import time; time.sleep(60)", "took over"), ("1/0", "crashed")])
def test_a_parser_that_hangs_or_crashes_costs_one_file(tmp_path, monkeypatch, script, cause):
    (tmp_path / "parser.py").write_text(script)
    monkeypatch.setattr(readers, "PARSERS", tmp_path / "parser.py")
    monkeypatch.setattr(readers, "PARSER_SECONDS", 0.2 if "sleep" in script else 60)
    with pytest.raises(InputError, match=cause):
        read_bytes("a.pdf", b"%PDF-")


def test_expansion_is_limited(monkeypatch):
    book = epub(["a" * 5000])
    assert "characters" in parsers.parse(".epub", book, 1000)["reason"]
    monkeypatch.setattr(parsers, "MAX_EXPANDED_BYTES", 1000)
    assert "expands" in parsers.parse(".epub", book, 10**6)["reason"]


def test_a_missing_parser_names_the_extra(monkeypatch):
    monkeypatch.setitem(parsers.sys.modules, "pypdfium2", None)
    assert "byheart[documents]" in parsers.parse(".pdf", b"%PDF-", 1000)["reason"]
