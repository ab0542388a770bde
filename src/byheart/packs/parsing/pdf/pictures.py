"""Reading the scans and pictures on a PDF page by OCR, and reporting the drawings that are not read."""

import math
from collections.abc import Iterator

import pypdfium2
from PIL import Image, ImageDraw

from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.layout.geometry import Phrase, Rect, Word, block_phrase
from byheart.packs.parsing.ocr import LONGEST_SIDE, MAX_PICTURES, UNREAD_PICTURE, picture_text, scan_text
from byheart.packs.parsing.pdf.drawings import Drawings
from byheart.packs.parsing.pdf.frame import Frame

# Shares of the page's area.
_SCAN = 0.5
_PICTURE = 0.02
_ICON = 0.002
_TEXT_LAYER = 0.03  # of a picture's area: with so much text over it, it is a background or has had OCR


def page_image(page: pypdfium2.PdfPage, frame: Frame, words: list[Word]) -> Image.Image:
    """The page as the frame has it, with the words that are read already painted out."""
    scale = min(LONGEST_SIDE / math.sqrt(1.4 * frame.width * frame.height), 8000 / max(frame.width, frame.height))
    rotation = (frame.rotation - page.get_rotation()) % 360
    image: Image.Image = page.render(scale, rotation, may_draw_forms=False, draw_annots=False).to_pil()
    canvas = ImageDraw.Draw(image)
    for word in words:
        box = (word.left, word.baseline - 0.9 * word.size, word.right, word.baseline + 0.25 * word.size)
        canvas.rectangle([scale * side for side in box], "white")
    return image


def is_scan(frame: Frame, words: list[Word], drawings: Drawings, seen: set[int]) -> bool:
    """Whether the page's text is in pictures or outlines, with at most a stamp or a header as real text."""
    if not words:
        return bool(drawings.pictures or drawings.curves)
    page = Rect(0, 0, frame.width, frame.height)
    covered = sum(_area(area) for area, key in drawings.pictures if key not in seen)  # a repeat is a background
    return (covered > _SCAN * _area(page) or len(drawings.curves) > 300) and not _has_text_layer(page, words)


def scanned_block(page: pypdfium2.PdfPage, frame: Frame, words: list[Word], out: Extraction) -> Iterator[Phrase]:
    if text := scan_text(page_image(page, frame, words), out):
        yield block_phrase(text, Rect(0, frame.height / 2, frame.width, frame.height / 2), len(words))


def picture_blocks(
    page: pypdfium2.PdfPage, frame: Frame, words: list[Word], drawings: Drawings, seen: set[int], out: Extraction
) -> Iterator[Phrase]:
    """The words in each picture that is large enough to have some. `seen` has those of earlier pages."""
    image, whole = None, frame.width * frame.height
    for area, key in drawings.pictures:
        if key in seen or _area(area) < _ICON * whole or (_area(area) > _SCAN * whole and _has_text_layer(area, words)):
            continue
        seen.add(key)
        if _area(area) < _PICTURE * whole or out.counts["pictures"] >= MAX_PICTURES:
            out.warn(UNREAD_PICTURE)
            continue
        image = image or page_image(page, frame, words)
        left, top, right, bottom = (round(side * image.width / frame.width) for side in _within(area, frame))
        if text := picture_text(image.crop((left, top, right, bottom)), out):
            yield block_phrase(text, area, sum(word.baseline < area.top for word in words))
    if _has_chart(drawings, words, whole):
        out.warn("Of a chart or drawing, only the labels were read")


def _has_chart(drawings: Drawings, words: list[Word], whole: float) -> bool:
    """Whether there are many or large shapes that hold no text, or bars of several lengths."""

    def empty(areas: list[Rect]) -> list[Rect]:
        return [area for area in areas[:200] if not any(area.holds(*word.centre) for word in words)]

    large = [area for area in drawings.curves if _area(area) > _PICTURE * whole / 2]
    if len(drawings.curves) > 50 or len(large) > 2 or empty(large):
        return True
    bars = empty([area for area in drawings.fills if min(area.width, area.height) > 8])
    return len({round(_area(bar)) for bar in bars}) > 2 and len(bars) > len(drawings.fills) / 2


def _has_text_layer(area: Rect, words: list[Word]) -> bool:
    inked = sum((word.right - word.left) * word.size for word in words if area.holds(*word.centre))
    return inked > _TEXT_LAYER * _area(area)


def _within(area: Rect, frame: Frame) -> Rect:
    left, right = (min(max(x, 0), frame.width) for x in (area.left, area.right))
    top, bottom = (min(max(y, 0), frame.height) for y in (area.top, area.bottom))
    return Rect(left, top, right, bottom)


def _area(area: Rect) -> float:
    return area.width * area.height
