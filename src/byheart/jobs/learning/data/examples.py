"""Tokenizes the dataset into training examples, with the chat template that requests will use."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from byheart.chat.template import MARK
from byheart.jobs.learning.data.dataset import Anchor
from byheart.jobs.learning.data.facts import Fact
from byheart.jobs.learning.data.generation import question
from byheart.runtime.runner import Runner

PROSE_WEIGHT, ANSWER_WEIGHT = 4.0, 2.0  # of an anchor's tokens, against a fact's
# A memory must also serve under a role's own system text. "" is the template's default.
_SYSTEMS = ("",) * 6 + ("You are a helpful assistant.", "Answer the user's questions. Be brief and polite.")


@dataclass(frozen=True, eq=False)
class Example:
    opening: tuple[int, ...]  # the template's start, which many examples share
    tokens: tuple[int, ...]
    scored: int  # how many of the last tokens have their prediction trained
    targets: tuple[int, ...] = ()  # what each of those should predict. With none, what the base model does.
    weight: float = 1.0


class ExampleBuilder:
    def __init__(self, runner: Runner) -> None:
        self._prompter, self._tokenizer = runner.prompter, runner.engine.tokenizer
        self._probes = {system: self._prompt("¤", system) for system in set(_SYSTEMS)}
        self._ending = self._turn_ending()
        self._chance = random.Random(0)

    def from_facts(self, pairs: Sequence[tuple[Fact, str]]) -> list[Example]:
        made = []
        for fact, text in pairs:
            opening, prompt = self._split(text)
            answer = (*self._tokenizer.encode(fact.text), *self._ending)
            made.append(Example(opening, (*prompt, *answer[:-1]), len(answer), answer))
        return made

    def from_anchor(self, anchor: Anchor) -> Example:
        text = self._tokenizer.encode(anchor.text)
        if not anchor.question:
            return Example(tuple(self._tokenizer.start), tuple(text), len(text), weight=PROSE_WEIGHT)
        opening, prompt = self._split(anchor.question)
        return Example(opening, (*prompt, *text), len(text) + 1, weight=ANSWER_WEIGHT)

    def _split(self, text: str) -> tuple[tuple[int, ...], list[int]]:
        system = self._chance.choice(_SYSTEMS)
        tokens = self._prompt(text, system)
        pairs = zip(tokens[:-1], self._probes[system], strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return tuple(tokens[:shared]), tokens[shared:]

    def _prompt(self, text: str, system: str) -> list[int]:
        request = question(text, 1)
        if system:
            request = replace(request, messages=[{"role": "system", "content": system}, *request.messages])
        return self._prompter.build(request).tokens

    def _turn_ending(self) -> list[int]:
        template, endings = self._prompter.template, self._tokenizer.endings
        chat = [{"role": role, "content": text} for role, text in (("user", "?"), ("assistant", MARK), ("user", "?"))]
        after = template.tokens(template.render(chat, datetime.now()).partition(MARK)[2])
        return [token for token in (*after, *sorted(endings)) if token in endings][:1]
