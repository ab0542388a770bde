"""DOCX and RTF."""

import io
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from tests.packs.parsing.samples import parsed, places, saved, zipped

NAMESPACES = nsdecls("w", "m")


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def word(*paragraphs):
    document = docx.Document()
    for content in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {NAMESPACES}>{content}</w:p>"))
    return document


def text(document):
    return parsed("a.docx", saved(document)).text


UP = '<w:vertAlign w:val="superscript"/>'
BOX = '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox>{}</w:checkBox></w:ffData></w:fldChar></w:r>'
BOX += '<w:r><w:instrText>FORMCHECKBOX</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (run("10") + run("1", UP) + run("2", UP) + run(" litres"), "10^12 litres"),
        (run("800", "<w:strike/>") + run("950"), "~~800~~ 950"),
        (f"<w:del><w:r><w:delText>800</w:delText></w:r></w:del><w:ins>{run('950')}</w:ins>", "950"),
        (run("99", "<w:vanish/>") + run("120"), "120"),
        ("<w:r><w:t>10</w:t><w:noBreakHyphen/><w:t>20</w:t></w:r>", "10-20"),
        (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 μg"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>' + run(" Yes ☐ No"), "[x] Yes [ ] No"),
        (BOX.format("<w:checked/>") + run("Yes ") + BOX.format('<w:default w:val="0"/>') + run("No"), "[x] Yes [ ] No"),
        (run("It is ") + "<m:oMath><m:r><m:t>F=3k+7</m:t></m:r></m:oMath>", "It is $F=3k+7$"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_paragraph_says_what_word_shows(content, expected):
    assert text(word(content)) == expected


def test_a_superscript_may_come_from_a_style():
    document = docx.Document()
    document.styles.add_style("Mark", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.superscript = True
    document.add_paragraph("250").add_run("1", "Mark")
    assert text(document) == "250^1"


def test_merged_and_nested_cells_keep_their_columns():
    document = docx.Document()
    table = document.add_table(3, 3)
    values = ["Depot", "Fruit", "Crates", "North", "Pears|Figs", "14", "", "", "9"]
    for cell, value in zip((cell for row in table.rows for cell in row.cells), values, strict=True):
        cell.text = value
    table.cell(1, 0).merge(table.cell(2, 0))
    for cell, value in zip(table.cell(2, 1).add_table(1, 2).rows[0].cells, ["Plums", "red"], strict=True):
        cell.text = value
    assert text(document).split("\n")[1:] == [r"| North | Pears\|Figs | 14 |", "| North | (Plums / red) | 9 |"]


def test_headings_numbers_comments_and_margins_survive():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Contract K-5520"
    document.sections[0].footer.paragraphs[0].text = "Until June"
    document.add_heading("Payment", 1)
    document.add_comment(document.add_paragraph("Pay in ten days.", "List Number").runs, "Now fifteen.", "Ada")
    document.add_paragraph("Or never.", "List Number")
    document.add_section()
    found = parsed("a.docx", saved(document))
    assert found.text.split("\n\n") == [
        "Header: Contract K-5520",
        "# Payment",
        "1. Pay in ten days. [Comment by Ada: Now fifteen.]\n2. Or never.",
        "Footer: Until June",
    ]
    assert places(found) == ['from "Header: Contract K-5520"', 'heading "Payment"']


def test_a_footnote_follows_its_paragraph_under_the_number_that_word_shows():
    cited = run("The fee is 250") + '<w:r><w:footnoteReference w:id="7"/></w:r>'
    archive = zipfile.ZipFile(io.BytesIO(saved(word(cited, run("Next.")))))
    parts = {name: archive.read(name) for name in archive.namelist()}
    note = f'<w:footnote w:id="7"><w:p>{run("Before tax.")}</w:p></w:footnote>'
    parts["word/footnotes.xml"] = f"<w:footnotes {NAMESPACES}>{note}</w:footnotes>"
    assert parsed("a.docx", zipped(parts)).text == "The fee is 250[^1]\n\n[^1]: Before tax.\n\nNext."


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (r"The caf\'e9 charges 4 \'80 or \u20870?.", "The café charges 4 € or 円."),
        (r"10{\super 3} and 10\super -6\nosupersub  litres", "10^3 and 10^-6 litres"),
        (r"{\strike 800}950 {\deleted 7}{\v 8}euros", "~~800~~ 950 euros"),
        (r"250{\super\chftn}{\footnote\pard\plain{\super\chftn} Before tax.}", "250[^1]\n\n[^1]: Before tax."),
        (r"Ten days.{\*\atnid A}{\*\annotation\pard Now fifteen.\par}", "Ten days. [Comment: Now fifteen. ]"),
        (r"{\header\pard K-5520\par}{\headerf\pard K-5520\par}Terms.", "Terms.\n\nHeader: K-5520"),
        (r"{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\ffres25\ffdefres1}}}{\fldrslt}}Yes", "[x] Yes"),
        (r"{\stylesheet{\s1 heading 1;}}\s1 Fees\par", "# Fees"),
        (r"See{\*\shppict{\pict{\*\picprop{\sp{\sn wzDescription}{\sv Sales}}}\pngblip 00}}", "See [Picture: Sales]"),
        ("One stray} brace", "One stray brace"),
        (r"{\listtext 1.2\tab}\ls1 Late fees\par", "1.2 Late fees"),
        (
            r"\trowd\cellx1\cellx2\intbl a\cell b\cell\row\trowd\cellx1\cellx2\intbl\cell 2\cell\row",
            "| a | b |\n|  | 2 |",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_rtf_says_what_word_shows(content, expected):
    assert parsed("letter.doc", r"{\rtf1\ansi\ansicpg1252 " + content + "}").text == expected
