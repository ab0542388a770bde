"""Writing the rows of a sheet or a CSV file with each value beside its column's name, so that a row stands alone."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.tables import is_value, is_year

_SAMPLE_ROWS = 50
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?\b|\d{1,4}([-./])\d{1,2}\2\d{1,4}\b")
_NOTE = re.compile(r" \[Comment.*")


class SheetRow(NamedTuple):
    """A row that is not empty. A merged cell's text stands in each of its columns."""

    cells: list[str]
    first: int  # its number, or the first of its lines
    last: int
    merged: bool = False  # whether one of its cells spans several columns


def write_records(rows: Sequence[SheetRow], out: Extraction) -> None:
    """Write a line for each row. Titles stay as text, and after an empty row another table may begin."""
    names: list[str] = []
    for start, end in _blocks(rows):
        header = _find_header(rows, start, end, names)
        if header:
            for row in rows[start : header.start]:
                _write(row, [], out)
            names, start = _names(rows[header.start : header.stop]), header.stop
        for at in range(start, end):
            row = rows[at]
            if names and at + 1 < end and (beside := _header_beside(row, rows[at + 1], names)):
                row = row._replace(cells=row.cells[: len(row.cells) - len(beside)])
                names = [*(names + [""] * len(row.cells))[: len(row.cells)], *beside]
            if any(row.cells):
                _write(row, names, out)


def _header_beside(row: SheetRow, below: SheetRow, names: list[str]) -> list[str]:
    """The cells to the right of a table, if they head another one that starts lower down."""
    width = len(names)
    while width and not names[width - 1]:
        width -= 1
    cells = row.cells[width:]
    if sum(map(bool, cells)) < 2 or any(map(is_value, cells)) or not any(map(is_value, below.cells[width:])):
        return []
    return cells


def _write(row: SheetRow, names: list[str], out: Extraction) -> None:
    if _is_title(row):
        text = _filled(row)[0]
    elif names:
        pairs = zip_longest(names[: len(row.cells)], row.cells)
        text = "; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)
    else:  # with no names, only its position tells a value's column
        text = "; ".join(row.cells).rstrip("; ")
        text = text if len(_filled(row)) > 1 else _filled(row)[0]
    out.write(text, (row.first, row.last))


def _blocks(rows: Sequence[SheetRow]) -> Iterator[tuple[int, int]]:
    """The start and end of each run of rows with no empty row among them."""
    starts = [at for at in range(len(rows)) if at == 0 or rows[at].first > rows[at - 1].last + 1]
    return pairwise([*starts, len(rows)])


def _find_header(rows: Sequence[SheetRow], start: int, end: int, names: list[str]) -> range | None:
    """The rows that head a new table in this block, if one begins. `names` are those of the table above."""
    sample = rows[start : start + _SAMPLE_ROWS]
    block = sample[: end - start]
    if names or (len(block) > 2 and any(map(_all_values, _columns(block[1:])))):
        sample = block
    width = max(len(_filled(row)) for row in sample)
    for at, row in enumerate(block):
        if not _is_title(row) and (
            2 * len(_filled(row)) > max(width, 2) or _heads_numbers(row, block[at + 1 : at + 4])
        ):
            break
    else:
        return None
    if at + 1 >= len(sample):
        return None
    first, below = sample[at], sample[at + 1 :]
    if at and _groups(sample[at - 1], first):
        return range(start + at - 1, start + at + 1)
    if at + 1 < len(block) and len(below) > 1 and (_groups(first, below[0]) or _has_units(first, below)):
        return range(start + at, start + at + 2)
    # Where a table is under way or rows have gone by, a row of mere numbers is no header.
    opens = _opens_table(first, below, names) if names or start > _SAMPLE_ROWS else _is_header(first, below)
    return range(start + at, start + at + 1) if opens else None


def _heads_numbers(row: SheetRow, below: Sequence[SheetRow]) -> bool:
    """Whether a narrow row is a header all the same: three rows of its own shape follow, with a column of values."""
    shape = list(map(bool, row.cells))
    alike = len(below) == 3 and all(list(map(bool, each.cells)) == shape for each in below)
    return alike and sum(shape) > 1 and not any(map(is_value, row.cells)) and any(map(_all_values, _columns(below)))


