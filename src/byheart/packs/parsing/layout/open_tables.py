"""Tables that have no lines between their columns, found by how their cells line up."""

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from byheart.packs.parsing.layout.geometry import Phrase, is_right_to_left
from byheart.packs.parsing.tables import Cell, Grid, is_value

Line = list[Phrase]

_ROW_GAP = 3.5  # font sizes from one baseline to the next, at most
_LABEL = re.compile(r".*:|\W|\[[ x]\]|\(?\w{1,4}[.)]|\[\d+\]|(\d+\.)+\d+\.?|")  # what stands before a value or an item


@dataclass
class _Column:
    left: float
    right: float
    rows: set[int]


def table_length(rows: list[Line], start: int) -> int:
    """How many rows from `start` on might be one table."""
    if len(rows[start]) < 2:
        return 0
    end = start + 1
    for at in range(start + 1, len(rows)):
        row, last, size = rows[at], rows[end - 1], rows[at][0].size
        pitch = row[0].baseline - rows[at - 1][0].baseline
        usual = (last[0].baseline - rows[start][0].baseline) / (end - start - 1) if end > start + 1 else None
        if row[0].is_block or pitch > _ROW_GAP * size or at > end + 3:
            break
        if usual and pitch > 1.7 * usual and not any(is_value(phrase.text) for phrase in row):
            break
        if len(row) > 1:
            end = at + 1
        elif sum(_overlap(row[0], phrase) for phrase in last) > 1:
            break
        elif at == end and row[0].left > last[0].right and pitch < 1.5 * size:  # the rest of a cell
            end = at + 1
    return end - start


def open_table(rows: list[Line]) -> Grid:
    """The rows as a table, or none if they do not line up, or are only a list or labels with their values."""
    columns = _columns(rows)
    places = [[_covered(phrase, columns) for phrase in row] for row in rows]
    untidy = sum(len(row) - len({place[0] for place in row}) + sum(len(p) > 1 for p in row) for row in places[1:])
    if len(columns) < 2 or sum(len(row) > 1 for row in rows) < 2 or untidy > sum(map(len, rows)) / 4:
        return []
    grid = [_cells(row, row_places, len(columns)) for row, row_places in zip(rows, places, strict=True)]
    if len(columns) == 2 and all(_LABEL.fullmatch(row[0].text) for row in grid):
        return []
    grid = _with_wrapped_cells_joined(grid, rows)
    if is_right_to_left("".join(phrase.text for row in rows for phrase in row)):
        return [row[::-1] for row in grid]
    return grid


def _overlap(phrase: Phrase, other: Phrase | _Column) -> bool:
    return phrase.left < other.right and other.left < phrase.right


def _columns(rows: list[Line]) -> list[_Column]:
    """The fullest rows lay the columns down, and the header comes last, since its cells may span several."""
    columns: list[_Column] = []
    for number in [*sorted(range(1, len(rows)), key=lambda number: -len(rows[number])), 0]:
        for phrase in rows[number]:
            touched = [column for column in columns if _overlap(phrase, column)]
            used = [row for column in touched for row in column.rows]
            if len(used) == len(set(used)):  # no row tells them apart, so they are one
                columns = [column for column in columns if not _overlap(phrase, column)]
                left = min([phrase.left, *(column.left for column in touched)])
                right = max([phrase.right, *(column.right for column in touched)])
                columns.append(_Column(left, right, {number, *used}))
    columns.sort(key=lambda column: column.left)
    # A header at the left of its cell may not reach the numbers at the right, nor the other way round.
    for step in (1, -1):
        for at in range(len(columns)):
            header, beside = columns[at], columns[at + step] if 0 <= at + step < len(columns) else None
            if header.rows == {0} and beside and beside.rows and not any(_overlap(p, beside) for p in rows[0]):
                beside.left, beside.right = min(header.left, beside.left), max(header.right, beside.right)
                beside.rows, header.rows = beside.rows | {0}, set()
    return [column for column in columns if column.rows]


def _covered(phrase: Phrase, columns: list[_Column]) -> list[int]:
    return [at for at, column in enumerate(columns) if _overlap(phrase, column)] or [
        min(range(len(columns)), key=lambda at: abs(columns[at].left - phrase.left))
    ]


def _cells(row: Line, places: list[list[int]], width: int) -> list[Cell]:
    cells = [Cell() for _ in range(width)]
    for phrase, covered in zip(row, places, strict=True):
        free = [at for at in covered if not cells[at].text] or covered[-1:]
        cell = Cell(f"{cells[free[0]].text} {phrase.text}".strip())
        for at in free:
            cells[at] = cell
    return cells


def _with_wrapped_cells_joined(grid: Grid, rows: list[Line]) -> Grid:
    """Join each line that only continues the cells above it to their row."""
    pitches = [below[0].baseline - above[0].baseline for above, below in pairwise(rows)]
    usual = median([pitch for pitch, row in zip(pitches, grid[1:], strict=True) if row[0].text] or pitches)
    joined = [grid[0]]
    for row, pitch in zip(grid[1:], pitches, strict=True):
        texts, above = [cell.text for cell in row if cell.text], joined[-1]
        under_text = all(over.text and not is_value(over.text) for over, c in zip(above, row, strict=True) if c.text)
        runs_on = all(text[0].islower() for text in texts) and len(texts) < sum(bool(cell.text) for cell in above)
        in_header = len(joined) == 1 and len(set(above)) < len(above)
        if under_text and not in_header and not any(map(is_value, texts)) and (runs_on or pitch < 0.8 * usual):
            pairs = zip(above, row, strict=True)
            joined[-1] = [Cell(f"{over.text}\n{cell.text}") if cell.text else over for over, cell in pairs]
        else:
            joined.append(row)
    return joined
