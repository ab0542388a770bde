import pytest

from tests.packs.parsing.samples import blank_pdf, parsed, passages, pdf, places

PROSE = "the ferry leaves the quay at {} and then"


def read(document):
    return parsed("a.pdf", bytes(document.output()))


def placed(*rows, pitch=14):
    """A page with each row's cells at 72, 200, 328 and so on."""
    document = blank_pdf()
    for number, row in enumerate(rows):
        for column, text in enumerate(row):
            document.text(72 + 128 * column, 150 + pitch * number, text)
    return document


def by_hand(content, page="", catalog="", objects=(), font="/Subtype/Type1/BaseFont/Helvetica"):
    """A page as its PDF operators. `objects` are numbered from 6. PDFium makes up for the missing index."""
    bodies = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>{page}>>",
        stream(content),
        f"<</Type/Font{font}>>",
        *objects,
    ]
    numbered = "".join(f"{number} 0 obj\n{body}\nendobj\n" for number, body in enumerate(bodies, 1))
    return parsed("a.pdf", f"%PDF-1.7\n{numbered}trailer\n<</Root 1 0 R>>\n%%EOF")


def stream(content):
    return f"<</Length {len(content)}>>\nstream\n{content}\nendstream"


def test_passages_know_their_pages_however_short():
    document = parsed("A.PDF", pdf(["Gears turn.", "", "Belts slip.", "The pumps are loud. " * 150]))
    assert places(document)[:4] == ["page 1", "page 3", "page 4", "page 4"]


def test_a_sentence_that_runs_on_keeps_the_page_of_each_line():
    [passage] = passages(parsed("a.pdf", pdf([f"Listen.\n{PROSE.format('noon')} it sails", "to the island."])))
    assert (passage.place, [passage.page_of(line) for line in range(3)]) == ("pages 1-2", [1, 1, 2])
    assert passage.place_of(2) == "page 2"


def test_marks_and_struck_numbers_fuse_with_nothing():
    document = blank_pdf()
    document.write_html("<p>Pay 250<sup>1</sup> for 10<sup>-3</sup> of CO<sub>2</sub>, <s>800</s>950 <u>12</u>.</p>")
    assert read(document).text == "Pay 250^1 for 10^-3 of CO2, ~~800~~ 950 12."


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        (["Ask Quince-", "Larch, a self-", "employed pair."], "Ask Quince-Larch, a self-employed pair."),
        (["The harbour is a har-", "bour of distinc-", "tion."], "The harbour is a harbour of distinction."),
        (["Pages 10-", "20 are pre-", "and post-war."], "Pages 10-\n20 are pre-\nand post-war."),
    ],
)
def test_a_hyphen_at_a_lines_end_stays_only_in_a_compound(lines, text):
    assert read(placed(*([line] for line in lines))).text == text


def test_a_table_without_borders_keeps_its_empty_cells():
    rows = [["Entry", "Debit", "Credit"], ["Rent for the", "900", ""], ["month", "", ""], ["Refund", "", "75"]]
    assert read(placed(*rows)).text == "| Entry | Debit | Credit |\n| Rent for the month | 900 |  |\n| Refund |  | 75 |"


def test_numbers_at_the_right_stay_under_headers_at_the_left():
    document = blank_pdf()
    for number, row in enumerate([["Entry", "Debit", "Credit"], ["Rent", "900", ""], ["Refund", "", "75"]]):
        for column, text in enumerate(row):
            document.cell(120, 16, text, align="R" if number and column else "L")
        document.ln()
    assert read(document).text == "| Entry | Debit | Credit |\n| Rent | 900 |  |\n| Refund |  | 75 |"


def test_a_ruled_table_keeps_its_merged_and_wrapped_cells():
    document = blank_pdf()
    with document.table(width=300) as table:
        table.row(["Depot", "Fruit", "Crates"])
        row = table.row()
        row.cell("North", rowspan=2)
        row.cell("Pears from the old orchard")
        row.cell("14")
        table.row(["Plums|Figs", "9"])
    assert read(document).text.split("\n")[1:] == [
        "| North | Pears from the old orchard | 14 |",
        r"| North | Plums\|Figs | 9 |",
    ]


