"""The child process that parses one HTML, PDF, DOCX or EPUB file: bytes in, one JSON object out.

It runs as a script and imports nothing of byheart's, so that it starts quickly and fits a memory limit.
"""

import io
import json
import posixpath
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from html.parser import HTMLParser
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zipfile import ZipFile

MAX_MEMORY_BYTES = 3_000_000_000
MAX_EXPANDED_BYTES = 1_000_000_000
LOCKED = "it is protected by a password or DRM. Save an unprotected copy."

_HIDDEN = {"script", "style", "template", "svg", "nav", "noscript"}
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_LINES = {"br": "", "dt": "", "dd": "", "option": "", "li": "- ", "tr": "| "}
_BLOCKS = re.compile(
    "p|div|pre|ul|ol|dl|table|caption|blockquote|section|article|aside|header|footer|main|body|title|"
    "figure|figcaption|details|summary|address|form|hr|h[1-6]"
)


class RefusedError(Exception):
    """The cause and the remedy, to be shown as they are."""


class Markdown(HTMLParser):
    """The visible text of HTML as Markdown, each line with the source lines that it came from."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.sources: list[tuple[int, int]] = []
        self._words: list[str] = []
        self._first = self._last = 0
        self._marker = self._hidden = ""
        self._in_pre = self._in_cell = False
        self.feed(html)
        self.close()
        self._end_line()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hidden or tag in _HIDDEN:
            self._hidden = self._hidden or tag
        elif tag in ("td", "th"):
            self._words.append(" | " if self._words else "")
            self._in_cell = True
        else:
            self._break_at(tag)
            if not self._in_cell:
                self._marker = _HEADINGS.get(tag) or _LINES.get(tag) or self._marker
            if tag == "pre":
                self._fence(opening=True)

    def handle_endtag(self, tag: str) -> None:
        if self._hidden:
            self._hidden = "" if tag == self._hidden else self._hidden
            return
        self._break_at(tag)
        if not self._in_cell and (tag in _HEADINGS or tag in _LINES):
            self._marker = ""
        if tag == "pre":
            self._fence(opening=False)

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        for number, line in enumerate(data.split("\n"), self.getpos()[0]):
            if number > self.getpos()[0]:
                if self._in_pre:
                    self._end_line()
                else:
                    self._words.append(" " if self._words else "")
            if line.strip():
                self._first, self._last = self._first or number, number
            if line.strip() or self._words or self._in_pre:
                self._words.append(line)

    def _break_at(self, tag: str) -> None:
        if tag in ("tr", "table", "pre", *_HEADINGS):
            self._in_cell = False
        if tag not in _LINES and not _BLOCKS.fullmatch(tag):
            return
        if self._in_cell:  # a row stays on one line, whatever its cells hold
            self._words.append(" " if self._words else "")
            return
        self._end_line()
        if tag not in _LINES and self.lines and self.lines[-1]:
            self._add("")

    def _fence(self, *, opening: bool) -> None:
        if opening != self._in_pre:
            self._in_pre = opening
            if not opening and not self.lines[-1]:
                del self.lines[-1], self.sources[-1]
            self._add("```")

    def _end_line(self) -> None:
        line = "".join(self._words)
        if self._first:
            self._add(line.rstrip() if self._in_pre else self._marker + " ".join(line.split()))
            self.sources[-1] = (self._first, self._last)
            self._marker = ""
        self._words, self._first = [], 0

    def _add(self, line: str) -> None:
        self.lines.append(line)
        self.sources.append((self.getpos()[0], self.getpos()[0]))


def parse_html(data: bytes) -> dict[str, Any]:
    page = Markdown(data.decode())
    return {"text": "\n".join(page.lines), "source_lines": page.sources}


def parse_pdf(data: bytes) -> dict[str, Any]:
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise RefusedError(LOCKED) from error
        raise
    lines: list[str] = []
    starts = []
    for page in pdf:
        starts.append(len(lines) + 1)
        lines += [*page.get_textpage().get_text_bounded().splitlines(), ""]
        page.close()
    text = "\n".join(lines)
    if not text.strip():
        raise RefusedError("it has no text, so it is probably a scan. Run it through OCR first.")
    return {"text": text, "page_starts": starts}


def parse_docx(data: bytes) -> dict[str, Any]:
    import mammoth

    if data.startswith(b"\xd0\xcf\x11\xe0"):  # the container of encrypted files, and of Word 97's
        raise RefusedError("it has a password or is an old .doc. Save it as an unprotected .docx.")
    _open_zip(data)
    html = mammoth.convert_to_html(
        io.BytesIO(data), convert_image=lambda image: [], style_map="p[style-name='Title'] => h1:fresh"
    )
    return {"text": "\n".join(Markdown(html.value).lines)}


def parse_epub(data: bytes) -> dict[str, Any]:
    from urllib.parse import unquote
    from xml.etree.ElementTree import fromstring

    book = _open_zip(data)
    root = fromstring(book.read("META-INF/container.xml")).findall(".//{*}rootfile")[0].attrib["full-path"]
    package = fromstring(book.read(root))
    links = {item.get("id"): item.attrib["href"] for item in package.findall(".//{*}item")}
    locked = set()
    if "META-INF/encryption.xml" in book.namelist():  # often it lists only fonts
        ciphers = fromstring(book.read("META-INF/encryption.xml")).findall(".//{*}CipherReference")
        locked = {unquote(cipher.attrib["URI"]) for cipher in ciphers}
    lines = []
    for chapter in package.findall(".//{*}itemref"):
        link = unquote(links[chapter.get("idref")])
        name = posixpath.normpath(posixpath.join(posixpath.dirname(root), link))
        if name in locked:
            raise RefusedError(LOCKED)
        data = book.read(name)
        lines += Markdown("\n".join(data.decode(json.detect_encoding(data)).splitlines())).lines
    return {"text": "\n".join(lines)}


def _open_zip(data: bytes) -> "ZipFile":
    from zipfile import ZipFile

    archive = ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > MAX_EXPANDED_BYTES:
        raise RefusedError(f"it expands to over {MAX_EXPANDED_BYTES // 10**6:,} MB. Split it.")
    if any(entry.flag_bits & 1 for entry in archive.infolist()):
        raise RefusedError(LOCKED)
    return archive


PARSERS: dict[str, Callable[[bytes], dict[str, Any]]] = {
    ".html": parse_html,
    ".pdf": parse_pdf,
    ".docx": parse_docx,
    ".epub": parse_epub,
}


def parse(suffix: str, data: bytes, max_characters: int) -> dict[str, Any]:
    kind = suffix[1:].upper()
    try:
        result = PARSERS[suffix](data)
    except RefusedError as refusal:
        return {"reason": str(refusal)}
    except ModuleNotFoundError:
        return {"reason": f"{kind} files need an extra. Run `pip install 'byheart[documents]'`.", "transient": True}
    except MemoryError:
        return {"reason": f"parsing it needs over {MAX_MEMORY_BYTES // 10**9} GB of memory. Split it."}
    except Exception:  # a damaged file can make a parser raise anything
        return {"reason": f"it is damaged, or is no {kind} file. Export it again."}
    if len(result["text"]) > max_characters:
        return {"reason": f"it has over {max_characters:,} characters. Split it."}
    return result


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # a lower limit is already set, or the system has none
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    json.dump(parse(sys.argv[1], sys.stdin.buffer.read(), int(sys.argv[2])), sys.stdout)
