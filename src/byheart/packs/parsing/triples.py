"""Triple packs: JSON lists of subject, predicate and object, read as one sentence each."""

import json
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from byheart.packs.documents import Document, UnreadableError

TRIPLES_FILE = "triples.json"
_KEYS = ("subject", "predicate", "object")


@dataclass(frozen=True)
class TriplePack:
    """The name, description and sentences of one file of triples."""

    name: str  # empty when the file gives none
    description: str
    documents: list[Document]


def read_triples(file: str, text: str) -> TriplePack | None:
    """The triple pack in `text`, or None when it is some other JSON."""
    declared = PurePath(file).name.lower() == TRIPLES_FILE
    if not declared and '"triples"' not in text:
        return None
    try:
        content = json.loads(text, parse_float=str, parse_int=str)  # numbers stay as they were written
    except (ValueError, RecursionError) as error:
        raise UnreadableError(file, f"it is not valid JSON ({error}). Correct it.") from None
    about = content if isinstance(content, dict) else {"triples": content if declared else None}
    triples = about.get("triples")
    if not isinstance(triples, list) or not (declared or not triples or any(map(_sentence, triples))):
        if declared:
            raise UnreadableError(file, "it has no list of triples. Put them under `triples`.")
        return None
    sentences = [_sentence(triple) for triple in triples]
    if not all(sentences):
        number = sentences.index("") + 1
        raise UnreadableError(file, f"triple {number} lacks a subject, predicate or object. Give it all three.")
    document = Document.from_text(file, "\n".join(sentences), source_lines=_sources(text, len(sentences)))
    return TriplePack(_words(about.get("pack_name")), _words(about.get("description")), [document])


def _sentence(triple: Any) -> str:
    if not isinstance(triple, dict):
        return ""
    subject, predicate, target = (_words(triple.get(key, triple.get(key[0]))) for key in _KEYS)
    if not (subject and predicate and target):
        return ""
    if re.fullmatch(r"[a-z]+([A-Z][a-z]+)+|[A-Z]+(_[A-Z]+)+", predicate):  # bornIn, BORN_IN
        predicate = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", predicate).lower()
    sentence = f"{subject} {predicate.replace('_', ' ')} {target}"
    return sentence if sentence.endswith((".", "!", "?", "。")) else sentence + "."


def _words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_words(item) for item in value if not isinstance(item, list))
    if isinstance(value, bool):
        return str(value).lower()
    return " ".join(value.split()) if isinstance(value, str) else ""


def _sources(text: str, count: int) -> list[tuple[int, int]]:
    """Each triple's lines in the JSON, found by its three keys. The whole file when those are ambiguous."""
    key = re.compile(r'(?<!\\)"(?:subject|predicate|object|s|p|o)"\s*:')
    lines = [number for number, line in enumerate(text.split("\n"), 1) for _ in key.finditer(line)]
    if len(lines) != 3 * count:
        return [(1, text.count("\n") + 1)] * count
    return list(zip(lines[::3], lines[2::3], strict=True))
