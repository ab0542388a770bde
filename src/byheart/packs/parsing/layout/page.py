"""A page's words as paragraphs and tables, in the order of reading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from byheart.packs.parsing.layout.columns import regions_of
from byheart.packs.parsing.layout.geometry import Phrase, Rect, Word, phrases_of, row_text, rows_of
from byheart.packs.parsing.layout.open_tables import open_table, table_length
from byheart.packs.parsing.layout.ruled_tables import ruled_tables
from byheart.packs.parsing.tables import table_text


@dataclass
class TextBlock:
    """A paragraph, a line to each of the page's, or a table."""

    text: str
    top: float
    bottom: float


def page_blocks(
    words: list[Word], rules: list[Rect], extras: Sequence[Phrase] = (), slanted: Sequence[Word] = ()
) -> list[TextBlock]:
    """`rules` are the straight lines that are drawn, and `extras` are finished blocks that need their place.

    Words that are `slanted` come last, unless they are in a ruled cell.
    """
    tables, words, slanted = ruled_tables(words, slanted, rules)
    regions = regions_of([*phrases_of(words), *tables, *extras])
    blocks = [block for region in regions for block in _blocks(rows_of(region))]
    return [*blocks, TextBlock(" ".join(word.text for word in slanted), 0, 0)] if slanted else blocks


def page_text(blocks: Iterable[TextBlock]) -> str:
    return "\n\n".join(block.text for block in blocks)


def _blocks(rows: list[list[Phrase]]) -> Iterator[TextBlock]:
    paragraph: list[list[Phrase]] = []
    at = tried = 0
    while at < len(rows):
        length = table_length(rows, at) if at >= tried else 0
        tried = max(tried, at + length)
        grid = open_table(rows[at : at + length]) if length > 1 else []
        if paragraph and (grid or _stands_apart(paragraph, rows[at][0])):
            yield TextBlock("\n".join(map(row_text, paragraph)), paragraph[0][0].top, paragraph[-1][0].baseline)
            paragraph = []
        if grid:
            yield TextBlock(table_text(grid), rows[at][0].top, rows[at + length - 1][0].baseline)
            at += length
        else:
            paragraph.append(rows[at])
            at += 1
    if paragraph:
        yield TextBlock("\n".join(map(row_text, paragraph)), paragraph[0][0].top, paragraph[-1][0].baseline)


def _stands_apart(paragraph: list[list[Phrase]], phrase: Phrase) -> bool:
    """Whether the next line is further below than lines are in this paragraph."""
    last = paragraph[-1][0]
    if phrase.is_block or last.is_block:
        return True
    usual = last.baseline - paragraph[-2][0].baseline if len(paragraph) > 1 else 1.7 * min(last.size, phrase.size)
    return phrase.baseline - last.baseline > 1.25 * max(usual, last.size)
