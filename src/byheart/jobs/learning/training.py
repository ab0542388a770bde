"""The training loop: its batches and its learning-rate schedule."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch

from byheart.jobs.learning.data.examples import Example
from byheart.jobs.learning.model import LoraModel

EPOCHS = 4
MIN_STEPS = 60
FACTS_PER_STEP = 8
ANSWERS_PER_STEP = 4  # of the anchors, beside one piece of prose
REHEARSAL = 0.5  # how often an old example is seen, against a new one
RATE_OF_A = 0.05  # over the root of the input's width
RATE_OF_B = 2e-3
WARM_UP = 6  # steps


@dataclass(frozen=True)
class TrainingSet:
    new: Sequence[Example]
    old: Sequence[Example]
    answers: Sequence[Example]
    prose: Sequence[Example]

    @property
    def steps(self) -> int:
        return max(MIN_STEPS, math.ceil(EPOCHS * (len(self.new) + REHEARSAL * len(self.old)) / FACTS_PER_STEP))

    @property
    def _kinds(self) -> tuple[Sequence[Example], ...]:
        return self.new, self.old, self.answers, self.prose

    def mixed(self) -> list[Example]:
        """Interleave all the examples, so that any start of the list has the same share of every kind."""
        placed = ((at / len(kind), example) for kind in self._kinds for at, example in enumerate(kind))
        return [example for _, example in sorted(placed, key=lambda pair: pair[0])]

    def filtered(self, kept: Callable[[Example], bool]) -> "TrainingSet":
        return TrainingSet(*(list(filter(kept, kind)) for kind in self._kinds))

    def batches(self, rng: random.Random) -> Iterator[list[Example]]:
        new, old, answers, prose = (_epochs(kind, rng) for kind in self._kinds)
        share = len(self.new) / (len(self.new) + REHEARSAL * len(self.old))
        while True:
            row = [next(new if rng.random() < share else old) for _ in range(FACTS_PER_STEP)]
            if self.answers:
                row += islice(answers, ANSWERS_PER_STEP)
            if self.prose:
                row.append(next(prose))
            yield row


def train(model: LoraModel, training_set: TrainingSet, done: float, deadline: float) -> Iterator[float]:
    """Train, going on from the share `done`. After each step, yield the share done.

    The rate must have fallen by the last step. So where the steps left do not fit, each covers a larger share.
    """
    loras = model.loras.values()
    width = next(iter(loras)).delta_a.shape[1]
    rates = RATE_OF_A / width**0.5, RATE_OF_B
    parameters = [lora.delta_a for lora in loras], [lora.delta_b for lora in loras]
    optimizer = torch.optim.Adam([{"params": group} for group in parameters], betas=(0.8, 0.98))
    started = time.monotonic()
    for step, row in enumerate(training_set.batches(random.Random(done)), 1):
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(1, step / WARM_UP, (1 - done) / 0.6)
        model.backward(row)
        # Early gradients are far longer than late ones, and would leave Adam too cautious for the rest.
        if torch.nn.utils.clip_grad_norm_([*parameters[0], *parameters[1]], 1.0).isfinite():
            optimizer.step()
        optimizer.zero_grad()
        now = time.monotonic()
        steps_left = max(1.0, (deadline - now) * step / max(now - started, 1e-3))
        done += max(1 / training_set.steps, (1 - done) / steps_left)
        if done > 1 - 1e-9:
            break
        yield done
    yield 1.0


def _epochs(examples: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    while True:
        yield from rng.sample(examples, len(examples))
