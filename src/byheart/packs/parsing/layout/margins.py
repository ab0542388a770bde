"""Keeping a running header or footer once, and not on every page."""

import re
from collections import Counter
from collections.abc import Sequence

from byheart.packs.parsing.layout.page import TextBlock

_MARGIN = 0.12  # of the page's height
_MAX_LINES = 3
_PAGE_NUMBER = re.compile(
    r"(?i)\b(?:page|seite|página|pagina|p\.) ?(\d{1,5})\b|(?<![\d/])(\d{1,5}) ?(?:/|of) ?\d+\b(?!/)"
)
_EDGE_NUMBER = re.compile(r"^\W*(\d{1,4})\W*$|\| (\d{1,4}) ?\|?$|^\|? ?(\d{1,4}) \|")


def without_repeats(pages: Sequence[tuple[list[TextBlock], float]]) -> list[list[TextBlock]]:
    """The blocks of each page, which comes with its height, less what only repeats the margin of an earlier page."""
    keys = [[_key(block, number, height) for block in blocks] for number, (blocks, height) in enumerate(pages)]
    counts = Counter(key for page in keys for key in set(page))
    seen, kept = set(), []
    for (blocks, _), page in zip(pages, keys, strict=True):
        running = [key is not None and counts[key] >= min(3, len(pages)) and key in seen for key in page]
        # On a page that has nothing else, it is the text.
        kept.append(blocks if all(running) else [b for b, drop in zip(blocks, running, strict=True) if not drop])
        seen.update(page)
    return kept


def _key(block: TextBlock, page: int, height: float) -> tuple[str, int] | None:
    """What a block in a margin has in common with its repeats: its text apart from the page's number, and its place."""
    in_margin = block.bottom < _MARGIN * height or block.top > (1 - _MARGIN) * height
    if not in_margin or block.text.count("\n") >= _MAX_LINES:
        return None

    def counted_from_here(match: re.Match[str]) -> str:
        number = next(filter(None, match.groups()))
        return match[0].replace(number, f"<{int(number) - page}>", 1)

    text = _EDGE_NUMBER.sub(counted_from_here, _PAGE_NUMBER.sub(counted_from_here, block.text))
    return text, round(block.top / height)
