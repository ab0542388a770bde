"""Tables that have no lines between their columns, found by how their cells line up."""

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from byheart.packs.parsing.layout.geometry import Phrase, in_reading_order
from byheart.packs.parsing.tables import Cell, Grid, is_value

Line = list[Phrase]

_ROW_GAP = 3.5  # font sizes from one baseline to the next, at most
_HALF_LINE = 0.9  # font sizes: lines that are closer interlock, as where a cell is centred beside a taller one
_LONE_LINES = 6  # in a row, inside a table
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
    end, fullest, widest_pitch = start + 1, rows[start], 0.0
    for at in range(start + 1, len(rows)):
        row, size = rows[at], rows[at][0].size
        pitch = row[0].baseline - rows[at - 1][0].baseline
        if row[0].is_block or pitch > _ROW_GAP * size or at > end + _LONE_LINES:
            break
        if pitch > 1.7 * max(widest_pitch, size) and at > start + 1 and not _has_values(row):
            break
        if len(row) > 1:
            interrupted = any(_spans(lone[0], fullest) for lone in rows[end:at])
            if (interrupted or (at > end and not _has_values(row))) and not _lines_up(row, fullest):
                break
            end, fullest = at + 1, max(fullest, row, key=len)
        elif at == end and pitch < 1.35 * size and not _spans(row[0], fullest) and not row[0].text[0].isupper():
            end = at + 1  # the rest of a cell
        elif at == end and row[0].left > fullest[0].right and _lines_up(row, fullest) and pitch < 1.1 * widest_pitch:
            end = at + 1
        widest_pitch = max(widest_pitch, pitch)
    return end - start


def _has_values(row: Line) -> bool:
    return any(is_value(phrase.text) for phrase in row)


def _spans(phrase: Phrase, row: Line) -> bool:
    return sum(_overlap(phrase, other) for other in row) > 1


def _lines_up(row: Line, other: Line) -> bool:
    """Whether each phrase starts, ends or is centred where one of the other row does."""

    def shift(one: Phrase, two: Phrase) -> float:
        left, right = one.left - two.left, one.right - two.right
        return min(abs(left), abs(right), abs(left + right) / 2)

    return all(any(shift(phrase, each) < phrase.size / 2 for each in other) for phrase in row)


def _is_prose(rows: list[Line]) -> bool:
    """Whether the gaps are only the wide spaces of justified or typed lines."""
    gaps = [(right.left - left.right) / left.size for row in rows for left, right in pairwise(row)]
    if sum(map(_has_values, rows)) > len(rows) / 3 or median(gaps) > 2:
        return False
    starts = [row[1].left for row in rows if len(row) > 1]
    in_line = sum(abs(start - median(starts)) < rows[0][0].size / 4 for start in starts)
    return in_line < max(3, len(rows) / 2)


def open_table(rows: list[Line]) -> Grid:
    """The rows as a table, or none if they do not line up, or are only a list or labels with their values."""
    if sum(len(row) > 1 for row in rows) < 2 or _is_prose(rows):
        return []
    columns = _columns(rows)
    places = [[_covered(phrase, columns) for phrase in row] for row in rows]
    places[1:] = [[row[0][:1]] if len(row) == 1 else row for row in places[1:]]  # a remark between the rows
    untidy = sum(len(row) - len({place[0] for place in row}) + sum(len(p) > 1 for p in row) for row in places[1:])
    if len(columns) < 2 or untidy > sum(map(len, rows)) / 4:
        return []
    grid = [_cells(row, row_places, len(columns)) for row, row_places in zip(rows, places, strict=True)]
    if len(columns) == 2 and all(_LABEL.fullmatch(row[0].text) for row in grid):
        return []
    return in_reading_order([row for group in _groups(grid, rows) for row in _joined(group)])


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


def _groups(grid: Grid, rows: list[Line]) -> list[Grid]:
    """The lines that belong together, as one row whose cells wrap or as rows that share a merged cell."""
    pitches = [(below[0].baseline - above[0].baseline) / below[0].size for above, below in pairwise(rows)]
    between_rows = sorted(pitches)[len(pitches) * 3 // 4]
    groups = [[grid[0]]]
    for line, pitch in zip(grid[1:], pitches, strict=True):
        above = [" ".join(cell.text for cell in column).strip() for column in zip(*groups[-1], strict=True)]
        texts = [cell.text for cell in line if cell.text]
        under_value = any(is_value(over) for over, cell in zip(above, line, strict=True) if cell.text)
        has_values = any(map(is_value, texts))
        fits = pitch < 1.6 and not under_value and not (has_values and any(map(is_value, above)))
        partial = len(texts) < len(line) or not all(above)
        closer = partial and pitch < 0.9 * between_rows and not (has_values and line[0].text and above[0])
        runs_on = len(texts) < sum(map(bool, above)) and all(text[0].islower() for text in texts)
        if pitch < _HALF_LINE or (fits and (closer or runs_on)):
            groups[-1].append(line)
        else:
            groups.append([line])
    return groups


def _joined(lines: Grid) -> Grid:
    """One row, unless several lines have values in one column. Each of those then gets what stands between them."""
    columns = list(zip(*lines, strict=True))
    stacked = [column for column in columns if sum(is_value(cell.text) for cell in column) > 1]
    if len(lines) == 1 or any(sum(cell.text.endswith(":") for cell in column) > 1 for column in columns):
        return lines
    merged = [Cell("\n".join(cell.text for cell in column if cell.text)) for column in columns]
    if not stacked:
        return [merged]
    own = [at for at in range(len(lines)) if any(column[at].text for column in stacked)]
    shared = [any(cell.text for at, cell in enumerate(column) if at not in own) for column in columns]
    return [[merged[number] if shared[number] else cell for number, cell in enumerate(lines[at])] for at in own]
