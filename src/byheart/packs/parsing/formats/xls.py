"""Excel workbooks in the format from before 2007."""

import io
from itertools import pairwise
from typing import Any

import xlrd

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import OLE_SIGNATURE
from byheart.packs.parsing.extraction import PROTECTED, Extraction, FormatError
from byheart.packs.parsing.formats import extract
from byheart.packs.parsing.spreadsheets.number_formats import Number, is_moment, shown_moment, shown_numbers
from byheart.packs.parsing.spreadsheets.sheets import Sheet, margin_text

_MARGINS = {0x14: "Header", 0x15: "Footer"}
_SHEET_END, _OBJECT = 0x0A, 0x5D
_NO_DRAWINGS = (0x14, 0x19)  # the kinds of object that are a filter's button and a comment


def read(data: bytes, out: Extraction) -> None:
    if not data.startswith((OLE_SIGNATURE, b"\x09")):  # what web sites export under this name is often no XLS
        kind = "xlsx" if data.startswith(b"PK") else "html" if b"<table" in data[:100_000].lower() else "csv"
        return extract(f"sheet.{kind}", data, out)
    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):  # xlrd has no other way to tell
            raise FormatError(PROTECTED) from None
        raise
    if book._all_sheets_count > book.nsheets:
        out.warn("A sheet that is a chart or a macro was not read")
    margins: set[str] = set()
    for number in range(book.nsheets):
        worksheet = book.sheet_by_index(number)
        sheet = Sheet(worksheet.name, hidden=bool(worksheet.visibility))
        _add_cells(sheet, worksheet, book)
        for top, bottom, left, right in worksheet.merged_cells:
            sheet.merge(range(top + 1, bottom + 1), range(left + 1, right + 1))
        for link in worksheet.hyperlink_list:
            sheet.link(link.frowx + 1, link.fcolx + 1, link.url_or_path if link.type == "url" else "")
        for (row, column), note in worksheet.cell_note_map.items():
            sheet.add(row + 1, column + 1, marks.comment(note.text))
        texts, has_drawings = _margins_and_drawings(book, number)
        sheet.remarks += [text for text in texts if text not in margins]
        margins.update(texts)
        sheet.write(out)
        if has_drawings:
            out.warn("A chart, picture or text box was not read")
        book.unload_sheet(number)
    return None


def _add_cells(sheet: Sheet, worksheet: Any, book: Any) -> None:
    numbers: list[tuple[int, int, Number, bool]] = []
    for row in range(worksheet.nrows):
        for column, cell in enumerate(worksheet.row(row)):
            if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
                continue
            style = book.xf_list[cell.xf_index]
            struck, code = bool(book.font_list[style.font_index].struck_out), _code(book, style)
            if cell.ctype == xlrd.XL_CELL_DATE and is_moment(code) and 0 < cell.value < 2_958_466:
                text = shown_moment(xlrd.xldate_as_datetime(cell.value, book.datemode), code)
            elif cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                numbers.append((row + 1, column + 1, (cell.value, code), struck))
                continue
            elif runs := worksheet.rich_text_runlist_map.get((row, column)):
                text, struck = _rich_text(cell.value, [(0, style.font_index), *runs], book), False
            elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                text = "TRUE" if cell.value else "FALSE"
            else:
                text = xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value
            sheet.add(row + 1, column + 1, text, struck=struck)
    shown = shown_numbers(number for _, _, number, _ in numbers)
    for row, column, number, struck in numbers:
        sheet.add(row, column, shown[number], struck=struck)


def _code(book: Any, style: Any) -> str:
    found = book.format_map.get(style.format_key)
    return (found and found.format_str) or "General"


def _rich_text(text: str, runs: list[tuple[int, int]], book: Any) -> str:
    """`runs` has the position at which each font starts."""
    parts = []
    for (start, number), (end, _) in pairwise([*runs, (len(text), 0)]):
        font, part = book.font_list[number], text[start:end]
        part = {1: marks.raised, 2: marks.lowered}.get(font.escapement, str)(part)
        parts.append(marks.struck(part) if font.struck_out else part)
    return "".join(parts)


def _margins_and_drawings(book: Any, number: int) -> tuple[list[str], bool]:
    """A sheet's header and footer, and whether anything but comments lies over it. xlrd skips those records."""
    texts, has_drawings, position = [], False, book._sh_abs_posn[number]
    while position < len(book.mem):
        kind, size = (int.from_bytes(book.mem[at : at + 2], "little") for at in (position, position + 2))
        record, position = book.mem[position + 4 : position + 4 + size], position + 4 + size
        if kind == _SHEET_END:
            break
        if kind in _MARGINS and size > 3 and book.biff_version >= 80:
            texts.append(margin_text(_MARGINS[kind], xlrd.biffh.unpack_unicode(record, 0)))
        has_drawings |= kind == _OBJECT and record[4] not in _NO_DRAWINGS
    return texts, has_drawings
