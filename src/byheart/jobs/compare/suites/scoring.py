"""Scores answers against gold ones, and against the reference's."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from byheart.jobs.compare import intervals
from byheart.jobs.compare.intervals import Interval

ANSWER_TOKENS = 40  # the longest answer that is scored, unless another length is asked for
_ARTICLES = ("a", "an", "the")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, in which each character counts as a word


def contains(answer: str, golds: Sequence[str]) -> bool:
    return any(gold.casefold() in answer.casefold() for gold in golds)


def equals(answer: str, golds: Sequence[str]) -> bool:
    return words(answer) in map(words, golds)


def f1(answer: str, golds: Sequence[str]) -> float:
    """Compute the word-level F1 against the nearest gold answer."""

    def against(gold: list[str]) -> float:
        shared = (Counter(said) & Counter(gold)).total()
        return 2 * shared / (len(said) + len(gold)) if shared else float(said == gold)

    said = words(answer)
    return max(against(words(gold)) for gold in golds)


def words(text: str) -> list[str]:
    """Normalise a text as SQuAD and LongBench do: to words without case, punctuation or articles."""
    bare = "".join(c for c in text.casefold() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return [word for word in re.findall(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+", bare) if word not in _ARTICLES]


def accuracy(right: Sequence[bool], reference: Sequence[bool] | None) -> dict[str, Interval]:
    paired = {"right_change": intervals.share_difference(right, reference)} if reference else {}
    return {"right": intervals.share(right), **paired}
