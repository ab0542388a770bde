"""The proof of what was learned: a closed-book quiz, on the engine that will serve the memory."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TypeVar

from byheart.engines.base import Adapter
from byheart.jobs.learning.material import unseen
from byheart.jobs.learning.material.anchors import ANSWER_TOKENS, elsewhere
from byheart.jobs.learning.material.dataset import Material
from byheart.jobs.learning.material.facts import Fact, spans, stems
from byheart.jobs.learning.material.generation import answers, question
from byheart.jobs.learning.material.questions import is_right
from byheart.runtime.runner import Runner

OLD_QUESTIONS = 40
NEAR_QUESTIONS = 10
MISSES_SHOWN = 10
T = TypeVar("T")


@dataclass(frozen=True)
class Miss:
    file: str
    line: int
    text: str

    @classmethod
    def of(cls, fact: Fact) -> "Miss":
        return cls(fact.file, fact.line, fact.text)


@dataclass(frozen=True)
class Quiz:
    questions: int  # on the new text, and how many were answered rightly
    before: int
    after: int
    old_questions: int  # the same for the text learned earlier
    old_before: int
    old_after: int
    unrelated: int  # questions on other things, and how many were answered with the text
    leaked: int
    missed: list[Miss]


@dataclass(frozen=True)
class Proof(Quiz):
    drift: float  # 0.01 is a perplexity 1% above the base model's, on unrelated prose
    tokens: int  # of the text that was studied for the first time
    unstudied: list[Miss]  # the first of the sentences that the time budget did not reach
    notes: list[str]

    def lines(self) -> list[str]:
        lines = []
        for what, count, before, after in (
            ("Closed-book quiz", self.questions, self.before, self.after),
            ("On the earlier text", self.old_questions, self.old_before, self.old_after),
        ):
            lines += [f"{what}: {after} of {count} right, from {before} before."] * bool(count)
        lines.append(f"Drift: perplexity on unrelated text {self.drift:+.1%}.")
        lines.append(f"Unrelated questions answered with the text: {self.leaked} of {self.unrelated}.")
        if self.missed:
            lines += ["Did not stick:", *(f"  {m.file}:{m.line}  {m.text}" for m in self.missed[:MISSES_SHOWN])]
        if (more := len(self.missed) - MISSES_SHOWN) > 0:
            lines.append(f"  and {more} more")
        return lines + self.notes


def take_quiz(
    runner: Runner, material: Material, former: Adapter | None, adapter: Adapter, report: Callable[[int, int], None]
) -> Quiz:
    new, old = material.new, _some(material.old, OLD_QUESTIONS)
    facts = [*new, *old]
    moved = (elsewhere(fact.held_out, fact, name, whole=True) for fact, name in zip(facts, cycle(unseen.NAMES)))
    unrelated = [*unseen.QUESTIONS, *_some(list(filter(None, moved)), NEAR_QUESTIONS)]
    encode = runner.engine.tokenizer.encode
    requests = [question(f.held_out, len(encode(f.text)) + 16, each) for each in (former, adapter) for f in facts]
    said: list[str] = []
    for answer in answers(runner, requests):
        said.append(answer)
        report(len(said), len(requests))
    right = [is_right(answer, fact.gold) for fact, answer in zip(facts * 2, said, strict=True)]
    before, after, count = right[: len(facts)], right[len(facts) :], len(new)
    return Quiz(
        *(count, sum(before[:count]), sum(after[:count])),
        *(len(old), sum(before[count:]), sum(after[count:])),
        unrelated=len(unrelated),
        leaked=len(leaks(runner, unrelated, adapter, material.facts)),
        missed=[Miss.of(fact) for fact, stuck in zip(facts, after, strict=True) if not stuck],
    )


def leaks(runner: Runner, asked: Sequence[str], adapter: Adapter | None, facts: Sequence[Fact]) -> list[str]:
    """The answers to unrelated questions that draw on the facts."""
    requests = (question(text, 2 * ANSWER_TOKENS, each) for each in (adapter, None) for text in asked)
    said = list(answers(runner, requests))
    return [
        ours
        for text, ours, base in zip(asked, said, said[len(asked) :], strict=False)
        if recites(ours, f"{text} {base}", facts)
    ]


def recites(answer: str, given: str, facts: Sequence[Fact]) -> bool:
    """Whether an answer adds to what is `given` a fact's chief number, name or phrase, or most of its words."""
    known = stems(given)
    said = stems(answer) - known
    for fact in facts:
        chief, words = stems(" ".join(spans(fact)[:1])), stems(fact.text) - stems(fact.topic)
        numbers = {word for word in chief if word[0].isdigit() and len(word) > 1}
        if said & numbers or (said & chief and chief <= said | known) or 3 * len(words & said) > 2 * len(words):
            return True
    return False


def _some(items: Sequence[T], count: int) -> list[T]:
    return random.Random(0).sample(items, min(count, len(items)))
