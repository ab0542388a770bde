"""A tiny random model cannot write, so a script writes its questions. The training and the quiz are real."""

import re
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from byheart.app.memories.manager import convert
from byheart.engines.base import Adapter
from byheart.errors import InputError, ModelError, StoreError
from byheart.jobs.learning import pipeline, trainer, training
from byheart.jobs.learning.data import anchors, held_out, questions
from byheart.jobs.learning.data.dataset import Dataset
from byheart.jobs.learning.data.generation import answers, question
from byheart.jobs.learning.pipeline import learn_lora
from byheart.memories.memory import DATASET, checksum
from byheart.packs import Document
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store
from tests import tiny
from tests.models import originals

FIRST = [Document.from_text("orm.md", "# Orm\n\nDepth is 40.\nFish are pike.")]
SECOND = [Document.from_text("bex.md", "# Bex\n\nHats are red.")]


def scripted(runner, requests):
    for request in requests:
        prompt = request.messages[-1]["content"]
        if not request.raw:
            yield prompt  # with the book open, it holds the answer
            continue
        topic, subject = re.findall(r"Topic: (.*)\nFact: (\w+)", prompt)[-1]
        verb = ["Say", "Name", "Give"][request.sampling.seed % 3]
        yield f"Question: {subject} of {topic}?\nOr: {verb} {subject} of {topic}?"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    originals.save(folder / "model", hidden_size=64, intermediate_size=128, num_attention_heads=2, eos_token_id=2)
    settings = load_settings(folder / "home", model=str(folder / "model"), threads=1, dtype="float32")

    def serve(peft):
        path = folder / f"{checksum(peft / 'adapter_model.safetensors')}.gguf"
        convert(peft, path, "test", settings)
        return Adapter(path, path.name)

    with pytest.MonkeyPatch.context() as patch, closing(Runner(settings, Store(settings.home, 10**8))) as runner:
        patch.setattr(questions, "answers", scripted)
        patch.setattr(anchors, "_OPENINGS", ["The river"])
        patch.setattr(anchors, "_PROMPTS", ["Hello!"])
        patch.setattr(held_out, "PROSE", ["The canal was dug to carry coal."])
        patch.setattr(training, "MIN_STEPS", 120)
        patch.setattr(training, "RATE_OF_B", 0.02)

        def run(documents, work, **options):
            return learn_lora(runner, documents, work, serve=serve, **options)

        evaluation = run(FIRST, folder / "first")
        yield SimpleNamespace(
            runner=runner, serve=serve, run=run, first=folder / "first", evaluation=evaluation, home=settings.home
        )


def recalled(rig, folder):
    """The share of the trained questions that the serving engine answers with their fact."""
    pairs = [(text, fact.text) for fact in Dataset.load(folder).facts for text in fact.questions]
    said = answers(rig.runner, (question(text, 20, rig.serve(folder)) for text, _ in pairs))
    return sum(answer == fact for answer, (_, fact) in zip(said, pairs, strict=True)) / len(pairs)


def test_the_serving_engine_gives_what_was_trained(rig):
    assert recalled(rig, rig.first) > 0.6
    assert (rig.evaluation.questions, rig.evaluation.before, rig.evaluation.notes) == (2, 0, [])
    assert rig.evaluation.after + len(rig.evaluation.missed) == 2
    assert rig.evaluation.tokens > 0 and rig.evaluation.drift != 0


def test_the_quiz_is_held_out(rig):
    dataset = Dataset.load(rig.first)
    trained = [text for fact in dataset.facts for text in fact.questions] + [a.question for a in dataset.anchors]
    for fact in dataset.facts:
        assert fact.gold in fact.text and fact.gold not in fact.held_out
        assert questions.wording(fact.held_out, fact) not in [questions.wording(text, fact) for text in trained]


def test_nothing_is_stored(rig):
    assert not [path for path in (rig.home / "segments").rglob("*") if path.is_file()]


def test_a_second_text_is_added_and_the_first_rehearsed(rig, tmp_path):
    before = {path: path.read_bytes() for path in rig.first.iterdir()}
    evaluation = rig.run([*SECOND, *FIRST], tmp_path, former=rig.first)
    assert (evaluation.questions, evaluation.old_questions, evaluation.old_before) == (1, 2, rig.evaluation.after)
    assert Dataset.load(tmp_path).old == Dataset.load(rig.first).facts
    assert recalled(rig, tmp_path) > 0.6
    assert before == {path: path.read_bytes() for path in rig.first.iterdir()}


def test_an_interrupted_run_goes_on_where_it_was(rig, tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if stage == "training" and done > 0.8 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rig.run(FIRST, tmp_path, progress=interrupt)
    monkeypatch.setattr(pipeline, "write_questions", None)
    seen = []
    evaluation = rig.run(FIRST, tmp_path, progress=lambda stage, done, total: seen.append((stage, done / total)))
    assert seen[0][0] == "training" and min(share for stage, share in seen if stage == "training") >= 0.8
    assert evaluation.notes == [] and recalled(rig, tmp_path) > 0.6
    monkeypatch.setattr(trainer, "load_model", None)
    assert rig.run(FIRST, tmp_path) == evaluation


def test_a_text_too_long_for_the_budget_says_so_and_can_be_continued(rig, tmp_path):
    long = [Document.from_text("long.txt", "\n".join(f"Box{n} holds {n}." for n in range(8)))]
    evaluation = rig.run(long, tmp_path / "a", seconds=1e-3)
    assert evaluation.questions == 3 and [miss.line for miss in evaluation.unstudied] == [4, 5, 6, 7, 8]
    assert "5 sentences, from long.txt:4" in evaluation.notes[0] and "shortened" in evaluation.notes[1]
    assert evaluation.lines()[-2:] == evaluation.notes
    again = rig.run(long, tmp_path / "b", former=tmp_path / "a", seconds=1e-3)
    assert (again.questions, again.old_questions, len(again.unstudied)) == (3, 3, 2)


def test_bad_input_is_refused(rig, tmp_path):
    with pytest.raises(InputError, match="no sentences"):
        rig.run([Document.from_text("a.txt", "...")], tmp_path)
    former = shutil.copytree(rig.first, tmp_path / "former")
    for damaged in ('{"version": 2}', "{", '{"facts": [{"file": "a", "line": 1, "topic": "b", "text": "c"}]}'):
        (former / DATASET).write_text(damaged)
        with pytest.raises(StoreError, match="damaged or of a newer"):
            rig.run(SECOND, tmp_path, former=former)
    settings = load_settings(rig.home, model=str(tiny.gguf(tmp_path / "hybrid.gguf", arch="lfm2")))
    with pytest.raises(ModelError, match="lfm2 model cannot learn"):
        pipeline.find_source(settings)
