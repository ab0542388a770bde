"""Tables whose cells are drawn with lines."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from byheart.packs.parsing.layout.geometry import (
    Phrase,
    Rect,
    Word,
    block_phrase,
    in_reading_order,
    phrases_of,
    row_text,
    rows_of,
)
from byheart.packs.parsing.tables import Cell, Grid, is_value, table_text

_NEAR = 3.0  # points between lines that are taken for one, or to meet
_MAX_RULES = 1000  # a page with more has a drawing

Slot = tuple[int, int]  # a row and a column


def ruled_tables(
    words: list[Word], slanted: Sequence[Word], rules: list[Rect]
) -> tuple[list[Phrase], list[Word], Sequence[Word]]:
    """The tables, each as one block, and the level and the slanted words that are in none."""
    tables = []
    for horizontal, vertical in _lattices(rules):
        area = Rect(
            min(rule.left for rule in horizontal),
            min(rule.top for rule in vertical),
            max(rule.right for rule in horizontal),
            max(rule.bottom for rule in vertical),
        )
        inside = [word for word in words if area.holds(*word.centre)]
        turned = [word for word in slanted if inside and area.holds(*word.centre) and word.size < 2 * inside[0].size]
        if inside and (grid := _grid(inside, turned, area, horizontal, vertical)):
            tables.append(block_phrase(table_text(in_reading_order(grid)), area, inside[0].order))
            words = [word for word in words if not area.holds(*word.centre)]
            slanted = [word for word in slanted if word not in turned]
    return tables, words, slanted


def _lattices(rules: list[Rect]) -> Iterator[tuple[list[Rect], list[Rect]]]:
    """The horizontal and vertical lines of each group of lines that meet."""
    horizontal = _joined(rule for rule in rules if rule.width > rule.height)
    vertical = [_flipped(rule) for rule in _joined(_flipped(rule) for rule in rules if rule.width <= rule.height)]
    if not (horizontal and vertical) or len(horizontal) + len(vertical) > _MAX_RULES:
        return
    across, down = np.array(horizontal)[:, None], np.array(vertical)[None]
    meets = ((across[..., :2] - _NEAR <= down[..., 2:]) & (down[..., :2] - _NEAR <= across[..., 2:])).all(-1)
    free = meets.any(1)
    while free.any():
        rows = np.arange(len(free)) == free.argmax()
        while (grown := meets[:, meets[rows].any(0)].any(1)).sum() > rows.sum():
            rows = grown
        free &= ~rows
        yield [horizontal[n] for n in np.flatnonzero(rows)], [vertical[n] for n in np.flatnonzero(meets[rows].any(0))]


def _flipped(rule: Rect) -> Rect:
    return Rect(rule.top, rule.left, rule.bottom, rule.right)


def _joined(rules: Iterable[Rect]) -> list[Rect]:
    """Horizontal lines, with those that continue or double each other made one."""
    rules = list(rules)
    levels = _distinct(rule.top for rule in rules)
    joined: list[Rect] = []
    for y, left, right in sorted((levels[bisect_right(levels, rule.top) - 1], rule.left, rule.right) for rule in rules):
        if joined and joined[-1].top == y and left <= joined[-1].right + _NEAR:
            joined[-1] = joined[-1]._replace(right=max(right, joined[-1].right))
        else:
            joined.append(Rect(left, y, right, y))
    return joined


def _distinct(positions: Iterable[float]) -> list[float]:
    kept: list[float] = []
    for position in sorted(positions):
        if not kept or position - kept[-1] > _NEAR:
            kept.append(position)
    return kept


def _grid(words: list[Word], turned: list[Word], area: Rect, horizontal: list[Rect], vertical: list[Rect]) -> Grid:
    """The cells, or none if the lines are only a frame, or leave the rows or columns to the eye."""
    xs = _distinct([area.left, area.right, *(rule.left for rule in vertical)])
    ys = _distinct([area.top, area.bottom, *(rule.top for rule in horizontal)])
    if len(xs) < 3 or len(ys) < 3:
        return []
    owners = _owners(xs, ys, horizontal, vertical)
    held = defaultdict(list)
    for word in words:
        x, y = word.centre
        held[owners[_index(ys, y), _index(xs, x)]].append(word)
    lines = {slot: rows_of(phrases_of(cell_words)) for slot, cell_words in held.items()}
    if len({row for row, _ in lines}) < 2 or len({column for _, column in lines}) < 2:
        return []
    if sum(map(_is_table_itself, lines.values())) > len(lines) / 10 or _has_unruled_rows(lines):
        return []
    cells = defaultdict(Cell, {slot: Cell("\n".join(map(row_text, rows))) for slot, rows in lines.items()})
    for word in turned:
        slot = owners[_index(ys, word.centre[1]), _index(xs, word.centre[0])]
        cells[slot] = Cell(f"{cells[slot].text} {word.text}")
    return [[cells[owners[row, column]] for column in range(len(xs) - 1)] for row in range(len(ys) - 1)]


def _index(edges: list[float], position: float) -> int:
    return min(max(bisect_right(edges, position) - 1, 0), len(edges) - 2)


def _owners(xs: list[float], ys: list[float], horizontal: list[Rect], vertical: list[Rect]) -> dict[Slot, Slot]:
    """For each slot, the first slot of its cell. Slots with no line between them are one merged cell."""
    tops = [[rule for rule in horizontal if abs(rule.top - y) <= _NEAR] for y in ys]
    lefts = [[rule for rule in vertical if abs(rule.left - x) <= _NEAR] for x in xs]
    owners: dict[Slot, Slot] = {}
    for row, (top, bottom) in enumerate(pairwise(ys)):
        for column, (left, right) in enumerate(pairwise(xs)):
            if column and not any(rule.top < (top + bottom) / 2 < rule.bottom for rule in lefts[column]):
                owners[row, column] = owners[row, column - 1]
            elif row and not any(rule.left < (left + right) / 2 < rule.right for rule in tops[row]):
                owners[row, column] = owners[row - 1, column]
            else:
                owners[row, column] = (row, column)
    return owners


def _has_unruled_rows(lines: dict[Slot, list[list[Phrase]]]) -> bool:
    """Whether most of the table lies between two lines, where its cells have the same number of entries each."""
    total = sum(map(len, lines.values()))
    for _, slots in groupby(sorted(lines), lambda slot: slot[0]):
        cells = [lines[slot] for slot in slots]
        counts = {len(cell) for cell in cells}
        if len(cells) > 1 and len(counts) == 1 and len(cells[0]) > 2 and 2 * len(cells) * len(cells[0]) > total:
            return not any(line[0].text[0].islower() for line in cells[0])
    return False


def _is_table_itself(lines: list[list[Phrase]]) -> bool:
    """Whether a cell holds several values, one under or beside the other."""
    return sum(is_value(phrase.text) for line in lines for phrase in line) > 1
