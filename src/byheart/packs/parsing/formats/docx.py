"""Word documents."""

import re

from lxml import etree

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import Container, Element, attribute, child, local_name, office_text
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.office import CHART, write_office
from byheart.packs.parsing.symbols import symbol_text

_PAGE_NUMBER = re.compile(r"(Page )?\d{0,2}( ?(of|/) ?\d+)?")
_OFF = ("0", "false", "off")
_NOTE_STYLES = {"lowerRoman": "lower_roman", "upperRoman": "upper_roman", "lowerLetter": "lower_alpha"}
_NOTE_STYLES |= {"upperLetter": "upper_alpha", "decimal": "decimal"}
# These change no text, and in a long document they alone would pass anydoc's limit on elements.
_LOOKS = ("rFonts", "sz", "szCs", "lang", "color", "spacing", "proofErr", "tcBorders", "shd", "ind", "jc", "tabs")


def read(data: bytes, out: Extraction) -> None:
    container = Container(data)
    main = container.main_part()
    root = container.xml(main)

    def parts(*kinds: str) -> list[Element]:
        return [container.xml(name) for kind in kinds for name in container.related(main, kind).values()]

    styles = {attribute(style, "styleId"): style for part in parts("styles") for style in part.iter("{*}style")}
    for part in [root, *parts("footnotes", "endnotes", "header", "footer", "comments")]:
        _spell_out_runs(part, styles, out)
    comments = {attribute(each, "id"): each for part in parts("comments") for each in part}
    unplaced = dict(comments)
    for part in [root, *parts("footnotes", "endnotes")]:
        for reference in list(part.iter("{*}commentReference")):
            if (found := comments.get(attribute(reference, "id"))) is not None:
                _become_text(reference, _comment(found))
                unplaced.pop(attribute(found, "id"), None)
    for found in unplaced.values():
        child(child(child(root.findall("{*}body")[0], "p"), "r"), "t", _comment(found))
    _add_margins(container, main, out)
    if container.related(main, "chart") or container.related(main, "chartEx"):
        out.warn(CHART)
    if next(root.iter("{*}altChunk"), None) is not None:
        out.warn("A document that is embedded in it was not read. Open it in Word and save it again")
    write_office(container, "docx", out, _note_labels(root, parts("settings")))


def _comment(comment: Element) -> str:
    return marks.comment(office_text(comment), attribute(comment, "author"))


def _spell_out_runs(part: Element, styles: dict[str, Element], out: Extraction) -> None:
    """Turn into plain text what anydoc passes over."""
    for element in list(part.iter("{*}noBreakHyphen", "{*}sym", "{*}ffData", "{*}ruby")):
        match local_name(element):
            case "noBreakHyphen":
                _become_text(element, "-")
            case "sym":
                _become_text(element, symbol_text(attribute(element, "font"), chr(int(attribute(element, "char"), 16))))
            case "ruby":
                _become_text(element, "".join(map(office_text, element.iter("{*}rubyBase"))))
            case _:
                _add_field_value(element)
    for run in part.iter(f"{{{etree.QName(part).namespace}}}r"):
        texts = run.findall("{*}t")
        if not texts or (properties := run.find("{*}rPr")) is None:
            continue
        alignment, hidden, font = (_property(properties, name, styles) for name in ("vertAlign", "vanish", "rFonts"))
        for text in texts:
            words = symbol_text(attribute(font, "ascii"), text.text or "")
            if hidden is not None and attribute(hidden, "val") not in _OFF:
                out.warn("Hidden text was left out")
                words = ""
            elif attribute(alignment, "val") == "superscript" or _is_raised(properties):
                words = marks.raised(words)
            elif attribute(alignment, "val") == "subscript":
                words = marks.lowered(words)
            text.text = words
    for row in part.findall(".//{*}tr/{*}trPr/{*}del/../.."):  # a deleted row, in tracked changes
        row.clear()
    etree.strip_elements(part, *(f"{{{etree.QName(part).namespace}}}{name}" for name in _LOOKS))


