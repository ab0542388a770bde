"""The coordinates of a page as it is read: turned so that most of its text is level, with y growing downwards."""

import math
from statistics import mode

import pypdfium2
from pypdfium2 import raw

from byheart.packs.parsing.layout.geometry import Rect

_SAMPLES = 40


class Frame:
    def __init__(self, page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage) -> None:
        count = text.count_chars()
        letters = [at for at in range(0, count, count // _SAMPLES + 1) if not raw.FPDFText_IsGenerated(text, at)]
        matrix, turns = raw.FS_MATRIX(), []
        for at in letters:
            raw.FPDFText_GetMatrix(text, at, matrix)
            turns.append(round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4)
        self.rotation = 90 * mode(turns) if turns else page.get_rotation()  # clockwise, to make the text level
        self.cos, self.sin = round(math.cos(math.radians(self.rotation))), round(math.sin(math.radians(self.rotation)))
        self._left = self._top = 0.0
        self._left, self._top, right, bottom = self.rect(*page.get_bbox())
        self.width, self.height = right - self._left, bottom - self._top

    def point(self, x: float, y: float) -> tuple[float, float]:
        return x * self.cos + y * self.sin - self._left, x * self.sin - y * self.cos - self._top

    def rect(self, x0: float, y0: float, x1: float, y1: float) -> Rect:
        """The rectangle between two opposite corners, which are in the PDF's coordinates."""
        (left, top), (right, bottom) = self.point(x0, y0), self.point(x1, y1)
        return Rect(min(left, right), min(top, bottom), max(left, right), max(top, bottom))
