import pptx
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.packs.parsing.samples import parsed, passages, saved


def deck():
    slides = pptx.Presentation()
    first, _, third = (slides.slides.add_slide(slides.slide_layouts[layout]) for layout in (1, 6, 5))
    first.shapes.title.text = "Launch"
    paragraph = first.placeholders[1].text_frame.paragraphs[0]
    for text, attributes in (
        ("10", {}),
        ("3", {"baseline": "30000"}),
        (" at ", {}),
        ("800", {"strike": "sngStrike"}),
        ("950", {}),
    ):
        run = paragraph.add_run()
        run.text = text
        run.font._element.attrib.update(attributes)
    first.notes_slide.notes_text_frame.text = "Say May."
    table = third.shapes.add_table(3, 2, 0, 0, 4_000_000, 2_000_000).table
    for number, text in enumerate(["Depot", "Crates", "North", "14", "", "9"]):
        table.cell(*divmod(number, 2)).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    data = CategoryChartData()
    data.categories = ["East"]
    data.add_series("Sales", [41])
    third.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 3_000_000, 3_000_000, 3_000_000, data)
    return saved(slides)


def test_each_slide_has_its_number_text_notes_and_warnings():
    document = parsed("a.pptx", deck())
    first, third = passages(document)
    assert (first.place, first.heading) == ("slide 1", "Launch")
    assert first.text == "- 10^3 at ~~800~~ 950\n\nSpeaker's notes: Say May."
    assert (third.place, third.first_page) == ("slide 3", 3)
    assert "| North | 9 |" in third.text and "| East | 41 |" in third.text
    assert document.warnings == ("Of a chart, only the title and any stored values were read (slide 3).",)
