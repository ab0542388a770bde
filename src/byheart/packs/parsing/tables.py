"""Writing a document's table as rows between pipes, with every value under its header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from byheart.packs.parsing.extraction import FormatError
from byheart.packs.parsing.marks import one_line

MAX_CELLS = 10_000_000
_HEADER_ROWS = 3
_VALUE = re.compile(
    r"[-+−–(]?(?:[$€£¥]|[A-Z]{3} )? ?[-−]?\.?\d[\d.,:/'’ T-]*(?:[eE][-+]?\d+)? ?(?:[%$€£¥]|[A-Z]{3})?\)?"
)
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True, eq=False, slots=True)
class Cell:
    """One cell. A merged cell stands in a grid at every position that it covers."""

    text: str = ""


Grid = list[list[Cell]]


def is_value(text: str) -> bool:
    """Whether `text` is a number, an amount, a date or a time."""
    return bool(_VALUE.fullmatch(text))


def is_year(text: str) -> bool:
    return bool(_YEAR.fullmatch(text))


def grid_of(rows: Sequence[Iterable[tuple[str, int, int]]]) -> Grid:
    """Lay out cells that are given as in HTML: each with its text, and the rows and columns that it spans."""
    placed: list[dict[int, Cell]] = [{} for _ in rows]
    width = 0
    for number, row in enumerate(rows):
        column = 0
        for text, row_span, column_span in row:
            while column in placed[number]:
                column += 1
            width = max(width, column + column_span)
            if width * len(rows) > MAX_CELLS:
                raise FormatError(f"a table in it has over {MAX_CELLS:,} cells. Split it.")
            cell = Cell(text)
            for covered in placed[number : number + row_span]:
                covered.update(dict.fromkeys(range(column, column + column_span), cell))
            column += column_span
    return [[row.get(column) or Cell() for column in range(width)] for row in placed]


def table_text(grid: Grid) -> str:
    """The table, a row to a line. A merged cell is repeated, and a header of several rows becomes one."""
    grid, lines = _trimmed(grid), []
    while grid and _spans_all(grid[0]):  # a title
        lines.append(one_line(grid.pop(0)[0].text))
    height = _header_height(grid)
    header = [" ".join(cell.text for cell in dict.fromkeys(column)) for column in zip(*grid[:height], strict=True)]
    rows = [[row[0].text] + [""] * len(row[1:]) if _spans_all(row) else [c.text for c in row] for row in grid[height:]]
    for row in filter(None, [header, *rows]):
        lines.append("| " + " | ".join(one_line(text).replace("|", r"\|") for text in row) + " |")
    return "\n".join(lines)


def nested_table_text(grid: Grid) -> str:
    """A table inside a cell of another, on one line."""
    rows = (" / ".join(one_line(cell.text) or "-" for cell in row) for row in _trimmed(grid))
    return f" ({text}) " if (text := "; ".join(rows)) else ""


def _trimmed(grid: Grid) -> Grid:
    """The grid without the rows and columns in which no text starts."""
    seen: set[Cell] = set()
    rows, columns = set(), set()
    for number, row in enumerate(grid):
        for column, cell in enumerate(row):
            if cell not in seen and cell.text.strip():
                seen.add(cell)
                rows.add(number)
                columns.add(column)
    kept = sorted(columns)
    return [[grid[n][column] if column < len(grid[n]) else Cell() for column in kept] for n in sorted(rows)]


def _spans_all(row: list[Cell]) -> bool:
    return len(row) > 1 and row[0] is row[-1]


def _header_height(grid: Grid) -> int:
    """A header goes on for as long as the row below names the columns under one of its cells."""
    height = 1
    while height < min(_HEADER_ROWS, len(grid) - 1):
        above, below, after = grid[height - 1 : height + 2]
        divided = [
            at
            for at in range(len(above) - 1)
            if above[at] is above[at + 1] and above[at].text.strip() and below[at] is not below[at + 1]
        ]
        shares_cell = not set(above).isdisjoint(below) or not below[0].text.strip()
        names_values = any(is_value(after[at].text.strip()) for at in divided) and not any(
            is_value(cell.text.strip()) and not is_year(cell.text.strip()) for cell in below
        )
        if not (divided and (shares_cell or names_values)):
            break
        height += 1
    return height