def _property(properties: Element, name: str, styles: dict[str, Element]) -> Element | None:
    """A property of a run, from the run itself or else from its style and those that it is based on."""
    found, style = properties.find(f"{{*}}{name}"), attribute(properties.find("{*}rStyle"), "val")
    for _ in range(len(styles)):  # which ends a cycle
        if found is not None or style not in styles:
            break
        found, style = styles[style].find(f"{{*}}rPr/{{*}}{name}"), attribute(styles[style].find("{*}basedOn"), "val")
    return found


def _is_raised(properties: Element) -> bool:
    """Whether a run is lifted off the line by hand, by 3 points or more."""
    position = attribute(properties.find("{*}position"), "val")
    return position.isdigit() and int(position) >= 6


def _add_field_value(field: Element) -> None:
    """Write the state of an old-style tick box or drop-down list before its field, which has no text."""
    value = ""
    if (box := field.find("{*}checkBox")) is not None:
        if (checked := box.find("{*}checked")) is None:
            checked = box.find("{*}default")
        value = marks.tick_box(checked is not None and attribute(checked, "val") not in _OFF)
    elif (choices := field.find("{*}ddList")) is not None:
        chosen = int(attribute(choices.find("{*}result"), "val", "0"))
        value = "".join(attribute(entry, "val") for entry in choices.findall("{*}listEntry")[chosen : chosen + 1])
    if value and (run := next(field.iterancestors("{*}r"), None)) is not None:
        run.insert(0, child(run, "t", f"{value} "))


def _become_text(element: Element, text: str) -> None:
    element.clear()
    element.tag, element.text = etree.QName(etree.QName(element).namespace, "t").text, text


def _add_margins(container: Container, main: str, out: Extraction) -> None:
    """Put each distinct header at the start of the body, and each footer at its end."""
    body = container.xml(main).findall("{*}body")[0]
    for kind in ("header", "footer"):
        names = container.related(main, kind)
        used = [names[key] for each in body.iter(f"{{*}}{kind}Reference") if (key := attribute(each, "id")) in names]
        for name in used:
            etree.strip_elements(container.xml(name), "{*}Fallback")  # a second copy of each text box
            if container.related(name, "image"):
                out.warn("A picture in a header or footer was not read")
        texts = dict.fromkeys(filter(None, (office_text(container.xml(name)) for name in used)))
        for number, text in enumerate(text for text in texts if not _PAGE_NUMBER.fullmatch(text)):
            paragraph = child(body, "p")
            child(child(paragraph, "r"), "t", f"{kind.capitalize()}: {text}")
            if kind == "header":
                body.insert(number, paragraph)


def _note_labels(root: Element, settings: list[Element]) -> dict[str, str]:
    """The mark that Word shows for each footnote and endnote, by anydoc's id for it."""
    labels = {}
    for kind, prefix, style in (("footnote", "fn", "decimal"), ("endnote", "en", "lower_roman")):
        number = 1
        for properties in (each for part in [*settings, root] for each in part.iter(f"{{*}}{kind}Pr")):
            number = int(attribute(properties.find("{*}numStart"), "val", str(number)))
            style = _NOTE_STYLES.get(attribute(properties.find("{*}numFmt"), "val"), style)
        for reference in root.iter(f"{{*}}{kind}Reference"):
            key, mark = prefix + attribute(reference, "id"), reference.getnext()
            if attribute(reference, "customMarkFollows", "0") not in _OFF and mark is not None:
                labels[key], mark.text = (mark.text or "*").strip(marks.RAISED + marks.RAISED_END), ""
            elif key not in labels and next(reference.iterancestors("{*}del", "{*}moveFrom"), None) is None:
                labels[key] = marks.list_number(number, style)
                number += 1
    return labels
