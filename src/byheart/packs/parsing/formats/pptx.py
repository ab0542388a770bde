"""PowerPoint presentations."""

from lxml import etree

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import Container, Element, attribute, child, office_text
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.office import CHART, NEW_SLIDE, WARNING, write_office
from byheart.packs.parsing.symbols import symbol_text


def read(data: bytes, out: Extraction) -> None:
    container = Container(data)
    main = container.main_part()
    slides = container.related(main, "slide")
    lists = [*container.related(main, "commentAuthors").values(), *container.related(main, "authors").values()]
    authors = {each.get("id", ""): each.get("name", "") for name in lists for each in container.xml(name)}
    footers: set[str] = set()
    for name in slides.values():
        slide = container.xml(name)
        for part in [slide, *map(container.xml, container.related(name, "notesSlide").values())]:
            _mark_runs(part)
        shapes = slide.findall(".//{*}spTree")[0]
        shapes.insert(0, _add_text_box(shapes, NEW_SLIDE))
        margins = [shape for kind in ("ftr", "dt") for shape in slide.findall(f".//{{*}}ph[@type='{kind}']/../../..")]
        for footer in map(office_text, margins):
            if footer and footer not in footers:
                footers.add(footer)
                _add_text_box(shapes, f"Footer: {footer}")
        for remark in (each for part in container.related(name, "comments").values() for each in container.xml(part)):
            for each in [remark, *remark.iter("{*}reply")]:
                text = each.findtext("{*}text") or "".join(map(office_text, each.findall("{*}txBody")))
                _add_text_box(shapes, marks.comment(text, authors.get(each.get("authorId", ""), "")))
        if container.related(name, "chart") or container.related(name, "chartEx"):
            _add_text_box(shapes, WARNING + CHART)
        if container.related(name, "video") or container.related(name, "audio"):
            _add_text_box(shapes, WARNING + "A video or recording was not read")
    if len(slides) < len(container.xml(main).findall("{*}sldIdLst/{*}sldId")):
        out.warn("A slide is missing from the file, so the later ones have lower numbers")
    write_office(container, "pptx", out)


def _mark_runs(part: Element) -> None:
    for text in part.iter("{*}t"):
        if (properties := text.getprevious()) is None:
            continue
        words = symbol_text(attribute(properties.find("{*}latin"), "typeface"), text.text or "")
        baseline = float(properties.get("baseline", "0").rstrip("%"))
        if baseline:
            words = marks.raised(words) if baseline > 0 else marks.lowered(words)
        text.text = words


def _add_text_box(shapes: Element, text: str) -> Element:
    shape = child(shapes, "sp")
    strict = "purl.oclc.org" in str(shapes.tag)
    drawing = (
        "http://purl.oclc.org/ooxml/drawingml/main"
        if strict
        else "http://schemas.openxmlformats.org/drawingml/2006/main"
    )
    paragraph = etree.SubElement(child(shape, "txBody"), f"{{{drawing}}}p")
    child(child(paragraph, "pPr"), "buNone")
    child(child(paragraph, "r"), "t", text)
    return shape
