"""Plain text, Markdown and source code."""

import re

from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction

_BLOB = re.compile(r"(;base64,)[A-Za-z0-9+/]{200,}+=*")


def read(data: bytes, out: Extraction) -> None:
    out.begin("line")
    out.copy(without_blobs(decode(data, out), out))


def without_blobs(text: str, out: Extraction) -> str:
    """`text` without the pictures and files that are embedded in it as data URLs."""
    text, count = _BLOB.subn(r"\1…", text)
    if count:
        out.warn("An embedded picture or file was not read")
    return text
