"""The fidelity suite: how far each setting's predictions are from exact attention's, and at how many bits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from byheart.chat.prompt import MOST_CHARACTERS_A_TOKEN
from byheart.engines.base import Engine, PagedEngine, SnapshotEngine
from byheart.errors import InputError, ModelError
from byheart.jobs.compare import forcing
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import Row
from byheart.jobs.compare.subject import OWN_CACHE, Subject, Suite
from byheart.jobs.compare.suites.chronicle import chronicle
from byheart.kvcache.selectors import resolve_pages
from byheart.pages import PageFormat

SHORTEST_CONTEXT = 128  # of a default run: with less, nothing would be compressed


@dataclass
class Fidelity(Suite):
    scored: int = forcing.SCORED_TOKENS
    seed: int = 0
    text: str = ""
    name = "fidelity"

    def budget(self, window: int) -> int:
        return self.scored

    def plan(self, subject: Subject, asked: Sequence[int]) -> list[int]:
        lengths = super().plan(subject, asked)
        if lengths[0] < 1:
            raise InputError(
                f"{self.scored:,} scored tokens fill the window of {subject.name}, which holds {subject.window:,}. "
                "Give fewer --samples."
            )
        if not subject.engine:
            return lengths
        tokens = len(self.tokens(subject.engine, lengths[-1]))
        needed = self.scored + 1 + (lengths[-1] if asked else min(SHORTEST_CONTEXT, lengths[-1]))
        if tokens < needed:
            raise InputError(
                f"The text has {tokens:,} tokens, and the context and the scored tokens need {needed:,}. "
                "Give more text, or lower --context or --samples."
            )
        return [min(length, tokens - self.scored - 1) for length in lengths]

    def tokens(self, engine: Engine, length: int) -> list[int]:
        """Return a context of `length` tokens, followed by the tokens to score."""
        count = length + 1 + self.scored
        characters = count * MOST_CHARACTERS_A_TOKEN
        text = self.text[:characters] if self.text else chronicle(characters, self.seed)
        return [*engine.tokenizer.start, *engine.tokenizer.encode(text)][:count]

    def rows(self, subject: Subject) -> Iterator[Row]:
        engine, progress = subject.engine, subject.watcher.reading
        if not engine:
            raise ModelError("Its engine gives no logits, which fidelity needs. Use the tasks or qa suite.")
        for length in subject.lengths:
            tokens = self.tokens(engine, length)
            subject.announce(subject.pages[0], length)
            if isinstance(engine, SnapshotEngine):
                perplexity = forcing.own_cache(engine, tokens, self.scored, progress).estimates()["perplexity"]
                yield Row(subject.name, OWN_CACHE, length, {"perplexity": perplexity})
                continue
            assert isinstance(engine, PagedEngine)
            results = forcing.fidelity(engine, tokens, _formats(subject, engine, length), self.scored, progress)
            for pages, result in zip(subject.pages, results, strict=True):
                measures = {"bits": Interval(result.bits), "bits_with_recent": Interval(result.bits_with_recent)}
                measures |= result.divergence.estimates()
                if pages == subject.pages[0]:
                    measures = {name: measures[name] for name in ("bits", "bits_with_recent", "perplexity")}
                yield Row(subject.name, pages, length, measures)


def _formats(subject: Subject, engine: Engine, length: int) -> Iterator[PageFormat]:
    for pages in subject.pages:
        if pages != subject.pages[0]:
            subject.announce(pages, length)
        yield resolve_pages(pages, engine, subject.runner.settings.home)
