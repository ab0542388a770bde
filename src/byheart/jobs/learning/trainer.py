"""Trains an adapter on a dataset and saves it, with checkpoints on the way."""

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
from byheart.jobs.learning.data import held_out
from byheart.jobs.learning.data.dataset import Anchor, Dataset
from byheart.jobs.learning.data.examples import ExampleBuilder
from byheart.jobs.learning.data.facts import Fact
from byheart.jobs.learning.model import LoraModel
from byheart.jobs.learning.training import TrainingSet, train
from byheart.jobs.learning.weights import load_adapter, load_model, save_adapter
from byheart.models.safetensors import read_json
from byheart.runtime.runner import Runner

STATE = "training.json"
CHECKPOINT_SECONDS = 15
PREPARING_SHARE = 0.35  # the most of the time left that the base model's pass may take
MIN_EXAMPLES = 16
MAX_ANSWERS = 400  # of the anchors, which a memory gathers without end


@dataclass
class TrainerState:
    done: float = 0.0  # the share of the training
    # Known once all is done:
    hurried: bool = False
    drift: float = 0.0


def train_adapter(
    runner: Runner,
    source: Path,
    dataset: Dataset,
    work: Path,
    former: Path | None,
    deadline: float,
    report: Callable[[int, int], None],
) -> TrainerState:
    state = TrainerState(**read_json(work / STATE, optional=True))
    if state.done == 1:
        return state
    builder = ExampleBuilder(runner)
    training_set = _training_set(builder, dataset)
    steps = training_set.steps
    report(int(state.done * steps), steps)
    start = work if state.done else former
    matrices = load_adapter(start) if start else {}
    model = LoraModel(load_model(source, runner.settings), list(matrices))
    texts = [builder.from_anchor(Anchor("", text)) for text in held_out.PROSE]
    base = model.mean_loss(texts)

    limit = time.monotonic() + PREPARING_SHARE * (deadline - time.monotonic())
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model.prepare(training_set.mixed(), matrices, lambda count: count < MIN_EXAMPLES or time.monotonic() < limit)
    training_set = training_set.filtered(model.is_prepared)

    def checkpoint() -> None:
        save_adapter(work, model.module, {layer: lora.matrices() for layer, lora in model.loras.items()})
        with replacing(work / STATE) as temporary:
            temporary.write_text(json.dumps(asdict(state)))

    saved, due = time.monotonic(), (1 - state.done) * steps
    try:
        for taken, done in enumerate(train(model, training_set, state.done, deadline), 1):
            if done == 1:
                state.drift = math.expm1(model.mean_loss(texts) - base)
                state.hurried = taken < 0.9 * due - 1
            state.done = done
            report(int(done * steps), steps)
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint()
                saved = time.monotonic()
    finally:
        checkpoint()
    return state


def _training_set(builder: ExampleBuilder, dataset: Dataset) -> TrainingSet:
    """Tokenize the dataset. Old facts are capped so as not to crowd out the new, and count as new if there are none."""
    new, old = _interleaved(dataset.new), _interleaved(dataset.old)
    new, old = (new, old[: max(2 * len(new), len(dataset.old))]) if new else (old, [])
    answers = [anchor for anchor in dataset.anchors if anchor.question]
    answers = random.Random(0).sample(answers, min(MAX_ANSWERS, len(answers)))
    prose = [anchor for anchor in dataset.anchors if not anchor.question]
    facts = [builder.from_facts(pairs) for pairs in (new, old)]
    anchors = [list(map(builder.from_anchor, kind)) for kind in (answers, prose)]
    return TrainingSet(*facts, *anchors)


def _interleaved(facts: list[Fact]) -> list[tuple[Fact, str]]:
    """Order the questions round-robin over the facts, so that any start of the list covers them evenly."""
    rng = random.Random(0)
    each = [[(fact, text) for text in rng.sample(fact.questions, len(fact.questions))] for fact in facts]
    return [pair for pair in chain.from_iterable(zip_longest(*each)) if pair]
