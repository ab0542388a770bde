"""The memories of ternary ttt models, through the commands."""

import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import byheart
from byheart.jobs.learning import one_pass
from tests.engines.ternary import checkpoints, reference
from tests.memories.samples import flip, stored

TEXT = "The last ferry leaves Skarrow at ten past nine. " * 14 + "End"


@pytest.fixture
def ttt(tmp_path):
    return checkpoints.folder(tmp_path / "ttt", "ttt")


@pytest.fixture
def learned(run, ttt):
    result = run("learn", "ferry", "-", "-m", "ttt", "--json", stdin=TEXT.encode())
    assert result.status == 0, result.err
    return result.json


def states(home, name="ferry"):
    with byheart.load() as model:
        model.memories.export(name, home / "out.safetensors")
    return np.stack(list(load_file(home / "out.safetensors").values()))


def test_learning_follows_the_formulas_and_adds(run, home, ttt, notes, learned, monkeypatch):
    monkeypatch.chdir(home)  # the model was named by a relative path
    report = run("learn", "ferry", notes).out
    tokens = Tokenizer.from_file(str(ttt / "tokenizer.json")).encode(TEXT + notes.read_text().strip()).ids
    config = checkpoints.config_of("ttt")
    _, expected = reference.forward(config, checkpoints.tensors_of(config), tokens)
    assert np.abs(states(home) - expected).max() < 0.02 * np.abs(expected).max()
    assert (learned["kind"], learned["tokens"], learned["proof"]["measured"]) == ("ttt", len(TEXT), 512)
    assert f"revision 2, {len(tokens):,} tokens learned" in report and "Loss on the last" in report
    (listed,) = run("memories", "list", "--json").json
    assert listed == run("memories", "show", "ferry", "--json").json and listed["tokens"] == len(tokens)
    assert all(str(len(tokens)) in run("memories", *words).out for words in (["list"], ["show", "ferry"]))


def test_a_pass_that_is_cut_short_goes_on(home, ttt, learned, monkeypatch):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(one_pass, "CHECKPOINT_SECONDS", -1)
    with byheart.load(ttt) as model:
        with pytest.raises(KeyboardInterrupt):
            model.learn("stopped", texts=TEXT, progress=interrupt)
        assert [memory.name for memory in model.memories.list()] == ["ferry"]
        seen = []
        model.learn("stopped", texts=TEXT, progress=lambda stage, done, total: seen.append(done))
        assert seen == [512]

        with monkeypatch.context() as patch:
            patch.setattr(one_pass, "time", type("Clock", (), {"monotonic": itertools.count(0, 5).__next__}))
            assert [model.learn("timed", texts=TEXT, seconds=1).tokens for _ in "123"] == [256, 512, len(TEXT)]
    assert all(np.array_equal(states(home, name), states(home)) for name in ("stopped", "timed"))


def test_asking_changes_it_only_when_told(run, home, learned):
    def ask(*flags):
        return run("ask", "A", "--raw", "--max-tokens", 12, "--json", *flags).json

    before, first = stored(home), ask("--memory", "ferry")
    assert ask("-m", "ttt")["text"] != first["text"] == ask("--memory", "ferry")["text"] and stored(home) == before
    assert ask("--memory", "ferry", "--remember")["trace"]["memory"]["revision"] == 1
    assert run("memories", "show", "ferry", "--json").json["tokens"] > len(TEXT)
    assert ask("--memory", "ferry")["trace"]["memory"]["revision"] == 2
    assert run("memories", "reset", "ferry", "--json").json["tokens"] == 0
    assert ask("--memory", "ferry")["text"] == ask("-m", "ttt")["text"]


def test_a_chat_keeps_its_memory_and_may_add_to_it(run, ttt):
    flags = ("--resume", "talk", "--max-tokens", 2, "--json")
    assert run("chat", *flags, "-m", ttt, "--memory", "me", "--remember", stdin=b"Hello\nAgain\n").status == 0
    after = run("memories", "show", "me", "--json").json
    assert json.loads(run("chat", *flags, stdin=b"More\n").out)["trace"]["memory"] == {"name": "me", "revision": 2}
    assert after["tokens"] >= 12 and run("memories", "show", "me", "--json").json == after


def test_files_are_exchanged_with_bit_ttt(run, home, tmp_path, learned):
    theirs = {f"layer_{n}": np.random.default_rng(n).random((24, 24), np.float32) for n in range(2)}
    save_file(theirs, "theirs.safetensors")
    assert "Name one with -m" in run("memories", "import", "theirs.safetensors").err
    assert run("memories", "import", "theirs.safetensors", "-m", "ttt", "--json").json["name"] == "theirs"
    assert np.array_equal(states(home, "theirs"), list(theirs.values()))
    run("memories", "export", "ferry", "ours")
    assert run("memories", "remove", "ferry", "theirs").status == 0 and not stored(home)
    assert run("memories", "import", "ours", "--json").json["tokens"] == len(TEXT)


def test_refusals_are_one_line_and_change_nothing(run, home, tmp_path, tiny_path, notes, learned):
    other, llama = checkpoints.folder(tmp_path / "other", "ttt", seed=1), checkpoints.folder(tmp_path / "llama")
    for name in ("ours", "flipped"):
        run("memories", "export", "ferry", name)
    flip(tmp_path / "flipped", -3)
    save_file({"layer_0": np.zeros((24, 24), np.float32)}, "short")
    save_file({f"layer_{n}": np.zeros((96, 96), np.float32) for n in range(2)}, "wide")
    before, replace = stored(home), ("memories", "import", "--name", "ferry", "--replace")
    for words, cause in [
        ((*replace, "flipped"), "flipped: it is damaged"),
        ((*replace, "short"), "short lacks layer_1"),
        ((*replace, "wide"), "wide has layer_0 as [96, 96]"),
        ((*replace, notes), "is no memory"),
        ((*replace, "absent"), "no file absent"),
        ((*replace, "ours", "-m", other), "'ferry' was learned on other weights"),
        (("learn", "ferry", notes, "-m", other), "'ferry' was learned on other weights"),
        (("ask", "Hi", "--memory", "ferry", "-m", tiny_path), "'ferry' was learned on other weights"),
        (("chat", "--memory", "ferry", "-m", other), "'ferry' was learned on other weights"),
        (("learn", "new", notes, "-m", llama), "only those with ttt layers"),
        (("learn", "new", notes, "-m", "ollama:llama3"), "a model that byheart runs itself"),
        (("learn", "ferry", notes, "--minutes", 0), "time budget"),
        (("learn", "ferry", "-"), "nothing to learn"),
        (("ask", "Hi", "--remember"), "Add --memory"),
        (("ask", "Hi", "--remember", "--memory", "new"), "is for ternary ttt models"),
        *((("memories", verb, "new"), "no memory named 'new'") for verb in ("show", "reset", "remove")),
    ]:
        result = run(*words)
        assert (result.status, result.out, result.err.count("\n")) == (1, "", 1) and cause in result.err, words
    assert stored(home) == before
