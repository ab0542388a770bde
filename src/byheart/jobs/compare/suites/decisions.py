"""The decisions suite: how far a setting moves the choices on which a model is torn, and the values that it copies.

A mean over prose hides these. There, few tokens are close calls that hang on one distant page.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from byheart.chat.prompt import Prompt
from byheart.engines.base import Logits, PagedEngine
from byheart.errors import ModelError
from byheart.jobs.compare import intervals
from byheart.jobs.compare.forcing import Divergence, Prefill, Tokens, Turn, log_softmax
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import Row
from byheart.jobs.compare.subject import Subject, Suite
from byheart.jobs.compare.suites.dilemmas import Dilemma, dilemmas
from byheart.runtime.runner import Runner

CANDIDATES = 2  # questions tried on exact pages, for each that is scored


@dataclass
class Decisions(Suite):
    samples: int
    seed: int = 0
    name = "decisions"
    lengths = (4096,)

    def budget(self, window: int) -> int:
        return window // 4  # a template lays out tools at a length of its own

    def rows(self, subject: Subject) -> Iterator[Row]:
        for length in subject.lengths:
            for dilemma in dilemmas(length, CANDIDATES * self.samples, str(self.seed), subject.count):
                yield from score(subject, dilemma, self.samples)


def score(subject: Subject, dilemma: Dilemma, samples: int) -> Iterator[Row]:
    """A row for each setting but exact pages, on the `samples` choices of which those are least sure."""
    runner, engine = subject.runner, subject.engine
    if not (isinstance(runner, Runner) and isinstance(engine, PagedEngine)):
        raise ModelError("It keeps no pages, so nothing changes its decisions. Use the tasks or qa suite.")
    copies = dilemma.copies[:samples]
    chosen = np.arange(len(dilemma.choices))
    reference = copy_reference = None
    for pages in subject.pages:
        subject.use(pages)
        prompts = [runner.prompter.build(request) for request in [*dilemma.choices, *(copy.request for copy in copies)]]
        parts = _shared_parts(prompts, runner.pages.size)
        length = sum(map(len, parts))
        subject.announce(pages, length, dilemma.task)
        reading = Prefill(engine, runner.pages, parts, subject.watcher.reading)
        logits = reading.first_logits(prompts[index].tokens[length:] for index in chosen)
        turns: list[Turn] = [
            (prompt.tokens[length:] + engine.tokenizer.encode(copy.lead), engine.tokenizer.encode(copy.value))
            for copy, prompt in zip(copies, prompts[len(dilemma.choices) :], strict=True)
        ]
        copied = reading.logits(turns) if turns else None
        if reference is None:
            chosen = np.argsort([log_softmax(row).max() for row in logits], kind="stable")[:samples]
            reference, copy_reference = logits[chosen], copied
            continue
        measures = {"bits": Interval(reading.bits()), **_choice_measures(reference, logits)}
        if copied is not None and copy_reference is not None:
            kl = Divergence.of(copy_reference, copied, [token for _, value in turns for token in value]).kl
            starts = np.cumsum([0, *(len(value) for _, value in turns[:-1])])
            measures["kl_copied"] = intervals.positive_mean(np.add.reduceat(kl, starts))
        yield Row(subject.name, pages, length, measures, dilemma.task)


def _choice_measures(reference: Logits, logits: Logits) -> dict[str, Interval]:
    divergence = Divergence.of(reference, logits, reference.argmax(1).tolist())
    theirs, ours = (np.exp([log_softmax(row) for row in rows]) for rows in (reference, logits))
    opening = theirs.sum(0).argmax()  # such as the start of a tool call, or "Yes"
    return {
        "kl": intervals.positive_mean(divergence.kl),
        "kl_worst": Interval(float(divergence.kl.max())),
        "shift": intervals.mean(ours[:, opening] - theirs[:, opening]),
        "top1": intervals.share(divergence.same),
    }


def _shared_parts(prompts: Sequence[Prompt], size: int) -> list[Tokens]:
    """What the store would hold for all of the prompts: their common parts, then the next one's common whole pages."""
    parts: list[Tokens] = []
    for alike in zip(*(prompt.parts for prompt in prompts), strict=False):
        tokens = alike[0].tokens
        if all(part.tokens == tokens and part is not p.parts[-1] for part, p in zip(alike, prompts, strict=True)):
            parts.append(tokens)
            continue
        columns = zip(*(part.tokens[:-1] for part in alike), strict=False)
        common = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        return [*parts, tokens[: common // size * size]] if common >= size else parts
    return parts
