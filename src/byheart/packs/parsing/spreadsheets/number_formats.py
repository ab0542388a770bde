"""Showing numbers and dates as Excel does, by their cells' number formats."""

import io
import re
from collections.abc import Iterable
from datetime import datetime

import anydoc
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles.numbers import is_date_format, is_timedelta_format

from byheart.packs.parsing.spreadsheets.sheets import with_iso_date

Number = tuple[float, str]  # a cell's value and its format code

_BATCH = 100_000
_REGIONAL = re.compile(r"mm-dd-yy|m/d/yy( h:mm)?|.*\[\$-(F800|x-sysdate)\].*")  # these follow the computer's settings
_DATE_TOKEN = re.compile(r'"[^"]*"|\\.|\[.*?\]|_.|AM/PM|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_DATE_FIELDS = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "dd": "%d", "ddd": "%a", "dddd": "%A"}


def shown_numbers(numbers: Iterable[Number]) -> dict[Number, str]:
    """The text of each number.

    anydoc has Excel's formatter, but offers it only for whole workbooks, whose row numbers it drops. So it is
    handed the numbers as a workbook of one column.
    """
    shown = {number: f"{number[0]:.15g}" for number in numbers}
    formatted = [number for number in shown if number[1].lower() not in ("general", "@")]
    for start in range(0, len(formatted), _BATCH):
        batch, book, file = formatted[start : start + _BATCH], Workbook(), io.BytesIO()
        sheet = book.worksheets[0]
        for value, code in batch:
            cell = WriteOnlyCell(sheet, value)
            cell.number_format = code
            sheet.append(["-", cell])  # a format may show nothing, and the row must stay
        book.save(file)
        table = anydoc.to_document(file.getvalue(), "xlsx").blocks[0].table
        assert table
        for number, row in zip(batch, table.grid, strict=True):
            blocks = [block for slot in row[1:] if slot.cell for block in slot.cell.blocks]
            shown[number] = (
                "".join(part.text or "" for block in blocks for part in block.content or ()) or shown[number]
            )
    return shown


def is_moment(code: str) -> bool:
    """Whether a format shows a date or a time of day, and not a number or a duration."""
    return bool(is_date_format(code) and not is_timedelta_format(code) and re.search("[ydh]|mmm", _fields(code)))


def _fields(code: str) -> str:
    return re.sub(r'"[^"]*"|\\.|\[.*?\]', "", code.lower())


def shown_moment(moment: datetime, code: str) -> str:
    iso = moment.isoformat(" ", "seconds")
    if _REGIONAL.fullmatch(code):
        return iso.removesuffix(" 00:00:00")
    tokens = _DATE_TOKEN.findall(code.split(";")[0])
    fields = [token.lower() for token in tokens]
    hour = (moment.hour % 12 or 12) if "am/pm" in fields else moment.hour
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    parts, last = [], ""
    for token, field in zip(tokens, fields, strict=True):
        if field in ("m", "mm") and last == "h":
            parts.append(f"{moment.minute:0{len(field)}}")
        elif field in _DATE_FIELDS or field == "am/pm":
            parts.append(moment.strftime(_DATE_FIELDS.get(field, "%p")))
        elif field[0] in numbers:
            parts.append(f"{numbers[field[0]]:0{min(len(field), 2)}}")
        elif field[0] not in "[_":
            parts.append(token.strip('"').removeprefix("\\"))
        last = field[0] if field[0] in "ymdhs" else last
    return with_iso_date("".join(parts), iso) if re.search("[yd]|mmm", _fields(code)) else "".join(parts)
