"""The form fields, comments and links of a PDF page."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pypdfium2
from pypdfium2 import raw

from byheart.packs.parsing import marks
from byheart.packs.parsing.layout.geometry import Rect, Word
from byheart.packs.parsing.pdf.frame import Frame

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_MARKUP = (raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE, raw.FPDF_ANNOT_SQUIGGLY, raw.FPDF_ANNOT_STRIKEOUT)
_DRAWN = (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_SOUND, raw.FPDF_ANNOT_FILEATTACHMENT)
_PASSWORD_FLAG = 1 << 13
_QUOTED_WORDS = 30


@dataclass(frozen=True)
class Annotation:
    kind: int
    areas: list[Rect]  # one for each line of text that it marks, or else its own
    text: str  # a comment, a field's value or a link's target
    name: str  # of a comment's author, or of a field


def annotations_of(page: pypdfium2.PdfPage, frame: Frame) -> Iterator[Annotation]:
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        item = raw.FPDFPage_GetAnnot(page, at)
        kind = raw.FPDFAnnot_GetSubtype(item)
        if kind == raw.FPDF_ANNOT_WIDGET:
            text, name = _field(page.formenv, item) if page.formenv else (_entry(item, b"V"), _entry(item, b"T"))
        elif kind == raw.FPDF_ANNOT_LINK:
            text, name = _target(page.pdf, item), ""
        else:
            text, name = _entry(item, b"Contents"), _entry(item, b"T")
        if kind != raw.FPDF_ANNOT_POPUP and not raw.FPDFAnnot_GetFlags(item) & _UNSEEN:
            yield Annotation(kind, _areas(item, frame), text, name)
        raw.FPDFPage_CloseAnnot(item)


def strike_lines(annotations: list[Annotation]) -> list[Rect]:
    """The lines by which a reviewer has struck words out."""
    areas = [area for each in annotations if each.kind == raw.FPDF_ANNOT_STRIKEOUT for area in each.areas]
    return [area._replace(top=(area.top + area.bottom) / 2, bottom=(area.top + area.bottom) / 2) for area in areas]


def has_unread(annotations: list[Annotation]) -> bool:
    return any(each.kind in _DRAWN for each in annotations)


def comments(annotations: list[Annotation], words: list[Word]) -> Iterator[str]:
    """Each comment, with the words that it marks."""
    for each in annotations:
        if each.text.strip() and each.kind not in (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_LINK):
            marked = " ".join(word.text for word in _under(each, words)[:_QUOTED_WORDS]) if each.kind in _MARKUP else ""
            yield marks.comment(each.text + (f' (on "{marked}")' if marked else ""), each.name).strip()


def add_links(annotations: list[Annotation], words: list[Word]) -> None:
    """Write each link's target after the last of its words."""
    links = [each for each in annotations if each.kind == raw.FPDF_ANNOT_LINK and each.text]
    for link, following in zip(links, [*links[1:], None], strict=False):
        if following and following.text == link.text and abs(following.areas[0].top - link.areas[0].top) < 20:
            continue  # it goes on in the next line
        linked = _under(link, words) or [word for word in words if _touches(link.areas[0], word)]
        label = "".join(word.text for word in linked)
        if linked and link.text.removeprefix("mailto:").rstrip("/") not in label and marks.link("", link.text):
            linked[-1].text += f" ({link.text})"


def with_field_values(annotations: list[Annotation], words: list[Word]) -> list[Word]:
    """The words, with each field's value where the field is. A value with no label beside it gets the field's name."""
    values: list[Word] = []
    for field in (each for each in annotations if each.kind == raw.FPDF_ANNOT_WIDGET and each.text.strip()):
        area, text = field.areas[0], marks.one_line(field.text)
        words = [word for word in words if word.text.strip("_.…") or not _touches(area, word)]  # a line to write on
        level = [word for word in words if area.top - 2 <= word.centre[1] <= area.bottom + 2]
        label = min(level, key=lambda word: max(area.left - word.right, word.left - area.right), default=None)
        is_box = text in (marks.tick_box(True), marks.tick_box(False))
        if any(word.text == text for word in level if _touches(area, word)):  # it is printed on the page as well
            continue
        if label is None:
            size = min(max(area.height, 1), 10)
            text = f"{field.name}: {text}" if field.name else text
            values.append(Word(text, area.left, area.right, area.top + size, size, len(words)))
        elif is_box and -label.size < label.left - area.right < 2 * label.size:
            label.text, label.left = f"{text} {label.text}", area.left
        elif (before := _label_before(area, level)) and (before.text.endswith(":") or area.left - before.right < 20):
            before.text += f" {text}"
        else:
            right = min(area.right, area.left + label.size * len(text) / 2)
            values.append(Word(text, area.left, right, label.baseline, label.size, label.order))
    return words + values


def _label_before(area: Rect, level: list[Word]) -> Word | None:
    """The nearest word on the left, if it has no value yet."""
    word = max((word for word in level if word.left < area.left), key=lambda word: word.left, default=None)
    return word if word and " " not in word.text else None


def _under(annotation: Annotation, words: list[Word]) -> list[Word]:
    return [word for area in annotation.areas for word in words if area.holds(*word.centre)]


def _touches(area: Rect, word: Word) -> bool:
    return word.left < area.right and area.left < word.right and area.top <= word.centre[1] <= area.bottom


def _areas(item: Any, frame: Frame) -> list[Rect]:
    areas, quad, box = [], raw.FS_QUADPOINTSF(), raw.FS_RECTF()
    for at in range(raw.FPDFAnnot_CountAttachmentPoints(item)):
        raw.FPDFAnnot_GetAttachmentPoints(item, at, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        areas.append(frame.rect(min(xs), min(ys), max(xs), max(ys)))
    raw.FPDFAnnot_GetRect(item, box)
    return areas or [frame.rect(box.left, box.top, box.right, box.bottom)]


def _field(form: Any, item: Any) -> tuple[str, str]:
    """A field's value as it is shown, and its name."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, item)
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, item)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, item)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return marks.tick_box(bool(raw.FPDFAnnot_IsChecked(form, item))), name
    if kind == raw.FPDF_FORMFIELD_PUSHBUTTON or raw.FPDFAnnot_GetFormFieldFlags(form, item) & _PASSWORD_FLAG:
        return "", name
    options = range(max(raw.FPDFAnnot_GetOptionCount(form, item), 0))
    chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, item, at)]
    labels = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, item, at) for at in chosen)
    return labels or _string(raw.FPDFAnnot_GetFormFieldValue, form, item), name


def _target(pdf: pypdfium2.PdfDocument, item: Any) -> str:
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(item))
    buffer = ctypes.create_string_buffer(raw.FPDFAction_GetURIPath(pdf, action, None, 0) or 1)
    raw.FPDFAction_GetURIPath(pdf, action, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _entry(item: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, item, key)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """PDFium gives a string's size first, and then fills a buffer with UTF-16."""
    buffer = ctypes.create_string_buffer(getter(*arguments, None, 0) or 2)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), len(buffer))
    return buffer.raw[:-2].decode("utf-16-le", "replace")
