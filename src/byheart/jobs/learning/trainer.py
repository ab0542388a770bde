"""One sitting of training: from the study material to an adapter on disk, with checkpoints on the way."""

import json
import math
import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from pathlib import Path

import torch

from byheart.files import replacing
from byheart.jobs.learning.material import unseen
from byheart.jobs.learning.material.dataset import Anchor, Material
from byheart.jobs.learning.material.examples import Examples
from byheart.jobs.learning.material.facts import Fact
from byheart.jobs.learning.model import Student
from byheart.jobs.learning.training import Course, train
from byheart.jobs.learning.weights import load_adapter, load_model, save_adapter
from byheart.models.safetensors import read_json
from byheart.runtime.runner import Runner

STATE = "training.json"
CHECKPOINT_SECONDS = 15
PREPARING = 0.35  # the most of the time left that the base model's pass may take
FEWEST_EXAMPLES = 16
MOST_ANSWERS = 400  # of the anchors, which a memory gathers without end


@dataclass
class State:
    done: float = 0.0  # the share of the training
    # Known once all is done:
    hurried: bool = False
    drift: float = 0.0


def sit(
    runner: Runner,
    source: Path,
    material: Material,
    work: Path,
    former: Path | None,
    deadline: float,
    report: Callable[[int, int], None],
) -> State:
    state = State(**read_json(work / STATE, optional=True))
    if state.done == 1:
        return state
    examples = Examples(runner)
    course = _course(examples, material)
    steps = course.steps
    report(int(state.done * steps), steps)
    start = work if state.done else former
    matrices = load_adapter(start) if start else {}
    student = Student(load_model(source, runner.settings), list(matrices))
    texts = [examples.held(Anchor("", text)) for text in unseen.PROSE]
    base = student.surprise(texts)

    limit = time.monotonic() + PREPARING * (deadline - time.monotonic())
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        student.prepare(course.mixed(), matrices, lambda count: count < FEWEST_EXAMPLES or time.monotonic() < limit)
    course = course.among(student.knows)

    def checkpoint() -> None:
        save_adapter(work, student.module, {layer: lora.matrices() for layer, lora in student.loras.items()})
        with replacing(work / STATE) as temporary:
            temporary.write_text(json.dumps(asdict(state)))

    saved, due = time.monotonic(), (1 - state.done) * steps
    try:
        for taken, done in enumerate(train(student, course, state.done, deadline), 1):
            if done == 1:
                state.drift = math.expm1(student.surprise(texts) - base)
                state.hurried = taken < 0.9 * due - 1
            state.done = done
            report(int(done * steps), steps)
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint()
                saved = time.monotonic()
    finally:
        checkpoint()
    return state


def _course(examples: Examples, material: Material) -> Course:
    """With no new facts, the old ones are studied as if new. Otherwise they must not crowd out the new."""
    new, old = _by_turns(material.new), _by_turns(material.old)
    new, old = (new, old[: max(2 * len(new), len(material.old))]) if new else (old, [])
    answers = [anchor for anchor in material.anchors if anchor.question]
    answers = random.Random(0).sample(answers, min(MOST_ANSWERS, len(answers)))
    prose = [anchor for anchor in material.anchors if not anchor.question]
    return Course(examples.taught(new), examples.taught(old), *([*map(examples.held, a)] for a in (answers, prose)))


def _by_turns(facts: list[Fact]) -> list[tuple[Fact, str]]:
    """A question on each fact, then another on each, so that any start of the list is fair to all."""
    chance = random.Random(0)
    each = [[(fact, text) for text in chance.sample(fact.questions, len(fact.questions))] for fact in facts]
    return [pair for pair in chain.from_iterable(zip_longest(*each)) if pair]
