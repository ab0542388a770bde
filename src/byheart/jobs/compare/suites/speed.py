"""The speed suite: reading, the first token and decoding against the context's length, as a request meets them."""

import queue
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from byheart.chat.prompt import MOST_CHARACTERS_A_TOKEN
from byheart.engines.base import PagedEngine
from byheart.errors import InputError
from byheart.jobs.compare import intervals
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import Row
from byheart.jobs.compare.subject import Subject, Suite, about
from byheart.jobs.compare.suites.chronicle import filler
from byheart.protocol import Answer, Event, Progress, Request, Sampling

DECODED_TOKENS = 32
_QUESTION = "{}. Retell all of these notes in your own words, at length and with every detail."


class Timed(NamedTuple):
    answer: Answer
    reading: float | None  # the share of that time that went to attention
    decoding: float | None


@dataclass
class Speed(Suite):
    samples: int
    seed: int = 0
    text: str = ""
    name = "speed"
    lengths = (256, 1024, 4096)
    overrides = MappingProxyType({"drafts": False})  # their gain depends on the answer, and would hide the pages' cost

    def plan(self, subject: Subject, asked: Sequence[int]) -> list[int]:
        if not subject.runner.settings.store:
            raise InputError("The speed suite times stored pages, and the store setting is off. Set BYHEART_STORE=1.")
        return super().plan(subject, asked)

    def rows(self, subject: Subject) -> Iterator[Row]:
        subject.use(subject.pages[0])
        _timed(subject, about("", _QUESTION.format(0), max_tokens=2, store=False))  # the first run of a model is slow
        # No answer may end early, since its speed is wanted.
        endless = Sampling(logit_bias=dict.fromkeys(subject.engine.tokenizer.endings if subject.engine else (), -100))
        for length in subject.lengths:
            # With its own opening, no text is the start of another, and all of it is read.
            text = subject.cut(f"{length}\n" + filler(self.text, length * MOST_CHARACTERS_A_TOKEN, self.seed), length)
            runs: dict[str, list[Timed]] = {pages: [] for pages in subject.pages}
            for number in range(self.samples + 1):  # settings take turns, so that a busy moment slows them alike
                for pages in subject.pages:
                    subject.use(pages)
                    options: dict[str, Any] = {"max_tokens": DECODED_TOKENS + 1, "store": False}
                    if not number:
                        subject.announce(pages, length)
                        options = {"max_tokens": 1}
                    request = about(text, _QUESTION.format(number), namespace=pages, sampling=endless, **options)
                    runs[pages].append(_timed(subject, request))
            subject.forget()
            for pages, own in runs.items():
                reference = runs[subject.pages[0]][1:] if pages != subject.pages[0] else []
                yield Row(subject.name, pages, length, _prefill_measures(own[0]) | _decode_measures(own[1:], reference))


def _timed(subject: Subject, request: Request) -> Timed:
    engine, events = subject.engine, queue.SimpleQueue[Event | Exception | None]()

    def clocks() -> tuple[float, float | None]:
        return time.perf_counter(), engine.attention_seconds if isinstance(engine, PagedEngine) else None

    def listen(event: Event | Exception | None) -> None:  # on the model's thread, between its steps
        if isinstance(event, Progress | Answer):
            marks[1 if isinstance(event, Progress) else 2] = clocks()
        events.put(event)

    def arriving() -> Iterator[Event]:
        while (event := events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event

    def share(phase: int) -> float | None:
        (start, before), (end, after) = marks[phase : phase + 2]
        return None if before is None or after is None else (after - before) / max(end - start, 1e-9)

    marks = [clocks()] * 3  # the start, the end of reading, and the end
    subject.runner.submit(request, listen)
    return Timed(subject.follow(arriving(), quiet=not request.store), share(0), share(1))


def _prefill_measures(run: Timed) -> dict[str, Interval]:
    usage = run.answer.usage
    values = {
        "read_speed": 1000 * (usage.prompt_tokens - usage.cached_tokens) / max(run.answer.timings.first_token_ms, 0.01),
        "read_attention": run.reading,
        "bytes": run.answer.trace.get("bytes_written"),
    }
    return {name: Interval(value) for name, value in values.items() if value}


def _decode_measures(runs: list[Timed], reference: list[Timed]) -> dict[str, Interval]:
    speeds, theirs = ([run.answer.timings.tokens_per_second for run in each] for each in (runs, reference))
    measures = {
        "first_token_ms": intervals.mean([run.answer.timings.first_token_ms for run in runs], least=0),
        "decode_speed": intervals.mean(speeds, least=0),
    }
    if shares := [run.decoding for run in runs if run.decoding]:
        measures["decode_attention"] = intervals.mean(shares, least=0, most=1)
    if theirs and all(speeds + theirs):
        measures["decode_ratio"] = intervals.ratio(speeds, theirs)
    return measures
