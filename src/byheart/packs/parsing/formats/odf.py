"""OpenDocument texts, presentations and spreadsheets."""

import re

from lxml import etree

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import Container, Element, attribute, child, local_name, resolved
from byheart.packs.parsing.extraction import PROTECTED, Extraction, FormatError
from byheart.packs.parsing.office import NEW_SLIDE, WARNING, write_office
from byheart.packs.parsing.spreadsheets.sheets import Sheet, with_iso_date

_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_DRAW = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
_SHAPES = ("custom-shape", "rect", "ellipse", "polygon", "path", "line", "connector", "caption")
_MANIFEST = "META-INF/manifest.xml"
_TICKED = ("Checkbox_Checked", "true")
_OBJECT = "A chart or embedded object was not read"


def read(data: bytes, out: Extraction) -> None:
    container = Container(data)
    if _MANIFEST in container.names and container.xml(_MANIFEST).findall(".//{*}encryption-data"):
        raise FormatError(PROTECTED)
    parts = [container.xml(name) for name in ("styles.xml", "content.xml") if name in container.names]
    styles = {attribute(style, "name"): style for part in parts for style in part.iter("{*}style")}
    body = container.xml("content.xml").findall("{*}body/*")[0]
    etree.strip_elements(body, "{*}tracked-changes", with_tail=False)
    _mark_spans(body, styles, out)
    if local_name(body) == "spreadsheet":
        written: set[str] = set()
        for table in body.iterfind("{*}table"):
            page = attribute(styles.get(attribute(table, "style-name")), "master-page-name")
            margins = [margin for margin in _margins(parts[0], page or "Default") if margin not in written]
            written.update(margins)
            _write_sheet(table, styles, margins, out)
        return
    _spell_out_annotations(body)
    for kind in ("table", "object"):  # each comes with a picture of itself
        for preview in body.findall(f".//{{*}}frame/{{*}}{kind}/../{{*}}image"):
            preview.tag = f"{_DRAW}preview"
    if local_name(body) == "presentation":
        _prepare_slides(body, container)
        write_office(container, "odp", out)
    else:
        _prepare_text(body, _margins(parts[0]), container, out)
        labels = {attribute(note, "id"): note.findtext("{*}note-citation", "") for note in body.iter(f"{_TEXT}note")}
        write_office(container, "odt", out, {key: label for key, label in labels.items() if label})


def _style(styles: dict[str, Element], element: Element, group: str, name: str) -> str:
    """A property from the element's style, or from those that it is based on."""
    style = attribute(element, "style-name")
    for _ in range(len(styles)):  # which ends a cycle
        if style not in styles:
            break
        if value := attribute(styles[style].find(f"{{*}}{group}"), name):
            return value
        style = attribute(styles[style], "parent-style-name")
    return ""


def _mark_spans(body: Element, styles: dict[str, Element], out: Extraction) -> None:
    for span in list(body.iter(f"{_TEXT}span", f"{_TEXT}p")):
        if _style(styles, span, "text-properties", "display") == "none":
            out.warn("Hidden text was left out")
            _empty(span)
        position = _style(styles, span, "text-properties", "text-position")
        if local_name(span) == "span" and re.match(r"super|sub|-?0*[1-9]", position) and not span.findall("{*}note"):
            wrap = marks.lowered if position.startswith(("sub", "-")) else marks.raised
            span.text, span[:] = wrap(_text(span)), []
        if _is_struck(span, styles) and (local_name(body) == "spreadsheet" or not len(span)):
            span.text, span[:] = marks.struck(_text(span)), []


def _is_struck(element: Element, styles: dict[str, Element]) -> bool:
    values = (_style(styles, element, "text-properties", f"text-line-through-{name}") for name in ("style", "type"))
    return any(value not in ("", "none") for value in values)


def _text(element: Element) -> str:
    """The text under `element`, with its links, on one line."""
    text = element.text or ""
    for part in element:
        name, inner = local_name(part), _text(part)
        if name == "a":
            inner = marks.link(inner, attribute(part, "href"))
        text += (inner if name in ("span", "a") else f" {inner} ") + (part.tail or "")
    return re.sub(r"\s+", " ", text)


def _comment(annotation: Element) -> str:
    text = " ".join(map(_text, annotation.iter(f"{_TEXT}p")))
    return marks.comment(text, annotation.findtext("{*}creator", ""))


def _margins(styles: Element, page: str = "") -> list[str]:
    """The distinct headers and footers of one page style, or of all. One that only numbers the pages says nothing."""
    margins = []
    for margin in styles.iterfind("{*}master-styles/{*}master-page/*"):
        if page and attribute(margin.getparent(), "name") != page:
            continue
        kind = local_name(margin).partition("-")[0]
        etree.strip_elements(margin, "{*}page-number", "{*}page-count", "{*}sheet-name", with_tail=False)
        text = marks.one_line(_text(margin))
        if kind in ("header", "footer") and attribute(margin, "display") != "false" and text.strip("Page /"):
            margins.append(f"{kind.capitalize()}: {text}")
    return list(dict.fromkeys(margins))


def _paragraph(text: str) -> Element:
    paragraph = etree.Element(f"{_TEXT}p")
    paragraph.text = text
    return paragraph


def _empty(element: Element) -> None:
    element.text, element[:] = None, []


def _become_span(element: Element, text: str) -> None:
    _empty(element)
    element.tag, element.text = f"{_TEXT}span", text


