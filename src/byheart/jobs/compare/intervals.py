"""Estimates with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

Item = TypeVar("Item")
Z = 1.96
_FEWEST_BLOCKS = 4  # with fewer, an interval of KL or perplexity spans many powers of ten
_STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571)  # for 1 to 5 degrees of freedom


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None = None  # a single sample has no interval
    high: float | None = None
    n: int = 1

    def exp(self) -> "Interval":
        low, high = (end if end is None else math.exp(min(end, 700)) for end in (self.low, self.high))
        return Interval(math.exp(min(self.value, 700)), low, high, self.n)


def mean(values: ArrayLike, *, block: int = 1, least: float = -math.inf, most: float = math.inf) -> Interval:
    """Estimate a mean with Student's interval. Each `block` of correlated neighbours counts as one sample."""
    samples = np.asarray(values, float)
    value, blocks = float(samples.mean()), len(samples) // block
    if blocks < (2 if block == 1 else _FEWEST_BLOCKS):
        return Interval(value, n=len(samples))
    spread = float(np.std([part.mean() for part in np.array_split(samples, blocks)], ddof=1))
    margin = _student(blocks - 1) * spread / blocks**0.5
    return Interval(value, max(value - margin, least), min(value + margin, most), len(samples))


def positive_mean(values: ArrayLike, *, block: int = 1) -> Interval:
    """Estimate the mean of skewed values above zero, with the margin of `mean` taken as a factor."""
    plain = mean(values, block=block)
    if plain.high is None or plain.value <= 0:
        return plain
    factor = math.exp(plain.high / plain.value - 1)
    return Interval(plain.value, plain.value / factor, plain.value * factor, plain.n)


def ratio(ours: ArrayLike, theirs: ArrayLike) -> Interval:
    """Estimate the geometric mean of the ratios of pairs."""
    return mean(np.log(np.divide(ours, theirs))).exp()


def share(outcomes: ArrayLike) -> Interval:
    """Estimate a proportion with Wilson's interval, which has a width even when all outcomes are alike."""
    samples = np.asarray(outcomes, bool)
    n, value = len(samples), float(samples.mean())
    centre = (n * value + Z**2 / 2) / (n + Z**2)
    margin = Z * math.sqrt(n * value * (1 - value) + Z**2 / 4) / (n + Z**2)
    return Interval(value, max(centre - margin, 0), min(centre + margin, 1), n)


def share_difference(ours: Sequence[bool], theirs: Sequence[bool]) -> Interval:
    """Estimate the difference of two paired proportions, with Agresti and Min's interval, which is never empty."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    n, won, lost = len(differences), differences.count(1), differences.count(-1)
    centre = (won - lost) / (n + 2)
    margin = Z * math.sqrt(won + lost + 1 - (n + 2) * centre**2) / (n + 2)
    return Interval((won - lost) / n, max(centre - margin, -1), min(centre + margin, 1), n)


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    return [items[i * len(items) // count] for i in range(count)] if count < len(items) else list(items)


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else Z + 2.372 / freedom + 3.2 / freedom**2
