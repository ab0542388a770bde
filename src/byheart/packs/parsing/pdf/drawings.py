"""What is drawn on a PDF page besides its text: straight lines, pictures and other shapes."""

from collections.abc import Iterator
from ctypes import c_float, c_int, c_uint, create_string_buffer
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import pypdfium2
import xxhash
from pypdfium2 import PdfMatrix, raw

from byheart.packs.parsing.layout.geometry import Rect
from byheart.packs.parsing.pdf.frame import Frame

_THIN = 3.0  # points: a filled rectangle that is thinner is a line
_MAX_SEGMENTS = 2000  # of a path that may be a table's lines
_MAX_DEPTH = 15


@dataclass
class Drawings:
    rules: list[Rect] = field(default_factory=list)  # each has no width or no height
    pictures: list[tuple[Rect, int]] = field(default_factory=list)  # each with a hash of its data, to know repeats by
    fills: list[Rect] = field(default_factory=list)  # rectangles, which shade cells or are the bars of a chart
    curves: list[Rect] = field(default_factory=list)  # the bounds of every other shape


def drawings_of(page: pypdfium2.PdfPage, frame: Frame) -> Drawings:
    found = Drawings()
    objects = (raw.FPDFPage_GetObject(page, at) for at in range(raw.FPDFPage_CountObjects(page)))
    for kind, item, outer in _walk(objects, PdfMatrix(), 0):
        bounds = [c_float() for _ in range(4)]
        raw.FPDFPageObj_GetBounds(item, *bounds)
        area = frame.rect(*outer.on_rect(*(bound.value for bound in bounds)))
        if kind == raw.FPDF_PAGEOBJ_IMAGE:
            data = create_string_buffer(raw.FPDFImageObj_GetImageDataRaw(item, None, 0))
            raw.FPDFImageObj_GetImageDataRaw(item, data, len(data))
            found.pictures.append((area, xxhash.xxh3_64_intdigest(data.raw)))
        else:
            _add_path(found, item, _matrix(item).multiply(outer), frame, area)
    return found


def _walk(objects: Iterator[Any], outer: PdfMatrix, depth: int) -> Iterator[tuple[int, Any, PdfMatrix]]:
    """The paths and images, also those inside of forms, each with the matrix of what it is in."""
    for item in objects:
        kind = raw.FPDFPageObj_GetType(item)
        if kind in (raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_IMAGE):
            yield kind, item, outer
        elif kind == raw.FPDF_PAGEOBJ_FORM and depth < _MAX_DEPTH:
            inner = [raw.FPDFFormObj_GetObject(item, at) for at in range(raw.FPDFFormObj_CountObjects(item))]
            yield from _walk(iter(inner), _matrix(item).multiply(outer), depth + 1)


def _matrix(item: Any) -> PdfMatrix:
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(item, matrix)
    return PdfMatrix.from_raw(matrix)


def _add_path(found: Drawings, path: Any, matrix: PdfMatrix, frame: Frame, area: Rect) -> None:
    filled, stroked = c_int(), c_int()
    raw.FPDFPath_GetDrawMode(path, filled, stroked)
    if not stroked.value and (not filled.value or _is_white(path)):
        return
    outlines = _outlines(path, matrix, frame)
    if outlines is None:
        found.curves.append(area)
    for points in outlines or ():
        xs, ys = zip(*points, strict=True)
        box = Rect(min(xs), min(ys), max(xs), max(ys))
        if min(box.width, box.height) <= _THIN:
            found.rules.append(_flat(box))
        elif stroked.value:
            found.rules += (_flat(Rect(*map(min, a, b), *map(max, a, b))) for a, b in pairwise(points) if a != b)
        if filled.value and min(box.width, box.height) > _THIN and not _is_white(path):
            found.fills.append(box)


def _outlines(path: Any, matrix: PdfMatrix, frame: Frame) -> list[list[tuple[float, float]]] | None:
    """The corners of each part of a path, or None unless all its sides are level or upright."""
    count, x, y = raw.FPDFPath_CountSegments(path), c_float(), c_float()
    outlines: list[list[tuple[float, float]]] = []
    if count > _MAX_SEGMENTS:
        return None
    for at in range(count):
        segment = raw.FPDFPath_GetPathSegment(path, at)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind, point = raw.FPDFPathSegment_GetType(segment), frame.point(*matrix.on_point(x.value, y.value))
        if kind == raw.FPDF_SEGMENT_MOVETO or not outlines:
            outlines.append([point])
            continue
        last = outlines[-1][-1]
        if kind == raw.FPDF_SEGMENT_BEZIERTO or min(abs(point[0] - last[0]), abs(point[1] - last[1])) > _THIN / 2:
            return None
        outlines[-1].append(point)
    return [points for points in outlines if len(points) > 1]


def _flat(box: Rect) -> Rect:
    """The line along the middle of a thin rectangle."""
    x, y = (box.left + box.right) / 2, (box.top + box.bottom) / 2
    return Rect(box.left, y, box.right, y) if box.width > box.height else Rect(x, box.top, x, box.bottom)


def _is_white(path: Any) -> bool:
    red, green, blue, alpha = (c_uint() for _ in range(4))
    raw.FPDFPageObj_GetFillColor(path, red, green, blue, alpha)
    return min(red.value, green.value, blue.value) == 255 or not alpha.value