def _spell_out_annotations(body: Element) -> None:
    """Turn comments and the controls of forms into plain text."""
    for annotation in list(body.iter("{*}annotation")):
        if (parent := annotation.getparent()) is not None and parent.tag == f"{_DRAW}page":
            _add_text_box(parent, _comment(annotation))
        elif "MathML" not in str(annotation.tag):
            _become_span(annotation, _comment(annotation) + " ")
    for box in [each for each in body.iter("{*}fieldmark") if attribute(each, "type").endswith("FORMCHECKBOX")]:
        ticked = any((attribute(each, "name"), attribute(each, "value")) == _TICKED for each in box)
        _become_span(box, marks.tick_box(ticked) + " ")
    fields = {attribute(field, "id"): field for form in body.iter("{*}form") for field in form}
    for control in list(body.iter(f"{_DRAW}control")):
        field = fields.get(attribute(control, "control"))
        value = attribute(field, "current-value") or attribute(field, "value")
        if field is not None and local_name(field) in ("checkbox", "radio"):
            states = {attribute(field, "current-state"), attribute(field, "current-selected")}
            value = marks.tick_box(bool(states & {"checked", "true"}))
        _become_span(control, f" {value} {attribute(field, 'label')} ")


def _prepare_text(body: Element, margins: list[str], container: Container, out: Extraction) -> None:
    for margin in margins:
        body.insert(0 if margin.startswith("Header") else len(body), _paragraph(margin))
    for shape in list(body.iter(*(_DRAW + name for name in _SHAPES))):  # anydoc reads text in frames alone
        paragraphs = list(shape.iter(f"{_TEXT}p"))
        _empty(shape)
        shape.tag = f"{_DRAW}frame"
        child(shape, "text-box").extend(paragraphs)
    etree.strip_tags(body, f"{_DRAW}g", f"{_DRAW}a")
    for frame in body.findall(f"{_DRAW}frame"):  # anchored to a page, and in no paragraph
        frame.addprevious(paragraph := _paragraph(""))
        paragraph.append(frame)
    if _has_objects(body, container):
        out.warn(_OBJECT)


def _prepare_slides(body: Element, container: Container) -> None:
    footers = {attribute(each, "name"): each.text or "" for each in body.iterfind("{*}footer-decl")}
    seen = {""}
    for page in body.findall(f"{_DRAW}page"):
        page.addprevious(marker := etree.Element(f"{_DRAW}page"))
        _add_text_box(marker, NEW_SLIDE)
        frames = [frame for frame in page.iterfind(f"{_DRAW}frame") if attribute(frame, "class") == "footer"]
        for footer in map(marks.one_line, [footers.get(attribute(page, "use-footer-name"), ""), *map(_text, frames)]):
            if footer not in seen:
                seen.add(footer)
                _add_text_box(page, f"Footer: {footer}")
        etree.strip_elements(page, f"{_TEXT}page-number", with_tail=False)
        if _has_objects(page, container):
            _add_text_box(page, WARNING + _OBJECT)


def _add_text_box(page: Element, text: str) -> None:
    child(child(page, "frame"), "text-box").append(_paragraph(text))


def _has_objects(element: Element, container: Container) -> bool:
    """Whether anything but formulas is embedded under `element`."""
    for embedded in element.iter(f"{_DRAW}object", f"{_DRAW}object-ole", f"{_DRAW}plugin"):
        name = resolved("", f"{attribute(embedded, 'href')}/content.xml")
        roots = [container.xml(name)] if name in container.names else list(embedded)
        if not any(local_name(root) == "math" for root in roots):
            return True
    return False


def _write_sheet(table: Element, styles: dict[str, Element], margins: list[str], out: Extraction) -> None:
    sheet = Sheet(attribute(table, "name"), hidden=_style(styles, table, "table-properties", "display") == "false")
    top = 1
    for row in table.iter("{*}table-row"):
        rows, left = range(top, top + int(attribute(row, "number-rows-repeated", "1"))), 1
        for cell in row:
            columns = range(left, left + int(attribute(cell, "number-columns-repeated", "1")))
            if local_name(cell) == "table-cell" and (text := _cell_text(cell, styles)).strip():
                for number in rows:
                    for column in columns:
                        sheet.add(number, column, text)
                height, width = (int(attribute(cell, f"number-{axis}-spanned", "1")) for axis in ("rows", "columns"))
                if height * width > 1:
                    sheet.merge(range(top, top + height), range(left, left + width))
            left = columns.stop
        top = rows.stop
    sheet.remarks += map(_text, table.iter(f"{_DRAW}text-box", "{*}desc", *(_DRAW + name for name in _SHAPES)))
    sheet.remarks += margins
    sheet.write(out)
    if next(table.iter(f"{_DRAW}object", f"{_DRAW}image"), None) is not None:
        out.warn("A chart or picture was not read")


def _cell_text(cell: Element, styles: dict[str, Element]) -> str:
    text = " ".join(map(_text, cell.iterfind(f"{_TEXT}p")))
    if date := attribute(cell, "date-value"):
        text = with_iso_date(text or date, date)
    elif not text:
        text = attribute(cell, "value") or attribute(cell, "string-value") or attribute(cell, "boolean-value")
    if text and _is_struck(cell, styles):
        text = marks.struck(text)
    return text + "".join(map(_comment, cell.iterfind("{*}annotation")))
