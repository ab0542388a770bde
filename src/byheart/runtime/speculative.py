"""Speculative decoding by n-gram lookup: drafts are what followed an answer's last tokens where they stood before.

A guess is only ever compared with the token that the sampler chose, so it changes no answer and no distribution.
"""

from collections.abc import Sequence

import numpy as np

MOST_DRAFTS = 15
LONGEST_MATCH = 12
# What a drafted token adds to a step's time, as a share of a plain step's. The weights are fetched only once.
DRAFT_COST = 0.17
# How often the token after a match of 1, 2, ... tokens is right, until this answer shows otherwise.
PRIOR = (0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.75, 0.8, 0.82, 0.84, 0.86, 0.9)
PRIOR_WEIGHT = 4


class NgramDrafter:
    """Drafts tokens for one answer. It goes by the tokens alone, never by a clock, so a request can be repeated."""

    def __init__(self, prompt: Sequence[int], overhead: float = 0) -> None:
        self._overhead = overhead
        self._tokens = np.array(prompt, np.int32)
        self._source = self._match = 0  # where the guess starts, and how many tokens before it match
        self._right = [PRIOR_WEIGHT * chance for chance in PRIOR]
        self._tried = [PRIOR_WEIGHT] * len(PRIOR)

    def add(self, token: int) -> None:
        """Follow the answer by one token. Guesses that were not worth a try are scored too, which is free."""
        right = bool(self._match) and self._tokens[self._source] == token
        if self._match:
            self._tried[self._match - 1] += 1
        self._tokens = np.append(self._tokens, np.int32(token))
        if right:
            self._right[self._match - 1] += 1
            self._source, self._match = self._source + 1, min(self._match + 1, LONGEST_MATCH)
        else:
            self._search()

    def draft(self, most: int) -> list[int]:
        """Draft as many tokens as give the most answer for the time."""
        count, chance, expected, best = 0, 1.0, 1.0, 1.0
        for ahead in range(min(most, MOST_DRAFTS, len(self._tokens) - self._source) if self._match else 0):
            length = min(self._match + ahead, LONGEST_MATCH) - 1
            chance *= self._right[length] / self._tried[length]
            expected += chance
            if (rate := expected / (1 + self._overhead + DRAFT_COST * (ahead + 1))) > best:
                count, best = ahead + 1, rate
        drafts: list[int] = self._tokens[self._source : self._source + count].tolist()
        return drafts

    def _search(self) -> None:
        """Find the longest earlier occurrence of the last tokens, and of those the latest."""
        tokens, self._match = self._tokens, 0
        ends = np.flatnonzero(tokens[:-1] == tokens[-1])
        while len(ends) and self._match < LONGEST_MATCH:
            self._source, self._match = int(ends[-1]) + 1, self._match + 1
            ends = ends[ends >= self._match]
            ends = ends[tokens[ends - self._match] == tokens[-1 - self._match]]