@pytest.mark.parametrize("in_turns", [False, True])
def test_columns_are_read_one_after_the_other(in_turns):
    document, lines = blank_pdf(), [(column, row) for column in range(2) for row in range(6)]
    for column, row in sorted(lines, key=lambda line: line[::-1]) if in_turns else lines:
        document.text(50 + 260 * column, 150 + 14 * row, PROSE.format(10 * column + row))
    assert read(document).text.split() == " ".join(PROSE.format(10 * column + row) for column, row in lines).split()


def test_a_running_header_is_kept_once_and_one_that_differs_always():
    document = blank_pdf()
    for number in range(1, 5):
        document.text(72, 30, "Contract K-5520")
        document.text(72, 70, f"Invoice {1000 + number}")
        document.text(72, 300, "The same words.")
        document.text(72, 810, f"Page {number} of 4")
        document.add_page()
    text = read(document).text
    assert [text.count(words) for words in ("K-5520", "Invoice", "same words", "of 4")] == [1, 4, 4, 1]


def test_a_form_gives_its_values():
    fields = [
        "/FT/Tx/T(vessel)/V(Marigold)/Rect[150 695 300 712]",
        "/FT/Btn/T(insured)/V/Yes/AS/Yes/AP<</N<</Yes 4 0 R>>>>/Rect[150 666 162 678]",
        "/FT/Btn/T(sold)/V/Off/AS/Off/AP<</N<</Yes 4 0 R>>>>/Rect[72 636 84 648]",
        "/FT/Ch/Ff 131072/T(port)/Opt[[(1)(Oslo)][(2)(Bergen)]]/V(2)/Rect[72 500 200 515]",
    ]
    references = "[6 0 R 7 0 R 8 0 R 9 0 R]"
    content = "BT /F 11 Tf 72 700 Td (Vessel:) Tj 0 -32 Td (Insured:) Tj 18 -30 Td (Sold) Tj ET"
    widgets = [f"<</Type/Annot/Subtype/Widget{field}>>" for field in fields]
    text = by_hand(content, f"/Annots{references}", f"/AcroForm<</Fields{references}>>", widgets).text
    assert [line for line in text.split("\n") if line] == [
        "Vessel: Marigold",
        "Insured: [x]",
        "[ ] Sold",
        "port: Bergen",
    ]


def test_comments_links_and_attachments_are_read():
    document = placed(["Book here"])
    document.link(96, 140, 30, 14, "https://example.org/rooms")
    document.text_annotation(300, 300, "Now fifteen days.")
    document.embed_file(bytes=b"The key is 4711.", basename="key.txt")
    first, _, attached = passages(read(document))
    assert first.text == "Book here (https://example.org/rooms)\n\n[Comment: Now fifteen days.]"
    assert (attached.place, attached.text[-5:]) == ("attachment key.txt, line 1", "4711.")


def test_right_to_left_text_comes_in_the_order_of_reading():
    letters = {"a": "ש", "b": "ל", "c": "ו", "d": "ם", "e": "ע", "1": "1", "2": "2", " ": " "}
    pairs = "".join(f"<{ord(code):02x}><{ord(letter):04x}>" for code, letter in letters.items())
    cmap = "begincmap 1 begincodespacerange <00><ff> endcodespacerange "
    cmap += f"{len(letters)} beginbfchar {pairs} endbfchar endcmap"
    font = "/Subtype/Type1/BaseFont/Helvetica/ToUnicode 6 0 R"
    document = by_hand("BT /F 12 Tf 72 700 Td (dbce 12 dcba) Tj ET", objects=[stream(cmap)], font=font)
    assert document.text == "שלום 12 עולם"


def test_a_page_on_its_side_is_read_level():
    content = "BT /F 11 Tf 0 1 -1 0 100 72 Tm (Fruit) Tj 99 0 Td (Crates) Tj -99 -14 Td (Pears) Tj 99 0 Td (14) Tj ET"
    assert by_hand(content, "/Rotate 90").text == "| Fruit | Crates |\n| Pears | 14 |"


def test_a_drawn_chart_is_reported_and_a_shaded_table_is_not():
    chart, table = placed(["Sales"]), placed(["Fruit", "Crates"], ["Pears", "14"])
    for number in range(3):
        chart.rect(100 + 40 * number, 400, 20, 50 + 30 * number, "F")
    table.rect(70, 138, 300, 15, "F")
    assert read(chart).warnings == ("Of a chart or drawing, only the labels were read (page 1).",)
    assert read(table).warnings == ()
