"""The words of a PDF page, each with its place, size and baseline."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from ctypes import c_double, create_string_buffer
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from byheart.packs.parsing.layout.geometry import RIGHT_TO_LEFT, Rect, Word
from byheart.packs.parsing.layout.hyphens import BREAK
from byheart.packs.parsing.pdf.frame import Frame
from byheart.packs.parsing.symbols import symbol_text

_TOKEN = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?|[\x02\ufffe]")  # PDFium has these for a hyphen that ends a line
_DIGIT = re.compile(r"\d")
_RUN = re.compile(rf"{RIGHT_TO_LEFT.pattern}+|[()\[\]]|(?:(?!{RIGHT_TO_LEFT.pattern})[^()\[\]])+")
_SYMBOL = re.compile("[\uf020-\uf0ff]")
_LAM_ALEF = re.compile("\u0644[\u0622\u0623\u0625\u0627]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_UNMAPPED = re.compile("[\x00\x01\x03-\x08\x0e-\x1b\ue000-\uefff\ufffd]")


class PageWords:
    """Reads the words of one page. PDFium is asked about each letter only where a word may be of several parts."""

    def __init__(self, text: pypdfium2.PdfTextPage, frame: Frame, rules: list[Rect]) -> None:
        """`rules` are the straight lines on the page, of which some may strike words out."""
        self._page, self._frame = text.raw, frame
        self._rules = sorted((rule for rule in rules if rule.width > rule.height), key=lambda rule: rule.top)
        self._levels = [rule.top for rule in self._rules]
        self._crossed: defaultdict[Rect, list[Word]] = defaultdict(list)
        self._box, self._matrix, self._x, self._y = raw.FS_RECTF(), raw.FS_MATRIX(), c_double(), c_double()
        codes = (raw.FPDFText_GetUnicode(self._page, at) for at in range(text.count_chars()))
        self._letters = "".join([chr(code) if code < 0x110000 else "\ufffd" for code in codes])
        self._has_right_to_left = bool(RIGHT_TO_LEFT.search(self._letters))
        self.level: list[Word] = []
        self.slanted: list[Word] = []  # such as a watermark, or a label that runs up the side
        for token in _TOKEN.finditer(self._letters):
            self._add(token.start(), token.end())
        for rule, words in self._crossed.items():
            if sum(word.right - word.left for word in words) > 0.6 * rule.width:  # no line of a chart or a table
                for word in words:
                    word.struck = True

    @property
    def unmapped(self) -> float:
        """The share of the letters whose font does not say what they are."""
        unknown = len(_UNMAPPED.findall(self._letters))
        sample = range(0, len(self._letters), len(self._letters) // 50 + 1)
        errors = sum(raw.FPDFText_HasUnicodeMapError(self._page, at) == 1 for at in sample)
        # Many such fonts number their letters as ASCII does, and then no control character turns up.
        return max(unknown / len(self._letters), errors / len(sample)) if unknown > len(self._letters) / 50 else 0

    def _add(self, start: int, end: int) -> None:
        word = self._word(start, end)  # which leaves its matrix behind
        frame, matrix = self._frame, self._matrix
        along, across = matrix.a * frame.cos + matrix.b * frame.sin, matrix.a * frame.sin - matrix.b * frame.cos
        if abs(across) > 0.2 * abs(along):
            self.slanted.append(word)
            return
        if self._has_right_to_left:
            words = list(self._runs(start, end))
        else:
            words = list(self._parts(start, end, word)) if self._may_have_parts(start, end, word) else [word]
        for word in words:
            word.order, word.joined = len(self.level), word is not words[0]
            self.level.append(word)
            if rule := self._rule_through(word, word.centre[0], word.centre[0]):
                self._crossed[rule].append(word)

    def _may_have_parts(self, start: int, end: int, word: Word) -> bool:
        if end - start == 1:
            return False
        if _DIGIT.search(word.text) or self._rule_through(word, word.left, word.right):
            return True
        return abs(self._origin(end - 1)[1] - word.baseline) > 0.1 * word.size

    def _runs(self, start: int, end: int) -> Iterator[Word]:
        """Split a word by direction, so that its parts can be ordered by where they stand."""
        for run in _RUN.finditer(self._letters, start, end):
            word = self._word(*run.span())
            if RIGHT_TO_LEFT.match(run[0]):
                yield self._from_the_right(range(*run.span()), word)
            else:
                yield from self._parts(run.start(), run.end(), word)

    def _from_the_right(self, indices: range, word: Word) -> Word:
        """Spell an Arabic or Hebrew word by where its glyphs stand, as PDFium's order depends on the file's maker."""
        glyphs = []
        for box, same in groupby(indices, self._rect):
            letters = "".join(self._letters[at] for at in same)
            # PDFium reverses the letters within a ligature, unless it has spelt that out itself.
            glyphs.append((box, letters if _LAM_ALEF.fullmatch(letters) else letters[::-1]))
        bases = [box for box, letters in glyphs if not unicodedata.combining(letters[0])] or [glyphs[0][0]]

        def position(glyph: tuple[Rect, str]) -> tuple[float, bool]:
            """A vowel sign follows the letter that it stands nearest to."""
            box, is_sign = glyph[0], bool(unicodedata.combining(glyph[1][0]))
            if is_sign:
                box = min(bases, key=lambda base: abs(base.left + base.right - glyph[0].left - glyph[0].right))
            return -box.left - box.right, is_sign

        word.text = unicodedata.normalize("NFKC", "".join(letters for _, letters in sorted(glyphs, key=position)))
        word.left, word.right = min(box.left for box in bases), max(box.right for box in bases)
        return word

    def _parts(self, start: int, end: int, whole: Word) -> Iterator[Word]:
        """Split a word where its baseline shifts, a gap opens, or a line through it starts or ends."""
        first, (x, y), crossed = start, self._origin(start), bool(self._rule_through(whole, whole.left, whole.right))
        struck = crossed and self._is_struck(start, whole)
        for at in range(start + 1, end):
            last_x, last_y, was_struck = x, y, struck
            (x, y), struck = self._origin(at), crossed and self._is_struck(at, whole)
            if abs(x - last_x) > 1.5 * whole.size or abs(y - last_y) > 0.1 * whole.size or struck != was_struck:
                yield self._word(first, at)
                first = at
        yield whole if first == start else self._word(first, end)

    def _is_struck(self, at: int, word: Word) -> bool:
        box = self._rect(at)
        return bool(self._rule_through(word, (box.left + box.right) / 2, (box.left + box.right) / 2))

    def _rule_through(self, word: Word, left: float, right: float) -> Rect | None:
        if not self._rules:
            return None
        first = bisect_left(self._levels, word.baseline - 0.55 * word.size)
        last = bisect_left(self._levels, word.baseline - 0.12 * word.size)
        return next((rule for rule in self._rules[first:last] if rule.left < right and left < rule.right), None)

    def _word(self, start: int, end: int) -> Word:
        """The letters from `start` to `end` as one word. This runs for every word, so it asks PDFium little."""
        text, matrix, box = self._letters[start:end], self._matrix, self._box
        if not text.isascii():
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
            if _SYMBOL.search(text):
                text = _SYMBOL.sub(lambda found: symbol_text(self._font(start), found[0]), text)
        if text[-1] in "\x02\ufffe":
            text = text[:-1] + BREAK
        raw.FPDFText_GetLooseCharBox(self._page, start, box)
        (x0, y0), (x1, y1) = self._frame.point(box.left, box.top), self._frame.point(box.right, box.bottom)
        raw.FPDFText_GetLooseCharBox(self._page, end - 1, box)
        xs = (x0, x1, self._frame.point(box.left, box.top)[0], self._frame.point(box.right, box.bottom)[0])
        raw.FPDFText_GetMatrix(self._page, start, matrix)
        size = abs(raw.FPDFText_GetFontSize(self._page, start)) * math.hypot(matrix.c, matrix.d)
        if not abs(y1 - y0) / 5 < size < 20 * abs(y1 - y0):  # a Type 3 font has a scale of its own
            size = max(1.4 * abs(y1 - y0), 1)
        return Word(text, min(xs), max(xs), self._origin(start)[1], size)

    def _font(self, at: int) -> str:
        """The family of a letter's font, without the prefix of a subset."""
        name = create_string_buffer(256)
        raw.FPDFText_GetFontInfo(self._page, at, name, len(name), None)
        return re.sub(r"^[A-Z]{6}\+|^Open|(MT|-Regular)$", "", name.value.decode(errors="replace"))

    def _rect(self, at: int) -> Rect:
        box = self._box
        raw.FPDFText_GetLooseCharBox(self._page, at, box)
        return self._frame.rect(box.left, box.top, box.right, box.bottom)

    def _origin(self, at: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        return self._frame.point(self._x.value, self._y.value)
