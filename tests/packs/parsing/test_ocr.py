import io

import docx
import pytest
from PIL import Image

from byheart.errors import InputError
from byheart.packs import read_bytes
from byheart.packs.parsing import ocr
from tests.packs.parsing.samples import blank_pdf, parsed, passages, saved, scan

TERMS = "The penalty is 4,000 euros."


def test_a_photo_is_read_in_the_child_process_and_its_table_keeps_its_columns():
    photo = scan("Entry\tDebit\tCredit", "Rent\t900\t", "Refund\t\t75").rotate(3, Image.BICUBIC, fillcolor="white")
    document = read_bytes("a.jpg", saved(photo, format="JPEG"))
    assert document.text == "| Entry | Debit | Credit |\n| Rent | 900 |  |\n| Refund |  | 75 |"
    assert document.warnings == ("Text was read by OCR, which can make mistakes (page 1).",)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_scan_may_lie_on_any_side(degrees):
    assert parsed("a.png", saved(scan(TERMS).rotate(degrees, expand=True), format="PNG")).text == TERMS


def test_scanned_pages_among_others_are_read_or_reported():
    document = blank_pdf()
    document.text(72, 100, "The terms follow.")
    for image in (scan(TERMS), Image.linear_gradient("L")):
        document.add_page()
        document.image(image, 50, 50, 400)
    found = parsed("a.pdf", bytes(document.output()))
    assert [(each.place, each.text) for each in passages(found)] == [("page 1", "The terms follow."), ("page 2", TERMS)]
    assert found.warnings[-1] == "OCR found no text in a scan or picture (page 3)."


def test_a_picture_beside_text_is_read():
    page, letter = blank_pdf(), docx.Document()
    page.text(72, 100, "See below.")
    page.image(scan(TERMS), 50, 200, 400)
    letter.add_picture(io.BytesIO(saved(scan(TERMS), format="PNG")))
    assert parsed("a.pdf", bytes(page.output())).text == f"See below.\n\n[Text in a picture]\n{TERMS}"
    assert parsed("a.docx", saved(letter)).text == f"[Text in a picture]\n{TERMS}"


def test_pages_past_the_limit_are_reported(monkeypatch):
    monkeypatch.setattr(ocr, "MAX_SCANS", 1)
    document = parsed("a.tif", saved(scan(TERMS), format="TIFF", save_all=True, append_images=[scan("More")]))
    assert document.text == TERMS and document.warnings[-1].endswith("not read. Split the file (page 2).")


def test_a_picture_with_no_text_is_refused():
    with pytest.raises(InputError, match="no text"):
        read_bytes("a.png", saved(Image.new("RGB", (99, 99), "red"), format="PNG"))


def test_a_page_that_ocr_fails_on_is_reported_and_the_others_are_read(monkeypatch):
    monkeypatch.setattr(ocr, "_engine", lambda: bytes(2**62))
    document = blank_pdf()
    document.text(72, 100, "The terms follow.")
    document.add_page()
    document.image(scan(TERMS), 50, 50, 400)
    found = parsed("a.pdf", bytes(document.output()))
    assert found.text == "The terms follow." and found.warnings[0].startswith("OCR failed with MemoryError")
