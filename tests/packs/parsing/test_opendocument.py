from tests.packs.parsing.samples import parsed, passages, places, zipped

PREFIXES = {name: name for name in ("office", "text", "table", "style", "presentation")} | {"draw": "drawing"}
NAMESPACES = " ".join(
    f'xmlns:{key}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for key, name in PREFIXES.items()
)
STYLES = """<office:automatic-styles>
<style:style style:name="up" style:family="text"><style:text-properties style:text-position="super 58%"/></style:style>
<style:style style:name="out" style:family="text"><style:text-properties style:text-line-through-style="solid"/>
</style:style></office:automatic-styles>"""
MARKED = (
    '<text:p>10<text:span text:style-name="up">3</text:span> at <text:span text:style-name="out">800</text:span>950'
)
COMMENT = "<office:annotation><text:p>Check it.</text:p></office:annotation>"


def opendocument(kind, body, page=""):
    master = f'<office:master-styles><style:master-page style:name="Default">{page}</style:master-page>'
    master += "</office:master-styles>"
    content = f"{STYLES}<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return zipped(
        {
            "content.xml": f"<office:document-content {NAMESPACES}>{content}</office:document-content>",
            "styles.xml": f"<office:document-styles {NAMESPACES}>{master}</office:document-styles>",
        }
    )


def test_a_text_keeps_its_marks_notes_comments_and_header():
    note = '<text:note text:id="n" text:note-class="footnote"><text:note-citation>4</text:note-citation>'
    note += "<text:note-body><text:p>Before tax.</text:p></text:note-body></text:note>"
    body = f'<text:h text:outline-level="1">Fees</text:h>{MARKED}{note}{COMMENT}</text:p>'
    document = parsed("a.odt", opendocument("text", body, "<style:header><text:p>K-5520</text:p></style:header>"))
    assert document.text.split("\n\n") == [
        "Header: K-5520",
        "# Fees",
        "10^3 at ~~800~~ 950[^4] [Comment: Check it.]",
        "[^4]: Before tax.",
    ]
    assert places(document)[-1] == 'heading "Fees"'


def test_slides_keep_their_numbers_and_notes():
    def box(paragraph):
        return f"<draw:frame><draw:text-box>{paragraph}</text:p></draw:text-box></draw:frame>"

    notes = f"<presentation:notes>{box('<text:p>Say May.')}</presentation:notes>"
    body = f"<draw:page/><draw:page>{box(MARKED)}{notes}<draw:frame><draw:object/></draw:frame></draw:page>"
    document = parsed("a.odp", opendocument("presentation", body))
    [slide] = passages(document)
    assert (slide.place, slide.text) == ("slide 2", "10^3 at ~~800~~ 950\n\nSpeaker's notes: Say May.")
    assert document.warnings == ("A chart or embedded object was not read (slide 2).",)


def test_a_sheet_keeps_its_name_rows_dates_and_merges():
    def cell(content, attributes=""):
        return f"<table:table-cell {attributes}>{content}</text:p></table:table-cell>"

    rows = [
        cell("<text:p>Depot") + cell("<text:p>What"),
        cell("<text:p>North", 'table:number-rows-spanned="2"') + cell(COMMENT + MARKED),
        "<table:covered-table-cell/>" + cell("<text:p>01/02/24", 'office:date-value="2024-02-01"'),
    ]
    empty = '<table:table-row table:number-rows-repeated="{}"><table:table-cell table:number-columns-repeated="16384"/>'
    body = "</table:table-row>".join(
        [empty.format(4), *(f"<table:table-row>{row}" for row in rows), empty.format(10**6), ""]
    )
    [found] = passages(
        parsed("a.ods", opendocument("spreadsheet", f'<table:table table:name="Q1">{body}</table:table>'))
    )
    assert found.place == "sheet Q1, rows 5-7"
    assert found.text.split("\n")[1:] == [
        "Depot: North; What: 10^3 at ~~800~~ 950 [Comment: Check it.]",
        "Depot: North; What: 01/02/24 (2024-02-01)",
    ]
