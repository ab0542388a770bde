"""What stands on a page, and how words join into phrases and rows. x grows to the right and y downwards."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from byheart.packs.parsing import marks
from byheart.packs.parsing.tables import Grid

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]")
_CELL_GAP = 0.8  # of the font size: a wider gap is more than a space
_SENTENCE_GAP = 1.4
_NUMBER_GAP = 0.45
_TOUCHING = 0.15


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom


@dataclass(slots=True)
class Word:
    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int = 0  # in which the file draws it
    joined: bool = False  # whether it follows the word drawn before it with no space between
    struck: bool = False

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, self.baseline - 0.3 * self.size


@dataclass(slots=True)
class Phrase:
    """Words that follow each other on a line with no wide gap, or a finished block such as a ruled table."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int
    top: float
    is_block: bool = False


def block_phrase(text: str, area: Rect, order: int) -> Phrase:
    return Phrase(text, area.left, area.right, area.bottom, 1, order, area.top, is_block=True)


def phrases_of(words: Sequence[Word]) -> list[Phrase]:
    """Group words, which come in the order in which they are drawn."""
    groups: list[list[Word]] = []
    main, left, right = None, 0.0, 0.0
    for word in words:
        if main and _continues(groups[-1][-1], main, word, max(word.left - right, left - word.right)):
            groups[-1].append(word)
            main = word if word.size > main.size * 1.1 else main
            left, right = min(left, word.left), max(right, word.right)
        else:
            groups.append([word])
            main, left, right = word, word.left, word.right
    return [_phrase(group) for group in groups]


def _continues(last: Word, main: Word, word: Word, gap: float) -> bool:
    size = max(main.size, word.size)
    if word.order > last.order + 1:  # something else was drawn in between
        return False
    ends_sentence = last.text[-1] in ".,;?!" and len(last.text) > 5 and word.text[0].isalpha()
    if abs(word.baseline - main.baseline) > 0.6 * size or gap > (_SENTENCE_GAP if ends_sentence else _CELL_GAP) * size:
        return False
    return gap < _NUMBER_GAP * size or not (last.text[-1].isdigit() and word.text[0].isdigit())


def _phrase(words: list[Word]) -> Phrase:
    size = max(word.size for word in words)
    main = max((word for word in words if word.size > 0.9 * size), key=lambda word: len(word.text))
    order, right_to_left = words[0].order, bool(RIGHT_TO_LEFT.search("".join(word.text for word in words)))
    words = sorted(words, key=lambda word: word.left)
    left, right = words[0].left, max(word.right for word in words)
    if right_to_left:
        words = _logical_order(words)
    parts = [_marked(words[0], main)]
    for before, word in pairwise(words):
        touching = max(word.left - before.right, before.left - word.right) < _TOUCHING * size
        shifted = abs(word.baseline - before.baseline) > 0.15 * size
        if not (touching and (shifted or right_to_left or (word.joined and word.order == before.order + 1))):
            parts.append(" ")
        parts.append(_marked(word, main))
    text = "".join(parts)
    if right_to_left and re.match(
        r"[^(\[]*[)\]].*[(\[]", text
    ):  # the file has the brackets' shapes, which are mirrored
        text = text.translate(str.maketrans("()[]", ")(]["))
    return Phrase(text, left, right, main.baseline, main.size, order, main.baseline - 0.8 * main.size)


def _marked(word: Word, main: Word) -> str:
    text, rise = word.text, (main.baseline - word.baseline) / main.size
    if rise > 0.15:
        text = marks.raised(text)
    elif rise < -0.08 and word.size < 0.9 * main.size:
        text = marks.lowered(text)
    return marks.struck(text) if word.struck else text


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def in_reading_order(grid: Grid) -> Grid:
    """A table's columns from the right, if its text is read from there."""
    return [row[::-1] for row in grid] if is_right_to_left("".join(c.text for row in grid for c in row)) else grid


def _logical_order(words: list[Word]) -> list[Word]:
    """From left to right into the order of reading, in a line that has Arabic or Hebrew."""
    backwards = is_right_to_left("".join(word.text for word in words))
    # Numbers and punctuation go with the line's direction, unless they stand inside a run of the other.
    strong = [bool(RIGHT_TO_LEFT.search(w.text)) if any(map(str.isalpha, w.text)) else None for w in words]
    directions = []
    for at, own in enumerate(strong):
        before = next((each for each in reversed(strong[:at]) if each is not None), backwards)
        after = next((each for each in strong[at:] if each is not None), backwards)
        directions.append(own if own is not None else before if before == after else backwards)
    runs = []
    for direction, pairs in groupby(zip(directions, words, strict=True), lambda pair: pair[0]):
        run = [word for _, word in pairs]
        runs.append(run[::-1] if direction else run)
    return [word for run in (runs[::-1] if backwards else runs) for word in run]


def rows_of(phrases: Iterable[Phrase]) -> list[list[Phrase]]:
    """Phrases that stand level with each other, from the top down and from left to right."""
    rows: list[list[Phrase]] = []
    for phrase in sorted(phrases, key=lambda each: each.top if each.is_block else each.baseline):
        first = rows[-1][0] if rows else None
        alone = not first or first.is_block or phrase.is_block
        if first and not alone and phrase.baseline - first.baseline < 0.45 * max(first.size, phrase.size):
            rows[-1].append(phrase)
        else:
            rows.append([phrase])
    return [sorted(row, key=lambda phrase: phrase.left) for row in rows]


def row_text(row: Sequence[Phrase]) -> str:
    texts = [phrase.text for phrase in row]
    return " ".join(texts[::-1] if len(texts) > 1 and is_right_to_left("".join(texts)) else texts)
