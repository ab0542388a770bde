import shutil
import subprocess
import sys

import pytest

import byheart
from byheart.app.host import Host, make_request
from byheart.errors import InputError, NotFoundError, StoreError
from byheart.settings import load_settings
from byheart.store.traces import Traces
from tests import tiny
from tests.memories.samples import QUESTION, flip, lora, stored
from tests.server.serving import Server, cached


def ask(model, **options):
    return model.ask(QUESTION, max_tokens=8, **options)


def segments(home):
    return set((home / "segments").glob("*.seg"))


def test_a_memory_answers_as_its_adapter_does_and_is_not_changed(home, tmp_path, tiny_path, ferry):
    before = stored(home)
    with byheart.load(tiny_path, roles={"tuned": {"adapter": lora(tmp_path / "peft", tiny_path, 0)}}) as model:
        plain, tuned, first, again = ask(model), ask(model, role="tuned"), *(ask(model, memory=ferry) for _ in "12")
    assert plain.text != tuned.text == first.text == again.text
    assert first.usage.cached_tokens == 0 < again.usage.cached_tokens
    assert (plain.trace["memory"], first.trace["memory"]) == (None, {"name": "ferry", "revision": 1})
    assert stored(home) == before


@pytest.mark.parametrize("snapshots", [False, True])
def test_pages_go_with_their_revision(home, tiny_path, exported, ferry, snapshots):
    with byheart.load(tiny_path, snapshots=snapshots, trace_text=True) as model:
        pack = model.read("log", texts=QUESTION)
        plain, kept = ask(model, packs=pack), segments(home)
        first = ask(model, memory="ferry", packs=pack)
        assert first.usage.cached_tokens == 0 and first.sources and segments(home) > kept
        model.memories.import_(exported(1), replace=True)
        assert segments(home) == kept
        second = ask(model, memory="ferry", packs=pack)
        assert second.usage.cached_tokens == 0 and len({plain.text, first.text, second.text}) == 3
        model.memories.remove("ferry")
        assert (segments(home), stored(home), len(Traces(home).recent())) == (kept, {}, 1)
        with pytest.raises(NotFoundError, match="no memory named 'ferry'"):
            ask(model, memory="ferry")


def test_a_reset_memory_answers_as_the_model_does(home, model, ferry):
    empty = model.memories.reset("ferry")
    assert (empty.revision, empty.tokens, empty.files, empty.bytes) == (2, 0, [], 0)
    assert ask(model, memory="ferry").text == ask(model).text
    assert [path.name for path in stored(home)] == ["memory.json"]


def test_it_runs_on_its_own_weights_alone(tmp_path, tiny_path, other_path, ferry, monkeypatch):
    monkeypatch.setenv("BYHEART_MODEL", str(other_path))
    with byheart.load() as model:
        own = ask(model, memory="ferry")
    with byheart.load(shutil.copy(tiny_path, tmp_path / "moved.gguf")) as model:
        assert ask(model, memory="ferry").text == own.text and own.trace["model"] == str(tiny_path)
    with byheart.load(other_path) as model, pytest.raises(InputError, match="'ferry' was learned on other weights"):
        ask(model, memory="ferry")
    with byheart.load("ollama:llama3") as model, pytest.raises(InputError, match="A memory needs a model that"):
        ask(model, memory="ferry")


def test_damage_is_refused_by_name_even_after_use(home, model, ferry):
    ask(model, memory="ferry")
    flip(next(path for path in stored(home) if path.name == "adapter.gguf"))
    with pytest.raises(StoreError, match=r"'ferry' is damaged: adapter\.gguf"):
        ask(model, memory="ferry")


def test_roles(tmp_path, tiny_path, model, exported, ferry):
    second = model.memories.import_(exported(1), name="second")
    expected = [ask(model, memory=memory).text for memory in (ferry, second)]
    roles = {"guide": {"memory": "ferry"}, "lost": {"memory": "gone"}}
    roles["tuned"] = {"adapter": tiny.adapter(tmp_path / "a.gguf", tiny_path)}
    with byheart.load(roles=roles) as roled:
        assert [ask(roled, role="guide").text, ask(roled, role="guide", memory=second).text] == expected
        errors = roled.preload("guide", "lost")
        assert errors["guide"] is None and "no memory named 'gone'" in errors["lost"]
        pack = roled.read("log", texts=QUESTION, role="guide")
        assert ask(roled, role="guide", packs=pack).usage.cached_tokens >= pack.tokens
        with pytest.raises(InputError, match="'ferry' cannot be used with the adapter of the role tuned"):
            ask(roled, role="tuned", memory="ferry")


def test_a_request_that_outlives_its_memory_stores_nothing(home, tiny_path, model, ferry):
    with Host(load_settings(model=str(tiny_path))) as host, host.runner() as runner:
        request = make_request(QUESTION, max_tokens=1)
        setup = host.resolver.resolve(host.roles.choose(None, ""), memory="ferry")
        request = host.resolver.complete(request, setup, [])
        model.memories.remove("ferry")
        with pytest.raises(byheart.ModelError, match="ferry changed"):
            list(runner.submit(request))
    assert not segments(home)


def test_asking_imports_no_torch(ferry):
    code = "import sys, byheart; byheart.load().ask('Hi', memory='ferry', max_tokens=1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert "llama_cpp" in modules and not {"torch", "transformers", "peft", "byheart.jobs.learning"} & set(modules)


def test_the_server(home, other_path, model, exported, ferry):
    (home / "byheart.toml").write_text('[roles.guide]\nmemory = "ferry"')
    with Server(home, other_path, "--api-key", "one", "--api-key", "two") as server:

        def chat(key="one", **fields):
            response = server.chat(QUESTION, key=key, max_tokens=8, **fields)
            return response.json()["choices"][0]["message"]["content"], cached(response) > 0

        first = ask(model, memory="ferry").text
        assert [chat(memory="ferry"), chat(model="guide"), chat("two", memory="ferry")] == [
            (first, False),
            (first, True),
            (first, False),
        ]
        model.memories.import_(exported(1), replace=True)
        assert chat(model="guide") == (ask(model, memory="ferry").text, False) != (first, False)

        body = {"model": "default", "messages": [{"role": "user", "content": "Hi"}], "memory": "ferry"}
        short = {"max_tokens": 1, "options": {"num_predict": 1}, "stream": False}
        for route in ("/v1/messages", "/api/chat"):
            answer = server.http.post(route, json=body | short, headers={"x-api-key": "one"}).json()
            assert (answer["model"], answer["byheart"]["trace"]["memory"]) == ("tiny", {"name": "ferry", "revision": 2})
        misfit, unknown = server.chat(key="one", model="other", memory="ferry"), server.chat(key="one", memory="../x")
        assert (misfit.status_code, unknown.status_code) == (400, 404)
        assert "'ferry' was learned on other weights" in misfit.text and "/" not in misfit.text
