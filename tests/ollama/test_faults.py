"""What a real Ollama cannot be made to do on cue."""

import socket

import pytest

import byheart
from byheart.errors import BusyError, InputError, ModelError, WindowError
from byheart.ollama.client import find_address
from byheart.protocol import Request, Tool
from byheart.store.traces import Traces

MODEL = "ollama:smollm"
WORD = {"message": {"content": "a\x85b"}}
DONE = {"message": {"content": ""}, "done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 1}
TOO_LONG = {"error": "the input length exceeds the context length"}


@pytest.fixture
def wide(scripted):
    """The model has a window of 131,072 tokens."""
    info = {"general.architecture": "llama", "llama.context_length": 131072}
    scripted.answer({"capabilities": ["completion"], "model_info": info}, route="/api/show")
    return scripted


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        (' "0.0.0.0" ', "http://127.0.0.1:11434"),
        ("box.test", "http://box.test:11434"),
        ("http://box.test", "http://box.test"),
        ("https://me:secret@box.test/ollama/", "https://me:secret@box.test/ollama"),
        ("box.test:80/path", "http://box.test/path"),
        ("::1", "http://[::1]:11434"),
        ("[::]:9", "http://[::1]:9"),
    ],
)
def test_the_address_is_read_as_ollama_reads_it(monkeypatch, given, address):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert (find_address(None), find_address("other.test:1")) == (address, "http://other.test:1")


@pytest.mark.parametrize("given", ["ftp://box.test", "box.test:99999", "[nonsense"])
def test_a_wrong_address_is_refused(given):
    with pytest.raises(InputError, match="ollama_host is not an address"):
        find_address(given)


def test_an_absent_server(run, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"me:secret@127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("BYHEART_MODEL", MODEL)
        asked, checked = run("ask", "Hi"), run("doctor", "--json")
    assert asked.status == 1 and asked.err.count("\n") == 1 and "ollama serve" in asked.err
    assert "secret" not in asked.err and "Cannot reach Ollama" in checked.json["problems"][0]


def test_an_old_server_is_refused(scripted):
    scripted.answer({"version": "0.9.6"}, route="/api/version")
    with pytest.raises(ModelError, match="too old"):
        byheart.load(MODEL).ask("Hi")


@pytest.mark.parametrize(
    ("lines", "status", "error", "words"),
    [
        ([WORD], 200, ModelError, "ended its answer early"),
        ([WORD, {"error": "the runner\ncrashed"}], 200, ModelError, "the runner crashed"),
        ([], 200, ModelError, "connection to Ollama"),
        (["<html>"], 502, ModelError, "is not Ollama"),
        ([{"error": "server busy"}], 503, BusyError, "busy"),
        ([{"error": "invalid JSON schema in format"}], 500, InputError, "schema"),
    ],
)
def test_a_failure_is_explained_and_traced(scripted, home, lines, status, error, words):
    scripted.answer(*lines, status=status)
    with byheart.load(MODEL) as model, pytest.raises(error, match=words):
        model.ask("Hi")
    assert Traces(home).recent("", 1)[0]["finish_reason"] == "error"


@pytest.mark.parametrize("lines", [[], [WORD]])
@pytest.mark.parametrize("closing", [False, True])
def test_cancelling_hangs_up_even_while_ollama_is_silent(scripted, lines, closing):
    scripted.answer(*lines, stalls=True)
    with byheart.load(MODEL) as model:
        stream = model.stream("Hi")
        said = next(stream) if lines else ""
        assert scripted.asked.wait(60)
        model.close() if closing else stream.cancel()
        assert (stream.answer.finish_reason, stream.answer.text) == ("cancelled", said)
        assert scripted.hung_up.wait(60)


def test_the_context_only_grows(wide):
    for _ in range(4):
        wide.answer(WORD, DONE)
    with byheart.load(MODEL) as model:
        assert [model.ask("word " * words).text for words in (1, 2000, 20000, 1)] == ["a\x85b"] * 4
    assert [sent["options"]["num_ctx"] for sent in wide.sent] == [8192, 8192, 32768, 32768]


def test_the_context_of_a_loaded_model_is_kept(wide):
    wide.answer({"models": [{"name": "smollm:latest", "context_length": 20000}]}, route="/api/ps")
    wide.answer(DONE)
    assert byheart.load(MODEL).ask("Hi").trace["settings"]["num_ctx"] == 20000


def test_a_low_estimate_costs_another_try(wide):
    wide.answer(TOO_LONG, status=400)
    wide.answer(WORD, DONE)
    assert byheart.load(MODEL).ask("Hi").usage.prompt_tokens == 9
    assert [sent["options"]["num_ctx"] for sent in wide.sent] == [8192, 16384]


def test_a_pack_that_ollama_finds_too_long_gives_its_passages(scripted):
    scripted.answer(TOO_LONG, status=400)
    scripted.answer(WORD, DONE)
    with byheart.load(MODEL) as model:
        pack = model.read("coast", texts=["The lighthouse is red.", "Gulls eat herring."])
        answer = model.ask("What do gulls eat?", packs=[pack])
    assert ["lighthouse" in sent["messages"][0]["content"] for sent in scripted.sent] == [True, False]
    assert "passages are used" in answer.trace["notes"][0]


def test_a_vast_prompt_is_not_sent(scripted):
    with pytest.raises(WindowError, match="about 2000"):
        byheart.load(MODEL).ask("word " * 2_000_000)
    assert not scripted.sent


@pytest.mark.parametrize("fields", [{"tools": [Tool("a")]}, {"tools": [Tool("a")], "tool_choice": "required"}])
def test_what_ollama_lacks_is_refused(scripted, fields):
    with byheart.load(MODEL) as model, model._host.runner() as runner, pytest.raises(InputError, match="cannot take"):
        runner.submit(Request([{"role": "user", "content": "Hi"}], **fields))


def test_an_adapter_is_refused(scripted, tmp_path):
    with pytest.raises(InputError, match="without `ollama:`"):
        byheart.load(MODEL, roles={"tuned": {"adapter": str(tmp_path)}}).ask("Hi", role="tuned")
