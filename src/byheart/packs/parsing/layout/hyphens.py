"""Joining the words that a hyphen breaks at a line's end, while compounds keep theirs."""

import re
from collections.abc import Sequence

BREAK = "\ufdda"  # stands for a hyphen that may end a line, until the whole document is known

_BROKEN = re.compile(rf"(?<![^\W_])([^\W_]*+){BREAK}(\s?)(?=([^\W_]*+))")
_WORD = re.compile(r"[^\W_]++(?:-[^\W_]++)?")
_ENDING = re.compile(r"(tion|sion|ment|ing|ness|ity|ties|ance|ence|ture|tive|tial|cal|ous|ble|ly|ed|er|ers)(s|al|ly)?")
_COMPOUNDING = {"self", "well", "non", "half", "cross", "long", "short", "high", "low", "full", "third", "anti", "ex"}
_CONJUNCTIONS = {"and", "or", "und", "oder"}  # as in "pre- and post-war"


def join_broken_words(pages: Sequence[str]) -> list[str]:
    """Each page with its broken words mended. How the document spells a word elsewhere decides its hyphen."""
    whole = " ".join(re.sub(rf"{BREAK}\s?", BREAK, page) for page in pages).lower()
    words = {word for token in set(whole.split()) if BREAK not in token for word in _WORD.findall(token)}
    words |= {part for word in words for part in word.split("-")}
    breaks = [(found[1].lower(), found[3].lower()) for page in pages for found in _BROKEN.finditer(page)]
    hyphenates = sum(first + second in words for first, second in breaks) >= 2

    def mended(match: re.Match[str]) -> str:
        start, space, rest = match.groups()
        first, second = start.lower(), rest.lower()
        if not (start and rest) or (second in _CONJUNCTIONS and first + second not in words):
            return f"{start}-{space}"
        if not (start[-1].isalpha() and rest[0].isalpha()) or (rest[0].isupper() and not start.isupper()):
            return f"{start}-"
        if f"{first}-{second}" in words:
            return f"{start}-"
        if first + second in words or _ENDING.fullmatch(second):
            return start
        in_compound = "-" in (match.string[match.start() - 1 : match.start()], match.string[match.end(3) :][:1])
        is_compound = in_compound or first in _COMPOUNDING or (len(first) > 3 and {first, second} <= words)
        return start if hyphenates and not is_compound else f"{start}-"

    return [_BROKEN.sub(mended, page) for page in pages]
