"""From the bytes of one file to a document, by the kind that its name declares."""

import json
import re
import sys
from pathlib import Path, PurePath

from byheart.packs.documents import MAX_DOCUMENT_CHARACTERS, MAX_FILE_BYTES, Document, UnreadableError
from byheart.packs.parsing.tables import read_table
from byheart.packs.parsing.triples import read_triples

PARSER_SECONDS = 60
PARSER_SECONDS_PER_MEGABYTE = 5
PARSERS = Path(__file__).with_name("parsers.py")
HTML = (".html", ".htm", ".xhtml")
CONTAINERS = (".pdf", ".docx", ".epub")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"?')


def read_bytes(file: str, data: bytes) -> Document:
    """The document in `data`. Raises InputError with the file's name and the cause."""
    check_file_size(file, len(data))
    suffix = ".pdf" if data.startswith(b"%PDF-") else suffix_of(file)
    if suffix in CONTAINERS and data:
        return _parse_in_child(file, suffix, data)
    text = decode(file, data)
    if suffix in HTML:
        return _parse_in_child(file, ".html", text.encode())
    if suffix in (".csv", ".tsv"):
        return read_table(file, text)
    if suffix == ".json" and (pack := read_triples(file, text)):
        return pack.documents[0]
    if suffix in (".json", ".jsonl", ".ndjson", ".ipynb"):
        text = _JSON_STRING.sub(_unescaped, text)
    return Document.from_text(file, text)


def suffix_of(file: str) -> str:
    return PurePath(file).suffix.lower()


def check_file_size(file: str, size: int) -> None:
    limit = MAX_FILE_BYTES if suffix_of(file) in CONTAINERS else MAX_DOCUMENT_CHARACTERS
    if size > limit:
        raise UnreadableError(file, f"it is larger than {limit // 10**6} MB. Split it or leave it out.")


def decode(file: str, data: bytes) -> str:
    """UTF-8, 16 or 32. Legacy code pages are refused: every detector misreads some, and silently."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = None
    if text is None and b"\0" not in data:
        raise UnreadableError(file, "its encoding is neither UTF-8 nor UTF-16. If it is text, save it as UTF-8.")
    if text is None or "\0" in text:
        raise UnreadableError(file, "it is a binary file. Save it as text, HTML, PDF, DOCX or EPUB.")
    return Document.from_text(file, text).text


def _unescaped(string: re.Match[str]) -> str:
    """A JSON string with its \\u escapes spelt out. Done in place, so that lines keep their numbers."""
    try:
        return json.dumps(json.loads(string[0]), ensure_ascii=False) if "\\" in string[0] else string[0]
    except ValueError:
        return string[0]


def _parse_in_child(file: str, suffix: str, data: bytes) -> Document:
    """Parse in a child process, so that a parser that hangs, crashes or balloons costs this file alone."""
    import subprocess

    seconds = PARSER_SECONDS + PARSER_SECONDS_PER_MEGABYTE * (len(data) // 10**6)
    command = [sys.executable, "-P", str(PARSERS), suffix, str(MAX_DOCUMENT_CHARACTERS)]
    try:
        result = json.loads(subprocess.run(command, input=data, capture_output=True, timeout=seconds).stdout)
    except subprocess.TimeoutExpired:
        reason = f"parsing it took over {seconds} s. Export it again or split it."
        raise UnreadableError(file, reason, transient=True) from None
    except ValueError:
        raise UnreadableError(
            file, "its parser crashed or ran out of memory. Export it again.", transient=True
        ) from None
    if "reason" in result:
        raise UnreadableError(file, result["reason"], transient="transient" in result)
    return Document.from_text(file, **result)
