"""Dividing a page into its columns of text, in the order of reading."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

from byheart.packs.parsing.layout.geometry import Phrase, is_right_to_left, rows_of

_GUTTERS_TRIED = 5
_PROSE_CHARACTERS = 24


def regions_of(phrases: list[Phrase]) -> list[list[Phrase]]:
    """Parts of the page that are each read from the top down."""
    for gutter in _gutters(phrases):
        bands = list(_bands(phrases, gutter))
        if any(is_columns for is_columns, _ in bands):
            parts = []
            for is_columns, group in groupby(bands, lambda band: band[0]):
                joined = [phrase for _, band in group for phrase in band]
                parts += _in_turn(joined, gutter) if is_columns else [joined]
            return [region for part in parts for region in regions_of(part)]
    return [phrases] if phrases else []


def _in_turn(phrases: list[Phrase], gutter: float) -> list[list[Phrase]]:
    """The two columns. What stands above both and is drawn before them, such as a date at the right, comes first."""
    sides = _sides(phrases, gutter)
    first, second = sides[::-1] if is_right_to_left("".join(phrase.text for phrase in phrases)) else sides
    top, order = min(phrase.top for phrase in first), min(phrase.order for phrase in first)
    early = [phrase for phrase in second if phrase.baseline < top and phrase.order < order]
    return [early, first, [phrase for phrase in second if phrase not in early]]


def _gutters(phrases: list[Phrase]) -> list[float]:
    """Where a column may start: just left of where several phrases do, with others to the left of that."""
    leftmost_end = min((phrase.right for phrase in phrases), default=0)
    starts: dict[int, float] = {}
    weights: Counter[int] = Counter()
    for phrase in phrases:
        if phrase.left > leftmost_end:
            key = round(phrase.left / 4)
            starts[key] = min(starts.get(key, phrase.left), phrase.left)
            weights[key] += len(phrase.text)
    return [starts[key] - 3 for key, weight in weights.most_common(_GUTTERS_TRIED) if weight >= _PROSE_CHARACTERS]


def _bands(phrases: list[Phrase], gutter: float) -> Iterator[tuple[bool, list[Phrase]]]:
    """The page from the top down, cut where something crosses the gutter. Each with whether it has two columns."""
    for crossing, group in groupby(_strips(phrases, gutter), lambda strip: _crosses(strip, gutter)):
        strips = list(group)
        # A lone line above or below the columns is a title, a header or a footer.
        start = 1 if len(strips) > 1 and len(rows_of(strips[0])) == 1 else 0
        end = len(strips) - 1 if len(strips) > start + 1 and len(rows_of(strips[-1])) == 1 else len(strips)
        above, band, below = (
            [p for strip in part for p in strip] for part in (strips[:start], strips[start:end], strips[end:])
        )
        yield False, above
        yield not crossing and _are_columns(*_sides(band, gutter)), band
        yield False, below


def _strips(phrases: list[Phrase], gutter: float) -> Iterator[list[Phrase]]:
    """Rows that follow each other closely, and that all cross the gutter or all leave it free."""
    strip: list[Phrase] = []
    bottom, crossed = 0.0, False
    for row in rows_of(phrases):
        crosses = any(phrase.left < gutter < phrase.right for phrase in row)
        if strip and (crosses != crossed or row[0].top - bottom > 1.5 * max(row[0].size, 8)):
            yield strip
            strip = []
        strip += row
        bottom, crossed = max(bottom, *(phrase.baseline for phrase in row)), crosses
    if strip:
        yield strip


def _crosses(strip: list[Phrase], gutter: float) -> bool:
    """Whether a strip runs across the gutter, as a wide line does, or a table that is drawn row by row."""
    if any(phrase.left < gutter < phrase.right for phrase in strip):
        return True
    left, right = _sides(strip, gutter)
    return not (_is_prose(left) or _is_prose(right)) and _switches(left, right) > max(len(rows_of(strip)), 2)


def _are_columns(left: list[Phrase], right: list[Phrase]) -> bool:
    """Whether two sides are read one after the other. The two sides of a table are read together."""
    if not left or not right:
        return False
    lines = [len(rows_of(side)) for side in (left, right)]
    switches = _switches(left, right)
    if switches > (3 if max(lines) >= 8 else 1) + max(lines) // 12:  # drawn in turns, as OCR finds them too
        line_by_line = switches > min(lines) or not _level(left, right)
        return line_by_line and all(_is_prose(side) and _runs_on(side) for side in (left, right))
    if _is_prose(left) and _is_prose(right):
        return True
    if any(phrase.is_block for phrase in [*left, *right]) or min(lines) >= 3:
        return not _level(left, right) or any(_is_prose(side) and _runs_on(side) for side in (left, right))
    return False


def _sides(phrases: list[Phrase], gutter: float) -> list[list[Phrase]]:
    return [[p for p in phrases if p.left < gutter], [p for p in phrases if p.left >= gutter]]


def _switches(left: list[Phrase], right: list[Phrase]) -> int:
    """How often the drawing goes from one side to the other."""
    sides = sorted([(phrase.order, False) for phrase in left] + [(phrase.order, True) for phrase in right])
    return sum(one[1] != other[1] for one, other in pairwise(sides))


def _level(left: list[Phrase], right: list[Phrase]) -> bool:
    """Whether most rows of the shorter side stand level with a row of the other."""
    counts = [len(rows_of(phrases)) for phrases in (left, right, left + right)]
    return counts[0] + counts[1] - counts[2] > 0.6 * min(counts[:2])


def _is_prose(side: list[Phrase]) -> bool:
    lengths = [len(phrase.text) for phrase in side if not phrase.is_block]
    long = [length for length in lengths if length >= _PROSE_CHARACTERS]
    return len(long) >= 3 and sum(long) > 0.6 * sum(lengths)


def _runs_on(side: list[Phrase]) -> bool:
    """Whether many lines start in the middle of a sentence."""
    starts = [phrase.text[0] for phrase in side if len(phrase.text) >= _PROSE_CHARACTERS]
    return sum(letter.isalpha() and not letter.isupper() for letter in starts) >= 0.4 * len(starts)
