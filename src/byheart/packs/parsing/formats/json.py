"""JSON and JSON Lines, with their escapes spelt out."""

import json
import re

from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction

_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"?')


def read(data: bytes, out: Extraction) -> None:
    out.begin("line")
    out.copy(_STRING.sub(_unescaped, decode(data, out)))


def _unescaped(string: re.Match[str]) -> str:
    """A JSON string with its \\u escapes spelt out. Done in place, so that lines keep their numbers."""
    try:
        return json.dumps(json.loads(string[0]), ensure_ascii=False) if "\\" in string[0] else string[0]
    except ValueError:
        return string[0]
