"""How an ordinary model learns a text: it writes study material, is trained on that, and takes a quiz."""

import functools
import time
from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path

from byheart.app.packs.manager import Report
from byheart.engines.base import Adapter
from byheart.errors import InputError
from byheart.jobs.learning.evaluation import Miss, Proof, take_quiz
from byheart.jobs.learning.material.anchors import general_anchors, near_anchors
from byheart.jobs.learning.material.dataset import Material
from byheart.jobs.learning.material.facts import Fact, facts_of
from byheart.jobs.learning.material.questions import Index, write_questions
from byheart.jobs.learning.source import check_learnable, find_source
from byheart.memories.memory import STUDY
from byheart.packs import Document
from byheart.runtime.runner import Runner

__all__ = ["check_learnable", "study"]

DEFAULT_SECONDS = 600
# Shares of the budget. Training on a fact takes several times as long as writing on it, so the time that the
# writing may take decides how much of a long text is studied.
ANCHORS_END, WRITING_END, TRAINING_END = 0.08, 0.27, 0.9
FACTS_AT_ONCE = (3, 16)
MOST_FACTS = 5000  # of one run: a memory of this size could not hold more
UNSTUDIED_LISTED = 100


def study(
    runner: Runner,
    documents: Sequence[Document],
    work: Path,
    *,
    serve: Callable[[Path], Adapter],
    former: Path | None = None,
    seconds: float | None = None,
    progress: Report | None = None,
) -> Proof:
    """Leave a PEFT adapter and its study material in `work`, going on from whatever an interrupted call left there.

    `former` is such a folder to add to. `serve` makes such a folder's adapter ready for the runner.
    """
    started, seconds = time.monotonic(), seconds or DEFAULT_SECONDS
    report = progress or (lambda stage, done, total: None)
    check_learnable(runner.settings)
    source = find_source(runner.settings)
    material = Material.load(work) if (work / STUDY).exists() else _inherited(former)
    unknown = _unknown(documents, material)
    if not unknown and not material.facts:
        raise InputError("The text has no sentences to learn. Give prose, lists or tables.")
    if not material.whole:
        _write(runner, material, unknown, work, seconds, functools.partial(report, "writing"))

    from byheart.jobs.learning.trainer import sit

    deadline = started + TRAINING_END * seconds
    state = sit(runner, source, material, work, former, deadline, functools.partial(report, "training"))
    before = serve(former) if former else None
    quiz = take_quiz(runner, material, before, serve(work), functools.partial(report, "quizzing"))
    notes = []
    if unknown:
        count = f"{len(unknown)}{' or more' * (len(unknown) + len(material.new) >= MOST_FACTS)}"
        notes.append(
            f"The time ran out before {count} sentences, from {unknown[0].file}:{unknown[0].line} on, and they are "
            "not learned. Learn the same text again to go on, allow more time, or make it a pack."
        )
    if state.hurried:
        notes.append("Training was shortened to fit the time. Learn the same text again to rehearse it.")
    tokens = sum(len(runner.engine.tokenizer.encode(fact.text)) for fact in material.new)
    unstudied = list(map(Miss.of, unknown[:UNSTUDIED_LISTED]))
    return Proof(**vars(quiz), drift=state.drift, tokens=tokens, unstudied=unstudied, notes=notes)


def _inherited(former: Path | None) -> Material:
    kept = Material.load(former) if former else Material()
    return Material(facts=kept.facts, anchors=kept.anchors, rehearsed=len(kept.facts))


def _unknown(documents: Sequence[Document], material: Material) -> list[Fact]:
    known = {fact.key for fact in material.facts}
    found: dict[tuple[str, str], Fact] = {}
    facts = (fact for fact in chain.from_iterable(map(facts_of, documents)) if fact.key not in known)
    for fact in islice(facts, MOST_FACTS):
        found.setdefault(fact.key, fact)
    return list(found.values())


def _write(
    runner: Runner,
    material: Material,
    unknown: list[Fact],
    work: Path,
    seconds: float,
    report: Callable[[int, int], None],
) -> None:
    """Move facts from `unknown` into the material while the time lasts. What earlier calls spent counts."""
    started, total = time.monotonic() - material.seconds, len(material.new) + len(unknown)
    report(len(material.new), total)
    if not material.new:
        for anchor in general_anchors(runner, material.anchors):
            material.anchors.append(anchor)
            if time.monotonic() - started > ANCHORS_END * seconds:
                break
    index, (count, most) = Index([*material.facts, *unknown]), FACTS_AT_ONCE
    while unknown and count > 0:
        began, facts = time.monotonic(), unknown[:count]
        write_questions(runner, facts, index)
        material.anchors += near_anchors(runner, facts)
        material.facts += facts
        del unknown[:count]
        material.seconds = time.monotonic() - started
        material.save(work)
        report(len(material.new), total)
        pace = max(time.monotonic() - began, 1e-3) / len(facts)
        count = min(most, int((WRITING_END * seconds - material.seconds) / pace))
    material.whole = True
    material.save(work)
