"""EPUB books, chapter by chapter in reading order."""

import re

from byheart.packs.parsing.containers import Container, resolved
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import PROTECTED, Extraction, FormatError
from byheart.packs.parsing.formats.html import html_text


def read(data: bytes, out: Extraction) -> None:
    book = Container(data)
    root = book.xml("META-INF/container.xml").findall(".//{*}rootfile")[0].get("full-path", "")
    items = {item.get("id"): resolved(root, item.get("href", "")) for item in book.xml(root).iter("{*}item")}
    encrypted = set()
    if "META-INF/encryption.xml" in book.names:  # often it lists only fonts
        ciphers = book.xml("META-INF/encryption.xml").iter("{*}CipherReference")
        encrypted = {resolved("", cipher.get("URI", "")) for cipher in ciphers}
    out.begin("heading")
    for chapter in book.xml(root).iter("{*}itemref"):
        name = items.get(chapter.get("idref"), "")
        if name in encrypted:
            raise FormatError(PROTECTED)
        if name in book.names:
            out.paragraph(_chapter(book, name, out))
        else:
            out.warn("A chapter is missing from the file")


def _chapter(book: Container, name: str, out: Extraction) -> str:
    def linked(link: str) -> bytes:
        return book.read(part) if (part := resolved(name, link)) in book.names else b""

    html = decode(book.read(name), out, markup=True)
    html = re.sub(r"<title\b[^<>]*+>[^<]*+</title>", "", html, count=1)  # it repeats a heading, or the book's title
    html = re.sub(r"""(<a\s[^<>]*?href=["'])(?![a-z]+:)""", r"\1#", html)  # a link to another chapter is no address
    return html_text(html, out, linked)
