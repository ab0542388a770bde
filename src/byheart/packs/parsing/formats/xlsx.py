"""Excel workbooks."""

import io
import re
from datetime import date, datetime, time, timedelta
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import to_excel

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import Container, Element, attribute, office_text
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.spreadsheets.number_formats import Number, is_moment, shown_moment, shown_numbers
from byheart.packs.parsing.spreadsheets.sheets import Sheet, margin_text

_STRICT = b"http://purl.oclc.org/ooxml/"
_EPOCH = date(1899, 12, 31)


def read(data: bytes, out: Extraction) -> None:
    container = Container(data)
    main = container.main_part()
    parts = container.related(main, "worksheet")
    for name in [*container.related(main, "sharedStrings").values(), *parts.values()]:
        if re.search(rb"<(\w+:)?rPr>", container.read(name)):
            _mark_runs(container.xml(name))
    # In its read-only mode openpyxl streams the cells. The little else that a sheet has is taken from its XML.
    book = load_workbook(io.BytesIO(container.edited(_transitional)), read_only=True, data_only=True, keep_links=False)
    margins: set[str] = set()
    for entry in container.xml(main).iter("{*}sheet"):
        sheet = Sheet(entry.get("name", ""), hidden=entry.get("state", "visible") != "visible")
        if not (part := parts.get(attribute(entry, "id"))):
            sheet.write(out)
            out.warn("A chart or picture was not read")
            continue
        _add_cells(sheet, book[sheet.name])
        warnings = _add_the_rest(sheet, container, part, margins)
        sheet.write(out)
        for warning in warnings:
            out.warn(warning)


def _transitional(part: bytes) -> bytes:
    """Give a part that was saved as Strict Open XML the namespaces that openpyxl knows."""
    part = part.replace(_STRICT + b"spreadsheetml/", b"http://schemas.openxmlformats.org/spreadsheetml/2006/")
    return part.replace(_STRICT + b"officeDocument/", b"http://schemas.openxmlformats.org/officeDocument/2006/")


def _mark_runs(part: Element) -> None:
    """Mark the parts of cells that are raised, lowered or struck out."""
    for properties in part.iter("{*}rPr"):
        if (text := properties.getnext()) is not None and text.text:
            alignment, strike = attribute(properties.find("{*}vertAlign"), "val"), properties.find("{*}strike")
            text.text = {"superscript": marks.raised, "subscript": marks.lowered}.get(alignment, str)(text.text)
            if strike is not None and strike.get("val") not in ("0", "false"):
                text.text = marks.struck(text.text)


def _add_cells(sheet: Sheet, worksheet: Any) -> None:
    worksheet.reset_dimensions()  # some programs declare too few rows
    numbers: list[tuple[int, int, Number, bool]] = []
    struck: dict[int, bool] = {}  # by the cell's style
    for row in worksheet.iter_rows():
        for cell in row:
            if (value := cell.value) is None:
                continue
            if cell._style_id not in struck:
                struck[cell._style_id] = bool(cell.font.strike)
            code, is_struck = cell.number_format, struck[cell._style_id]
            if isinstance(value, time) and is_moment(code):
                value = datetime.combine(_EPOCH, value)
            if isinstance(value, datetime) and is_moment(code):
                value = shown_moment(value, code)
            elif isinstance(value, date | time | timedelta):
                value = to_excel(value) if code != "General" else str(value)  # type: ignore[no-untyped-call]
            if isinstance(value, int | float) and not isinstance(value, bool):
                numbers.append((cell.row, cell.column, (value, code), is_struck))
            else:
                sheet.add(cell.row, cell.column, _text(value), struck=is_struck)
    shown = shown_numbers(number for _, _, number, _ in numbers)
    for row, column, number, is_struck in numbers:
        sheet.add(row, column, shown[number], struck=is_struck)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return re.sub(r"_x00[01][0-9A-F]_", " ", str(value))  # Excel's escape for a control character


def _add_the_rest(sheet: Sheet, container: Container, part: str, margins: set[str]) -> list[str]:
    """Add merges, links, comments, headers, footers and text boxes. Returns warnings about what is left."""
    warnings = []
    links = {each.get("Id"): each.get("Target", "") for each in container.relationships(part)}
    margin_names = [which + kind for which in ("odd", "even", "first") for kind in ("Header", "Footer")]
    for name, element in container.stream(part, "row", "mergeCell", "hyperlink", *margin_names):
        if name == "row":
            if _add_unsaved_formulas(sheet, element):
                warnings.append("A formula has no saved result, so it stands as written. Open and save the file")
        elif name in ("mergeCell", "hyperlink"):
            left, top, right, bottom = (bound or 1 for bound in range_boundaries(element.get("ref", "")))
            if name == "mergeCell":
                sheet.merge(range(top, bottom + 1), range(left, right + 1))
            else:
                sheet.link(top, left, links.get(attribute(element, "id"), ""))
        elif (text := margin_text(name[-6:], element.text or "")) not in margins:
            margins.add(text)
            sheet.remarks.append(text)
    for comments in map(container.xml, container.related(part, "comments").values()):
        for comment in comments.iter("{*}comment"):
            # A threaded comment's copy here starts with a notice for old versions of Excel.
            text = re.sub(r"^\[Threaded comment\].*?Comment:", "", office_text(comment))
            sheet.add(*coordinate_to_tuple(comment.get("ref", "")), marks.comment(text))
    for drawing in map(container.xml, container.related(part, "drawing").values()):
        sheet.remarks += map(office_text, drawing.iter("{*}txBody"))
        sheet.remarks += (marks.picture(each.get("descr", "")) for each in drawing.iter("{*}cNvPr"))
        if next(drawing.iter("{*}graphicFrame", "{*}pic"), None) is not None:
            warnings.append("A chart or picture was not read")
    for name in container.related(part, "vmlDrawing").values():
        _add_tick_boxes(sheet, container.read(name).decode(errors="replace"))
    return warnings


def _add_unsaved_formulas(sheet: Sheet, row: Element) -> bool:
    """Add the formulas that the program which wrote them did not work out. Returns whether there are any."""
    cells = [cell for formula in row.iter("{*}f") if (cell := formula.getparent()) is not None]
    unsaved = [cell for cell in cells if not cell.findtext("{*}v") and cell.get("t") != "str" and cell.get("r")]
    for cell in unsaved:
        sheet.add(*coordinate_to_tuple(cell.get("r", "")), f"={cell.findtext('{*}f')}")
    return bool(unsaved)


def _add_tick_boxes(sheet: Sheet, drawing: str) -> None:
    """Add the tick boxes that lie over cells. Their drawing is often no valid XML."""
    for shape in drawing.split("<v:shape ")[1:]:
        anchor = re.search(r"<x:Anchor>\s*(\d+),\s*\d+,\s*(\d+)", shape)
        if anchor and re.search(r"ObjectType=.(Checkbox|Radio)", shape):
            label = re.sub(
                r"<[^<>]*>", "", shape.partition("<v:textbox")[2].partition("</v:textbox>")[0].partition(">")[2]
            )
            ticked = bool(re.search(r"<x:Checked>\s*1", shape))
            sheet.add(int(anchor[2]) + 1, int(anchor[1]) + 1, f"{marks.tick_box(ticked)} {label}")