def _is_header(row: SheetRow, below: Sequence[SheetRow]) -> bool:
    """Whether a first row names the columns. Numbers and dates do if they are a scale, or unlike those below."""
    if row.cells[0].endswith(":") and len(_filled(row)) == 2:  # a label and its value
        return False
    pairs = [(c, column) for c, column in zip(row.cells, _columns(below), strict=False) if _kind(c) != "text"]
    if all(column and _kind(cell) not in map(_kind, column) for cell, column in pairs):
        return True
    if _kind(row.cells[0]) != "text" or len(pairs) < 2 or not all(re.fullmatch(r"\d+(\.\d+)?%?", c) for c, _ in pairs):
        return False
    numbers = [float(cell.rstrip("%")) for cell, _ in pairs]
    if numbers not in (sorted(set(numbers)), sorted(set(numbers), reverse=True)):
        return False
    if len(numbers) > 2 and len({round(b - a, 9) for a, b in pairwise(numbers)}) == 1:
        return True
    if all(cell.isdigit() and column and all(re.search(r"\d[.,]\d", c) for c in column) for cell, column in pairs):
        return True  # whole numbers over prices
    return all(n % 5 == 0 for n in numbers) or any(_stands_out(n, c) for n, (_, c) in zip(numbers, pairs, strict=True))


def _stands_out(number: float, column: list[str]) -> bool:
    """Whether `number` is far from all the numbers in the column."""
    others = [float(cell) for cell in column if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    return len(others) > 1 and not min(others) / 2 <= number <= max(others) * 2


def _opens_table(row: SheetRow, below: Sequence[SheetRow], names: list[str]) -> bool:
    """Whether a row that follows an empty one is another table's header, and not the next of the same table."""
    pairs = [(cell, column) for cell, column in zip(row.cells, _columns(below), strict=False) if cell]
    if any(_kind(cell) == "number" or (_kind(cell) != "text" and _kind(cell) in map(_kind, c)) for cell, c in pairs):
        return False
    used = {at for each in (row, *below) for at, cell in enumerate(each.cells) if cell}
    other_columns = used != {at for at, name in enumerate(names) if name}
    return row.cells == names or other_columns or any(_all_values(column) for _, column in pairs)


def _groups(upper: SheetRow, lower: SheetRow) -> bool:
    """Whether `upper` names groups of the columns that `lower` names."""
    names = _filled(lower)
    if _is_title(upper) or len(names) < 2 or any(_kind(name) == "number" for name in names):
        return False
    if upper.merged:
        return True
    # With no merged cells to go by, a group's name stands over the first of its columns, whose names repeat.
    return 1 < len(_filled(upper)) < len(names) and len(set(names)) < len(names) and "" in upper.cells[1:]


def _has_units(header: SheetRow, below: Sequence[SheetRow]) -> bool:
    """Whether the row under a header only gives the units of the numbers below it."""
    units = below[0].cells
    pairs = [(cell, column) for cell, column in zip(units, _columns(below[1:]), strict=False) if cell]
    if units[0] or not pairs or any(_kind(cell) != "text" for cell in header.cells):
        return False
    return all(_kind(cell) == "text" and _all_values(column) for cell, column in pairs)


def _names(header: Sequence[SheetRow]) -> list[str]:
    if len(header) == 1:
        return header[0].cells
    upper, lower = header
    groups: list[str] = []
    for cell in upper.cells:
        groups.append(cell if cell or upper.merged or not groups else groups[-1])
    pairs = zip_longest(groups, lower.cells, fillvalue="")
    return [name if group == name else f"{group} {name}".strip() for group, name in pairs]


def _is_title(row: SheetRow) -> bool:
    return row.merged and len(set(_filled(row))) == 1 and bool(row.cells[0])


def _filled(row: SheetRow) -> list[str]:
    return [cell for cell in row.cells if cell]


def _columns(rows: Sequence[SheetRow]) -> list[list[str]]:
    return [list(filter(None, column)) for column in zip_longest(*(row.cells for row in rows))]


def _all_values(column: list[str]) -> bool:
    return bool(column) and all(_kind(cell) != "text" for cell in column)


def _kind(cell: str) -> str:
    cell = _NOTE.sub("", cell)
    if is_year(cell):
        return "year"
    if _DATE.search(cell) and (is_value(cell) or cell.endswith(")")):  # a sheet's date ends with its ISO form
        return "date"
    return "number" if is_value(cell) else "text"
