"""Reading the text in scans, photos and pictures, with RapidOCR's models, which come in its wheel."""

import functools
import io
import math
import os
import re
from itertools import pairwise
from statistics import median
from typing import Any

from PIL import Image, ImageOps

from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.layout.geometry import Word
from byheart.packs.parsing.layout.hyphens import BREAK, join_broken_words
from byheart.packs.parsing.layout.page import page_blocks, page_text

Corners = list[list[float]]  # of a line's box, clockwise from the top left

MAX_SCANS = 500  # for one file
MAX_PICTURES = 20  # that stand beside text, in one file
LONGEST_SIDE = 2000  # pixels
UNREAD_PICTURE = "A picture was not read"

_ICON_SIDE = 32
_SMALL_PICTURE = 40_000  # pixels
_SURE = 0.7  # the score below which a line is more likely noise than text
_RIGHT_WAY_UP = 0.9
_MAX_THREADS = 4


def scan_text(image: Image.Image, out: Extraction) -> str:
    """The text of a scanned or photographed page."""
    out.counts["scans"] += 1
    if out.counts["scans"] > MAX_SCANS:
        out.warn(f"Scanned pages after the first {MAX_SCANS} were not read. Split the file")
        return ""
    text = _recognize(image, out)
    out.warn("Text was read by OCR, which can make mistakes" if text else "OCR found no text in a scan or picture")
    return text


def picture_text(picture: Image.Image | bytes, out: Extraction) -> str:
    """The words in a picture that stands in a document, marked as such. What else it shows is reported as unread."""
    text = ""
    try:
        image = Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture
        if max(image.size) <= _ICON_SIDE:
            return ""
        if image.width * image.height >= _SMALL_PICTURE and out.counts["pictures"] < MAX_PICTURES:
            out.counts["pictures"] += 1
            text = _recognize(image, out)
    except (OSError, ValueError, Image.DecompressionBombError):  # a vector drawing, or a damaged or huge picture
        pass
    out.warn("Of a picture or chart, only the words were read, by OCR" if text else UNREAD_PICTURE)
    return f"[Text in a picture]\n{text}" if text else ""


def _recognize(image: Image.Image, out: Extraction) -> str:
    image = _prepared(image)
    darkest, lightest = image.convert("L").getextrema()
    if darkest == lightest or max(image.size) <= _ICON_SIDE:
        return ""
    out.extend_time()
    try:
        lines = _upright_lines(image)
    except Exception as error:  # its libraries share no kind of error, and the file's other pages still serve
        out.warn(f"OCR failed with {type(error).__name__}, perhaps for lack of memory. Try again with --replace")
        return ""
    sure = [(box, text) for box, text, score in lines if score >= _SURE and text.strip()]
    if sum(letter.isalnum() for _, text in sure for letter in text) < 2:  # a shape that looks like a letter
        return ""
    if any(_lacks_letters(box, text if score >= _SURE else "") for box, text, score in lines):
        out.warn("OCR could not make out some words, which were left out")
    text = page_text(page_blocks(_words(sure), []))
    return join_broken_words([re.sub(r"-(?=\n\w)", BREAK, text)])[0]


def _lacks_letters(box: Corners, text: str) -> bool:
    """Whether a line is far too long for its text, as where it is in a script that the model does not know."""
    return math.dist(box[0], box[1]) > (1.2 * len(text) + 2) * math.dist(box[0], box[3])


def _prepared(image: Image.Image) -> Image.Image:
    """The image upright, on white, in 8-bit colour and no larger than the models need."""
    image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    # A receipt or a long screenshot keeps as many pixels as a page would.
    scale = min(LONGEST_SIDE / math.sqrt(1.4 * image.width * image.height), 4 * LONGEST_SIDE / max(image.size))
    if scale < 1:
        image = image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
    # A thin strip gets a margin, since the detector would enlarge it until its short side fits.
    page = Image.new("RGB", (max(image.width, 320), max(image.height, 320)), "white")
    page.paste(image, mask=image if image.mode == "RGBA" else None)
    return page


def _upright_lines(image: Image.Image) -> list[tuple[Corners, str, float]]:
    """The lines of an image that may lie on its side or upside down."""
    lines = _lines(image)
    if 2 * sum(_is_level(box) for box, _, _ in lines) < len(lines):
        image = image.rotate(90, expand=True)
        lines = _lines(image)
    if lines and _certainty(lines) < _RIGHT_WAY_UP:
        return max(lines, _lines(image.rotate(180)), key=_certainty)
    return lines


def _lines(image: Image.Image) -> list[tuple[Corners, str, float]]:
    """Each line's box, text and score. RapidOCR is run by its steps, as it would drop the lines that it cannot read."""
    engine = _engine()
    found, _, read, _ = engine.run_ocr_steps(*engine.preprocess_img(engine.load_img(image)))
    if found.boxes is None or read.txts is None:
        return []
    return list(zip(found.boxes.tolist(), read.txts, read.scores, strict=True))


def _is_level(box: Corners) -> bool:
    return 1.5 * math.dist(box[0], box[1]) > math.dist(box[0], box[3])


def _certainty(lines: list[tuple[Corners, str, float]]) -> float:
    widths = [math.dist(box[0], box[1]) for box, _, _ in lines]
    return sum(width * score for width, (_, _, score) in zip(widths, lines, strict=True)) / (sum(widths) or 1)


def _words(lines: list[tuple[Corners, str]]) -> list[Word]:
    """The lines with the scan's slant taken out, so that the cells of a row are level again."""
    size = median(math.dist(box[0], box[3]) for box, _ in lines) * 0.85
    slant = _slant([box for box, _ in lines], size)
    cos, sin = math.cos(slant), math.sin(slant)
    words = []
    for box, text in lines:
        xs, ys = [x * cos + y * sin for x, y in box], [y * cos - x * sin for x, y in box]
        margin = min(size / 5, (max(xs) - min(xs)) / 4)
        words.append(Word(text.strip(), min(xs) + margin, max(xs) - margin, sum(ys) / 4, size))
    words.sort(key=lambda word: (word.baseline, word.left))
    for order, word in enumerate(words):
        word.order = 2 * order  # with gaps, since each is a phrase already
    return words


def _slant(boxes: list[Corners], size: float) -> float:
    """The angle of the lines. Short boxes hardly show it, so for them it is the one that best levels their centres."""
    run, rise = (sum(box[1][axis] - box[0][axis] for box in boxes) for axis in (0, 1))
    rough = math.atan2(rise, run)
    if run > 8 * size * len(boxes):
        return rough
    centres = [((box[0][0] + box[2][0]) / 2, (box[0][1] + box[2][1]) / 2) for box in boxes]

    def levelness(angle: float) -> float:
        heights = sorted(y * math.cos(angle) - x * math.sin(angle) for x, y in centres)
        return sum(max(1 - 3 * (below - above) / size, 0) for above, below in pairwise(heights)) - abs(angle - rough)

    return max((rough + math.radians(step / 5) for step in range(-20, 21)), key=levelness)


@functools.cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    threads = min(int(os.environ.get("BYHEART_THREADS") or os.cpu_count() or 1), _MAX_THREADS)
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.use_cls": False,  # it turns single lines over by mistake, and a 6 becomes a 9
            "Global.max_side_len": 4 * LONGEST_SIDE,
            "Det.limit_side_len": 320,
            "EngineConfig.onnxruntime.intra_op_num_threads": max(threads, 1),
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
        }
    )
