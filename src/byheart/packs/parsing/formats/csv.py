"""CSV and TSV, with any of the usual delimiters."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from byheart.packs.documents import clean
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.spreadsheets.records import SheetRow, write_records

_SAMPLE_ROWS = 50
_EXCEL_HINT = re.compile(r'\A"?sep=.?"?(?=\n)')


def read(data: bytes, out: Extraction) -> None:
    out.begin("line")
    text = _EXCEL_HINT.sub("", clean(decode(data, out)))
    delimiter = max("\t;,|", key=lambda candidate: _shape(text, candidate))
    try:
        write_records(list(_rows(text, delimiter)), out)
    except csv.Error:
        out.warn("Stray quotes or a huge cell leave its columns in doubt, so it was read as plain text")
        out.copy(text)


def _rows(text: str, delimiter: str) -> Iterator[SheetRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    last = 0
    for cells in reader:
        first, last = last + 1, reader.line_num
        cells = [" ".join(cell.split()) for cell in cells]
        if any(cells):
            yield SheetRow(cells, first, last)


def _shape(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows share a width of two or more cells, and that width."""
    try:
        widths = Counter(len(row.cells) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS))
    except csv.Error:
        return 0, 0
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
