"""`learn` for ordinary models: around a scripted pipeline, and once for real."""

import pytest

import byheart
from byheart.jobs.learning import pipeline, source
from byheart.jobs.learning.evaluation import Evaluation
from tests.memories.samples import QUESTION, lora, stored


@pytest.fixture
def runs(monkeypatch, tiny_path):
    """What each run found: the files in its work folder, and whether it had a former revision."""
    found = []

    def scripted(runner, documents, work, *, serve, former, seconds, progress):
        found.append(({path.name for path in work.iterdir()}, former and serve(former).path.exists()))
        (work / "checkpoint").touch()
        if progress:
            progress("training", 1, 2)
        serve(lora(work, tiny_path, len(found)))
        return Evaluation(4, 0, 3, 0, 0, 0, 5, 0, [], drift=0.01, tokens=len(documents[0].text), unstudied=[], notes=[])

    monkeypatch.setattr(pipeline, "learn_lora", scripted)
    return found


def ask(model):
    return model.ask(QUESTION, memory="ferry", max_tokens=8)


def test_the_former_revision_serves_until_the_next_is_whole(model, runs):
    model.learn("ferry", texts={"a": "First."})
    first, meanwhile = ask(model), []
    memory = model.learn("ferry", texts={"b": "Second."}, progress=lambda *_: meanwhile.append(ask(model)))
    second = ask(model)
    assert [(answer.text, answer.trace["memory"]["revision"]) for answer in meanwhile] == [(first.text, 1)]
    assert second.text != first.text and second.usage.cached_tokens == 0
    assert (memory.revision, memory.tokens, memory.files) == (2, 13, ["a", "b"])
    assert runs == [(set(), None), (set(), True)]


def test_an_interrupted_run_finds_its_checkpoint(home, model, runs):
    def interrupt(*_):
        raise KeyboardInterrupt

    former = model.learn("ferry", texts="First.")
    with pytest.raises(KeyboardInterrupt):
        model.learn("ferry", texts="Second.", progress=interrupt)
    assert model.memories.show("ferry") == former
    model.learn("ferry", texts="Second.")
    assert runs[-1] == ({"checkpoint"}, True)
    assert "checkpoint" not in {path.name for path in stored(home)}


def test_the_command_prints_the_proof(run, notes, runs):
    assert "Closed-book quiz: 3 of 4 right, from 0 before." in run("learn", "ferry", notes).out
    assert run("learn", "ferry", notes, "--json").json["proof"]["after"] == 3


def test_the_missing_extra_is_named(run, home, notes, monkeypatch):
    monkeypatch.setattr(source, "find_spec", lambda name: None)
    assert "byheart[learn]" in run("learn", "ferry", notes).err and not stored(home)


def test_a_tiny_model_learns_and_its_memory_travels(run, tmp_path):
    from tests.models import originals

    originals.save(tmp_path / "base", max_position_embeddings=4096)
    (tmp_path / "a.md").write_text("The last ferry leaves Skarrow at nine. Its captain is Ilse Varga.")
    result = run("learn", "ferry", "a.md", "-m", "base:f32", "--minutes", 0.1, "--json")
    assert result.status == 0, result.err
    assert result.json["kind"] == "lora" and result.json["tokens"] > 10
    run("memories", "export", "ferry", "ferry.memory")
    assert run("memories", "import", "ferry.memory", "--name", "copy", "--json").json["tokens"] == result.json["tokens"]

    def said(name, memory):
        with byheart.load(name, pages="exact") as model:
            return model.ask("When does the last ferry leave?", memory=memory, max_tokens=4).text

    learned = said(None, "ferry")
    assert learned == said(None, "copy") == said("transformers:base", "ferry") != said("base:f32", None)
    with byheart.load("base:q8_0") as model:
        assert ask(model).trace["memory"]["name"] == "ferry"
