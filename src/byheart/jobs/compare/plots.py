"""Draws plots as SVG text, for a page or a file of its own."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from byheart.jobs.compare.intervals import Interval

WIDTH = 640
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#8a6d00", "#56b4e9", "#6a3d9a", "#444444")
_DASHES = ("none", "6 3", "2 3")
_MARKS = ("m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-4-4h8v8h-8z", "m0-5l5 9h-10z", "m0-5l5 5l-5 5l-5-5z", "m0 5l5-9h-10z")
_LETTER, _LINE = 7.4, 18  # at most about, at the font's size
_LONGEST_LABEL = 40

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    zero: bool = True  # whether a linear one starts there


@dataclass(frozen=True)
class Point:
    x: float
    y: Interval
    label: str = ""


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    joined: bool = True


class _Scale:
    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float) -> None:
        self._transform = math.log10 if axis.log else float
        self.ticks = _decades(values) if axis.log else _steps([*values, 0] if axis.zero else values)
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        low, high, at = map(self._transform, (self.ticks[0], self.ticks[-1], max(value, self.ticks[0])))
        return round(self._start + (self._end - self._start) * (at - low) / (high - low), 1)


def curves(title: str, across: Axis, up: Axis, series: Sequence[Series]) -> str:
    """Plot series of points with their intervals. A logarithmic axis needs values above zero."""
    right, top, bottom = WIDTH - 28, 44, 330
    points = [point for each in series for point in each.points]
    y = _Scale(up, [end for point in points for end in _ends(point.y)], bottom, top)
    left = round(36 + _LETTER * max(len(_figure(tick)) for tick in y.ticks))
    x = _Scale(across, [point.x for point in points], left, right)
    parts = _x_axis(x, across.title, top, bottom)
    for tick in y.ticks:
        parts += [_line(left, y(tick), right, y(tick)), _text(left - 8, y(tick) + 4, _figure(tick), "end")]
    parts.append(f'<g transform="translate(16 {(top + bottom) / 2}) rotate(-90)">{_text(0, 0, up.title, "middle")}</g>')
    taken: list[Box] = [(x(p.x) - 4, y(p.y.value) - 4, x(p.x) + 4, y(p.y.value) + 4) for p in points]
    taken += [(-WIDTH, 0, left, bottom), (WIDTH, 0, 2 * WIDTH, bottom)] * 4  # to leave the frame is the worst clash
    for index, each in enumerate(series):
        colour, row = COLOURS[index % len(COLOURS)], bottom + 62 + index * _LINE
        aside = 3 * (index - (len(series) - 1) / 2) if each.joined else 0  # or intervals would hide each other
        if each.joined:
            path = " ".join(f"{x(p.x) + aside},{y(p.y.value)}" for p in sorted(each.points, key=lambda p: p.x))
            dashes = _DASHES[index % len(_DASHES)]
            parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-dasharray="{dashes}"/>')
        for point in each.points:
            at, (low, value, high) = x(point.x) + aside, map(y, _ends(point.y))
            parts += [_line(at, low, at, high, colour), _mark(at, value, index)]
            if point.label:
                parts.append(_point_label(at, value, _short(point.label), colour, taken))
        parts += [_mark(left + 4, row - 4, index), _text(left + 16, row, _short(each.name, 72))]
    return _svg(title, bottom + 58 + len(series) * _LINE, parts)


def ranges(
    title: str, axis: Axis, estimates: Sequence[tuple[str, Interval]], longest_label: int = _LONGEST_LABEL
) -> str:
    """Plot a line for each label, with its value and interval."""
    labels = [_short(label, longest_label) for label, _ in estimates]
    left, top = round(24 + _LETTER * max(map(len, labels))), 40
    bottom = top + 26 * len(estimates)
    x = _Scale(axis, [end for _, estimate in estimates for end in _ends(estimate)], left, WIDTH - 28)
    parts = _x_axis(x, axis.title, top, bottom)
    for index, (label, (_, estimate)) in enumerate(zip(labels, estimates, strict=True)):
        row, (low, value, high) = top + 26 * index + 13, map(x, _ends(estimate))
        parts += [_text(left - 12, row + 4, label, "end"), _line(low, row, high, row, COLOURS[0]), _mark(value, row, 0)]
    return _svg(title, bottom + 52, parts)


def _ends(estimate: Interval) -> tuple[float, float, float]:
    value, low, high = estimate.value, estimate.low, estimate.high
    return (value, value, value) if low is None or high is None else (low, value, high)


def _steps(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    rough = (high - low if high - low > 1e-9 else abs(high) or 1) / 7
    step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _decades(values: Sequence[float]) -> list[float]:
    low, high = min(value for value in values if value > 0), max(values)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    ticks = [factor * 10.0**power for power in powers for factor in ((1, 3) if high < 3000 * low else (1,))]
    return ticks[bisect.bisect_left(ticks, low) - 1 : bisect.bisect_right(ticks, high) + 1]


def _x_axis(x: _Scale, title: str, top: float, bottom: float) -> list[str]:
    parts = [_line(x(t), top, x(t), bottom) + _text(x(t), bottom + 18, _figure(t), "middle") for t in x.ticks]
    return [*parts, _text((x(x.ticks[0]) + x(x.ticks[-1])) / 2, bottom + 38, title, "middle")]


def _point_label(x: float, y: float, label: str, colour: str, taken: list[Box]) -> str:
    """Draw a point's label at the nearest place that covers no point or other label."""
    width = _LETTER * len(label)
    boxes = [
        (at, y + down - 10, at + width, y + down + 2) for down in (-5, 13, -17, 25) for at in (x + 7, x - 7 - width)
    ]

    def clashes(box: Box) -> int:
        return sum(box[0] < b[2] and b[0] < box[2] and box[1] < b[3] and b[1] < box[3] for b in taken)

    taken.append(box := min(boxes, key=clashes))
    at, anchor = (box[0], "start") if box[0] > x else (box[2], "end")
    return _text(at, box[3] - 2, label, anchor, colour)


def _mark(x: float, y: float, index: int) -> str:
    """Draw a marker. Shapes differ as well as colours, for print and for the colour-blind."""
    return f'<path d="M{x} {y}{_MARKS[index % len(_MARKS)]}" fill="{COLOURS[index % len(COLOURS)]}"/>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str = "#e4e0d8") -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#4a453e") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def _figure(value: float) -> str:
    return f"{value:,.12f}".rstrip("0").rstrip(".")


def _short(label: str, most: int = _LONGEST_LABEL) -> str:
    """Shorten a label from its start, since paths differ at their ends."""
    return label if len(label) <= most else "…" + label[1 - most :]


def _svg(title: str, height: int, parts: Sequence[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="12"><title>{escape(title)}</title>'
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>'
        f'<text x="16" y="24" font-size="14" font-weight="600" fill="#26231f">{escape(title)}</text>'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
