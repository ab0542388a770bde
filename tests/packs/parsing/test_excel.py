import io
import re
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
import xlwt
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment

from tests.packs.parsing.samples import parsed, passages, places, saved, zipped

SHOWN = [
    (14, "General", "14"),
    (0.1 + 0.2, "General", "0.3"),
    (0.155, "0.0%", "15.5%"),
    (1234.5, '#,##0.00 "€"', "1,234.50 €"),
    (-75, "#,##0;(#,##0)", "(75)"),
    (501, "00000", "00501"),
    (date(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
    (date(2024, 2, 1), "dd/mm/yy", "01/02/24 (2024-02-01)"),
    (datetime(2024, 2, 1, 14, 5), "d mmm yyyy h:mm AM/PM", "1 Feb 2024 2:05 PM (2024-02-01 14:05:00)"),
    (time(9, 30), "hh:mm", "09:30"),
    (True, "General", "TRUE"),
]


def workbook(kind, sheets, merges=()):
    """Each cell is a value, or a value with its format. `merges` are (top, bottom, left, right), from 0."""
    book = openpyxl.Workbook() if kind == "xlsx" else xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name) if kind == "xlsx" else book.add_sheet(name)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                value, code = cell if isinstance(cell, tuple) else (cell, "General")
                if kind == "xlsx":
                    sheet.cell(row + 1, column + 1, value).number_format = code
                elif value is not None:
                    sheet.write(row, column, value, xlwt.easyxf(num_format_str=code))
        for top, bottom, left, right in merges:
            if kind == "xlsx":
                sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
            else:
                sheet.merged_ranges.append((top, bottom, left, right))
    return saved(book)


@pytest.fixture(params=["xlsx", "xls"])
def read(request):
    return lambda *content: parsed(f"a.{request.param}", workbook(request.param, *content))


def test_cells_are_read_as_they_are_shown(read):
    rows = [["kind", "value"], *(["any", (value, code)] for value, code, _ in SHOWN)]
    lines = read({"Data": rows}).text.split("\n")[1:]
    assert [line.removeprefix("kind: any; value: ") for line in lines] == [shown for _, _, shown in SHOWN]


def test_merged_cells_keep_every_value_under_its_header(read):
    rows = [["Harvest"], ["Depot", 2024], [None, "Pears", "Plums"], ["North", 14, 9], [None, None, 5]]
    text = read({"Fruit": rows}, [(0, 0, 0, 2), (1, 2, 0, 0), (1, 1, 1, 2), (3, 4, 0, 0)]).text
    assert text.split("\n") == [
        "Sheet: Fruit",
        "Harvest",
        "Depot: North; 2024 Pears: 14; 2024 Plums: 9",
        "Depot: North; 2024 Plums: 5",
    ]


def test_dates_can_name_columns(read):
    rows = [["item", (date(2024, 1, 1), "mmm-yy"), (date(2024, 2, 1), "mmm-yy")], ["Tea", 3, 4]]
    assert read({"A": rows}).text.endswith("item: Tea; Jan-24 (2024-01-01): 3; Feb-24 (2024-02-01): 4")


def test_a_passage_names_its_sheet_and_rows(read):
    long = [["# of part", "price"], *([f"part {row}", 3] for row in range(2, 300))]
    document = read({"Short": [[], [], ["a", "b"], ["c", 1], ["d", 2]], "Long": long})
    assert places(document)[0] == "sheet Short, rows 3-5"
    last = passages(document)[-1]
    assert last.text.startswith(f"# of part: part {last.first_line};")
    assert (last.place, last.heading) == (f"sheet Long, rows {last.first_line}-299", f"{document.file}, sheet Long")


def test_what_lies_in_and_over_cells_is_read_or_reported():
    book = openpyxl.Workbook()
    sheet = book.active
    up, out = TextBlock(InlineFont(vertAlign="superscript"), "3"), TextBlock(InlineFont(strike=True), "800")
    for row in (
        ["what", "value"],
        ["tank", CellRichText("10", up)],
        ["rent", CellRichText(out, "950")],
        ["sum", "=1+2"],
    ):
        sheet.append(row)
    sheet["A2"].comment, sheet["A3"].hyperlink = Comment("Leaks.", "Ada"), "https://example.org/"
    sheet.oddFooter.center.text = "Until June"
    sheet.add_chart(chart := BarChart())
    chart.add_data(Reference(sheet, 2, 2, 2, 3))
    document = parsed("a.xlsx", saved(book))
    assert document.text.split("\n")[1:] == [
        "what: tank [Comment: Leaks.]; value: 10^3",
        "what: [rent](https://example.org/); value: ~~800~~ 950",
        "what: sum; value: =1+2",
        "Footer: Until June",
    ]
    formula, chart = document.warnings
    assert "no saved result" in formula and chart == "A chart or picture was not read (sheet Sheet)."


def test_a_strict_workbook_is_read():
    archive = zipfile.ZipFile(io.BytesIO(workbook("xlsx", {"A": [["a", "b"], ["c", 1]]})))
    usual = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    parts = {name: re.sub(usual, rb"purl.oclc.org/ooxml/\1", archive.read(name)) for name in archive.namelist()}
    assert parsed("a.xlsx", zipped(parts)).text == "Sheet: A\na: c; b: 1"


def test_an_old_workbook_keeps_superscripts_and_headers():
    book = xlwt.Workbook()
    sheet = book.add_sheet("A")
    sheet.write_rich_text(0, 0, ["10", ("3", xlwt.easyfont("escapement superscript"))])
    sheet.header_str, sheet.footer_str = b"&CK-5520", b"Page &P"
    assert parsed("a.xls", saved(book)).text == "Sheet: A\n10^3\nHeader: K-5520"


def test_a_web_page_that_is_named_xls_is_read():
    assert parsed("a.xls", "<table><tr><td>a<td>b<tr><td>1<td>2</table>").text == "| a | b |\n| 1 | 2 |"
