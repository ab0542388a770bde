"""Telling a model's reasoning from its answer."""

from collections.abc import Iterable
from typing import NamedTuple


class Markers(NamedTuple):
    opener: str
    closer: str


THINK = Markers("<think>", "</think>")
MARKERS = (
    Markers("[THINK]", "[/THINK]"),
    Markers("<seed:think>", "</seed:think>"),
    Markers("<mm:think>", "</mm:think>"),
    Markers("<|channel>thought", "<channel|>"),
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    Markers("<think:opensource>", "</think:opensource>"),
    THINK,
)


class ReasoningParser:
    """Splits streamed text into the reasoning that it starts with, if any, and the rest."""

    def __init__(self, markers: Markers | None, *, thinking: bool, trim: bool) -> None:
        """Parse by `markers`, if there are any. `trim` drops white space, or half an opener, before the answer."""
        self._markers, self.thinking, self._trim = markers, thinking, trim or thinking
        self._held = ""
        self.start = 0  # how many characters came before the answer

    def feed(self, text: str, *, final: bool = False) -> tuple[str, str]:
        self.start += len(text)
        reasoning, answer = self._split(self._held + text, final)
        answer = self._trimmed(answer)
        self.start -= len(answer)
        return reasoning, answer

    def _split(self, text: str, final: bool) -> tuple[str, str]:
        self._held = ""
        if self._markers is None:
            return "", text
        opener, closer = self._markers
        if not self.thinking:
            if opener.startswith(start := text.lstrip()) and start != opener and (self._trim or not final):
                self._held = text
                return "", ""
            if not start.startswith(opener):
                self._markers = None
                return "", text
            self.thinking = self._trim = True
            text = start.removeprefix(opener)
        reasoning, closed, answer = text.partition(closer)
        if not closed and not final:
            cut = len(text[: undecided(text, [closer])].rstrip())
            reasoning, self._held = text[:cut], text[cut:]
        reasoning = self._trimmed(reasoning.rstrip())
        if closed:
            self._markers, self.thinking, self._trim = None, False, True
        return reasoning, answer

    def _trimmed(self, text: str) -> str:
        if self._trim and (text := text.lstrip()):
            self._trim = False
        return text


def undecided(text: str, sequences: Iterable[str]) -> int:
    """Where the longest end of `text` begins that more text could turn into one of the sequences."""
    cut = len(text)
    for sequence in sequences:
        at = text.find(sequence[0], max(len(text) - len(sequence), 0), cut)
        while at >= 0 and not sequence.startswith(text[at:]):
            at = text.find(sequence[0], at + 1, cut)
        cut = cut if at < 0 else at
    return cut
