"""Small files of each format, and parsing them in the tests' own process."""

import io
import zipfile
from email.message import EmailMessage

from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont

from byheart.packs import PackFile
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.formats import extract


def parsed(file, data):
    out = Extraction()
    extract(file, data.encode() if isinstance(data, str) else data, out)
    return out.document(file)


def passages(document):
    return list(PackFile.temporary([document]).passages())


def places(document):
    return [passage.place for passage in passages(document)]


def saved(document, **options):
    """The bytes of anything that has a `save` method."""
    file = io.BytesIO()
    document.save(file, **options)
    return file.getvalue()


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def blank_pdf():
    document = FPDF(unit="pt")
    document.set_font("helvetica", size=11)
    document.add_page()
    return document


def pdf(pages, password=None):
    document = FPDF()
    document.set_font("helvetica", size=11)
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        document.add_page()
        document.multi_cell(0, 6, text)
    return bytes(document.output())


def epub(chapters, others=None):
    items = "".join(f'<item id="c{n}" href="text/c%20{n}.xhtml"/>' for n in reversed(range(len(chapters))))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    parts = {
        "META-INF/container.xml": '<c xmlns="urn:c"><rootfile full-path="O/p.opf"/></c>',
        "O/p.opf": f'<package xmlns="urn:p">{items}<spine>{spine}</spine></package>',
    }
    return zipped(parts | {f"O/text/c {n}.xhtml": chapter for n, chapter in enumerate(chapters)} | (others or {}))


def mail(body, attachments=None):
    message = EmailMessage()
    message["Subject"], message["From"] = "Büro", "desk@example.org"
    message.set_content(body, cte="base64")
    for name, data in (attachments or {}).items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message


def scan(*rows):
    """A picture of some rows of text, each with its cells between tabs."""
    image = Image.new("RGB", (700, 60 + 50 * len(rows)), "white")
    for number, row in enumerate(rows):
        for column, cell in enumerate(row.split("\t")):
            place = (30 + 220 * column, 30 + 50 * number)
            ImageDraw.Draw(image).text(place, cell, "black", ImageFont.load_default(30))
    return image
