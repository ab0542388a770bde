"""Writing a spreadsheet's sheets, whichever program saved them."""

import re
from collections import defaultdict

from byheart.packs.parsing import marks
from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.marks import one_line
from byheart.packs.parsing.spreadsheets.records import SheetRow, write_records
from byheart.packs.parsing.tables import MAX_CELLS


class Sheet:
    """The text of one sheet's cells. Rows and columns count from 1."""

    def __init__(self, name: str, *, hidden: bool = False) -> None:
        self.name = name
        self.hidden = hidden
        self.remarks: list[str] = []  # text that is in no cell: headers, footers and text boxes
        self._rows: defaultdict[int, dict[int, str]] = defaultdict(dict)
        self._merges: list[tuple[range, range]] = []
        self._cells = 0

    def add(self, row: int, column: int, text: str, *, struck: bool = False) -> None:
        """Put text in a cell, after any that it has."""
        if text := one_line(text):
            self._count(1)
            text = marks.struck(text) if struck else text
            cells = self._rows[row]
            cells[column] = f"{cells[column]} {text}" if column in cells else text

    def link(self, row: int, column: int, target: str) -> None:
        if text := self._rows.get(row, {}).get(column):
            self._rows[row][column] = marks.link(text, target)

    def merge(self, rows: range, columns: range) -> None:
        self._merges.append((rows, columns))

    def write(self, out: Extraction) -> None:
        """Write the sheet as a region of its own, which stays open for warnings."""
        out.begin("row", f"sheet {self.name}")
        if not (self._rows or self.remarks):
            return
        rows = self._filled_rows()
        top, bottom = (rows[0].first, rows[-1].last) if rows else (1, 1)
        out.write(f"Sheet: {self.name}{' (hidden)' if self.hidden else ''}", (top, top))
        write_records(rows, out)
        for remark in dict.fromkeys(filter(None, map(one_line, self.remarks))):
            out.write(remark, (bottom, bottom))

    def _filled_rows(self) -> list[SheetRow]:
        used = sorted({column for cells in self._rows.values() for column in cells})
        self._count(len(used) * len(self._rows) // 10)  # an empty cell costs far less than a full one
        merged = set()
        for rows, columns in self._merges:
            if text := self._rows.get(rows[0], {}).get(columns[0]):
                covered = [column for column in used if column in columns]
                self._count(len(rows) * len(covered))
                for row in filter(self._rows.__contains__, rows):
                    self._rows[row] = dict.fromkeys(covered, text) | self._rows[row]
                    if len(covered) > 1:
                        merged.add(row)
        return [
            SheetRow([cells.get(column, "") for column in used], number, number, number in merged)
            for number, cells in sorted(self._rows.items())
        ]

    def _count(self, cells: int) -> None:
        self._cells += cells
        if self._cells > MAX_CELLS:
            raise FormatError(f"a sheet in it has over {MAX_CELLS:,} cells. Split it.")


def margin_text(kind: str, codes: str) -> str:
    """The words of Excel's header or footer, without its codes for fonts and fields. `kind` is its label."""
    text = re.sub(r'&&|&"[^"]*"|&K[0-9A-Fa-f+-]{6}|&\d+|&[A-Z]', lambda code: "&" if code[0] == "&&" else " ", codes)
    return f"{kind}: {one_line(text)}" if one_line(text) not in ("", "Page", "Page of") else ""


def with_iso_date(shown: str, iso: str) -> str:
    """A date as its cell shows it and in ISO 8601, since 01/02/24 alone can be read in three ways."""
    iso = iso.replace("T", " ").removesuffix(" 00:00:00").removesuffix(" 00:00")
    return shown if shown.startswith(iso[:10]) else f"{shown} ({iso})"
