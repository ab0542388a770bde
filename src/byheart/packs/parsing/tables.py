"""CSV as one line for each row, every value beside its column's name, so that a row makes sense alone."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest

from byheart.packs.documents import MAX_DOCUMENT_CHARACTERS, Document, UnreadableError

_SAMPLE_ROWS = 50
_EXCEL_HINT = re.compile(r'\A"?sep=.?"?(?=\n)')
_VALUE = re.compile(r"(?!(19|20)\d\d$)[-+$€£]?\d[\d.,:/ -]*%?")  # a number or date; a year can name a column

Row = tuple[list[str], tuple[int, int]]  # cells, and their first and last line


def read_table(file: str, text: str) -> Document:
    text = _EXCEL_HINT.sub("", text)
    delimiter = max("\t;,|", key=lambda candidate: _shape(text, candidate))
    width = _shape(text, delimiter)[1]
    try:
        rows = list(_rows(text, delimiter))
    except csv.Error:  # stray quotes leave the rows in doubt, but the text is still worth having
        return Document.from_text(file, text)
    header = _header_index(rows, width)
    lines, sources, size = [], [], 0
    for index, (cells, source) in enumerate(rows):
        if index != header:
            names = rows[header][0] if header is not None and index > header else []
            pairs = zip_longest(names[: len(cells)], cells)
            lines.append("; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell))
            sources.append(source)
            size += len(lines[-1])
            if size > MAX_DOCUMENT_CHARACTERS:
                raise UnreadableError(file, f"its rows make over {MAX_DOCUMENT_CHARACTERS:,} characters. Split it.")
    return Document.from_text(file, "\n".join(lines), source_lines=sources)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    last = 0
    for cells in reader:
        first, last = last + 1, reader.line_num
        cells = [" ".join(cell.split()) for cell in cells]
        if any(cells):
            yield cells, (first, last)


def _shape(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows share a width of two or more cells, and that width."""
    try:
        widths = Counter(len(cells) for cells, _ in islice(_rows(text, delimiter), _SAMPLE_ROWS))
    except csv.Error:
        return 0, 0
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))


def _header_index(rows: list[Row], width: int) -> int | None:
    """The first row that is wide enough to be no title, unless it holds values or nothing follows it."""
    for index, (cells, _) in enumerate(rows[:-1][:_SAMPLE_ROWS]):
        filled = [cell for cell in cells if cell]
        if len(cells) >= width > 1 and 2 * len(filled) > max(map(_filled, rows[:_SAMPLE_ROWS])):
            return None if any(map(_VALUE.fullmatch, filled)) else index
    return None


def _filled(row: Row) -> int:
    return sum(map(bool, row[0]))
