"""The steps of training: what each one sees, and how fast it learns."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from byheart.jobs.learning.material.examples import Example
from byheart.jobs.learning.model import Student

EPOCHS = 4
FEWEST_STEPS = 60
TAUGHT_A_STEP = 8
ANSWERS_A_STEP = 4  # of the anchors, beside one piece of prose
REHEARSAL = 0.5  # how often an old example is seen, against a new one
READING_RATE = 0.05  # over the root of the input's width
WRITING_RATE = 2e-3
WARM_UP = 6  # steps


@dataclass(frozen=True)
class Course:
    new: Sequence[Example]
    old: Sequence[Example]
    answers: Sequence[Example]
    prose: Sequence[Example]

    @property
    def steps(self) -> int:
        return max(FEWEST_STEPS, math.ceil(EPOCHS * (len(self.new) + REHEARSAL * len(self.old)) / TAUGHT_A_STEP))

    @property
    def _kinds(self) -> tuple[Sequence[Example], ...]:
        return self.new, self.old, self.answers, self.prose

    def mixed(self) -> list[Example]:
        """All the examples, so that any start of the list has the same share of every kind."""
        placed = ((at / len(kind), example) for kind in self._kinds for at, example in enumerate(kind))
        return [example for _, example in sorted(placed, key=lambda pair: pair[0])]

    def among(self, kept: Callable[[Example], bool]) -> "Course":
        return Course(*(list(filter(kept, kind)) for kind in self._kinds))

    def rows(self, chance: random.Random) -> Iterator[list[Example]]:
        new, old, answers, prose = (_rounds(kind, chance) for kind in self._kinds)
        share = len(self.new) / (len(self.new) + REHEARSAL * len(self.old))
        while True:
            taught = [next(new if chance.random() < share else old) for _ in range(TAUGHT_A_STEP)]
            held = [answers] * ANSWERS_A_STEP * bool(self.answers) + [prose] * bool(self.prose)
            yield [*taught, *map(next, held)]


def train(student: Student, course: Course, done: float, deadline: float) -> Iterator[float]:
    """Go on from the share `done`. After each step, yield the share done.

    The rate must have fallen by the last step. So where the steps left do not fit, each covers a larger share.
    """
    loras = student.loras.values()
    width = next(iter(loras)).reading.shape[1]
    rates = READING_RATE / width**0.5, WRITING_RATE
    parameters = [lora.reading for lora in loras], [lora.writing for lora in loras]
    optimizer = torch.optim.Adam([{"params": group} for group in parameters], betas=(0.8, 0.98))
    started = time.monotonic()
    for step, row in enumerate(course.rows(random.Random(done)), 1):
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(1, step / WARM_UP, (1 - done) / 0.6)
        student.backward(row)
        # Early gradients are far longer than late ones, and would leave Adam too cautious for the rest.
        if torch.nn.utils.clip_grad_norm_([*parameters[0], *parameters[1]], 1.0).isfinite():
            optimizer.step()
        optimizer.zero_grad()
        now = time.monotonic()
        room = max(1.0, (deadline - now) * step / max(now - started, 1e-3))  # in steps
        done += max(1 / course.steps, (1 - done) / room)
        if done > 1 - 1e-9:
            break
        yield done
    yield 1.0


def _rounds(examples: Sequence[Example], chance: random.Random) -> Iterator[Example]:
    while True:
        yield from chance.sample(examples, len(examples))
