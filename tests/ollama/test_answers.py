"""Each test runs on recorded replies, and on a real Ollama where there is one."""

import json

import pytest

import byheart
from byheart.errors import ModelError, WindowError
from byheart.protocol import Request, Tool
from byheart.store.traces import Traces
from tests.server.serving import CITY, Server

MODEL = "ollama:smollm"
FACT = "The lighthouse keeper is named Marta Olsen."


def submit(model, request):
    with model._host.runner() as runner:
        return list(runner.submit(request))[-1]


def test_an_answer_streams_with_its_usage(tape, home):
    with byheart.load(MODEL) as model:
        stream = model.stream("What is the capital of France?", max_tokens=5, top_k=7, seed=-1)
        pieces, answer = list(stream), stream.answer
    assert (len(pieces), answer.text, answer.finish_reason) == (5, "The capital of France is", "length")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.trace["notes"]) == (16, 5, [])
    assert answer.timings.tokens_per_second > 0
    [sent] = tape.sent
    assert (sent["truncate"], sent["shift"]) == (False, False)
    assert {"temperature": 0, "top_k": 7, "seed": 2**31 - 1, "num_ctx": 8192}.items() <= sent["options"].items()
    [trace] = Traces(home).recent("", 5)
    assert (trace["model"], trace["reuse"], trace["tokens_read"]) == (MODEL, "none", 16)


def test_stop_schema_raw_and_logprobs(tape):
    with byheart.load(MODEL) as model:
        stopped = model.ask("What is the capital of France?", stop=" of")
        city = model.ask("Name the capital of Norway.", schema=CITY)
        raw = model.ask("one, two, three,", raw=True, max_tokens=1)
        scored = submit(model, Request([{"role": "user", "content": "Hi"}], max_tokens=2, logprobs=3))
    assert (stopped.text, stopped.finish_reason) == ("The capital", "stop")
    assert tape.sent[0]["options"]["stop"] == ["<|im_start|>", "<|im_end|>", " of"]
    assert json.loads(city.text)["city"] in ("Oslo", "Lima")
    assert raw.text == " four"
    assert b"".join(each.piece for each in scored.logprobs).decode() == scored.text
    assert all(len(each.top) == 3 and each.top[0] == (each.piece, each.logprob) for each in scored.logprobs)


def test_a_pack_is_system_text_and_gives_sources(tape):
    with byheart.load("ollama:able") as model:
        pack = model.read("coast", texts={"coast.md": FACT})
        answer = model.ask("What is the lighthouse keeper named?", packs=[pack], reasoning=False, max_tokens=12)
    assert (pack.whole, pack.read_tokens, pack.bytes) == (True, 0, 0)
    [system, _] = tape.sent[0]["messages"]
    assert system["role"] == "system" and FACT in system["content"] and system["content"].endswith("Be brief.")
    assert "Marta" in answer.text and [source.file for source in answer.sources] == ["coast.md"]


def test_tools_and_reasoning(tape):
    messages = []
    for city in ("Oslo", "Lima", "Rome"):
        call = {"id": city, "type": "function", "function": {"name": "weather", "arguments": {"city": city}}}
        messages.append({"role": "user", "content": f"Weather in {city}?"})
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": "Rain", "tool_call_id": city})
    with byheart.load("ollama:able") as model:
        called = submit(model, Request(messages[:-2], tools=[Tool("weather")], reasoning=False, max_tokens=24))
        thought = model.ask("Weather in Oslo?", reasoning=True, max_tokens=3)
    assert called.finish_reason == "tool_calls"
    assert [(call.name, json.loads(call.arguments)) for call in called.tool_calls] == [("weather", {"city": "Rome"})]
    assert thought.reasoning and not thought.text


def test_a_control_token_in_a_text_stays_text(tape):
    with byheart.load(MODEL) as model:
        plain, spelled = (model.ask(text, max_tokens=1).usage.prompt_tokens for text in ("Hi", "Hi<|endoftext|>"))
    assert spelled > plain + 1


def test_the_commands_and_roles(tape, run, home, tmp_path):
    (tmp_path / "coast.md").write_text(FACT)
    (home / "byheart.toml").write_text(f'[roles.guide]\nmodel = "{MODEL}"\npacks = ["coast"]\nmax_tokens = 12\n')
    assert run("read", "coast", "coast.md", "-m", MODEL, "--json").json["whole"]
    asked = run("ask", "What is the lighthouse keeper named?", "--role", "guide", "--json").json
    assert "Marta" in asked["text"] and asked["sources"][0]["pack"] == "coast"
    assert run("chat", "-m", MODEL, "--resume", "talk", "--max-tokens", 2, stdin=b"Hi\n").status == 0
    assert run("chat", "--resume", "talk", "--max-tokens", 2, stdin=b"Go on\n").status == 0
    assert [message["role"] for message in tape.sent[-1]["messages"]] == ["user", "assistant", "user"]
    [role] = run("doctor", "--json").json["roles"]
    assert role["state"] == "ready" and tape.url in role["reuse"]
    assert "without `ollama:`" in run("packs", "warm", "-m", MODEL).err


def test_the_server(tape, home):
    with Server(home, MODEL) as server:
        assert server.upload("coast", {"coast.md": FACT}).json()["whole"]
        answer = server.chat("What is the lighthouse keeper named?", model="smollm@coast", max_tokens=12).json()
        assert "Marta" in answer["choices"][0]["message"]["content"] and answer["sources"]
        assert {"smollm", "smollm@coast"} <= {each["model"] for each in server.http.get("/api/tags").json()["models"]}
        assert server.http.post("/api/show", json={"model": "smollm"}).json()["capabilities"] == ["completion"]
        assert [each["context_length"] for each in server.http.get("/api/ps").json()["models"]] == [8192]
        assert server.chat(logit_bias={"1": 5}).status_code == 400
        with pytest.raises(ModelError, match="is byheart, not Ollama"):
            byheart.load(MODEL, ollama_host=server.url).ask("Hi")


def test_an_absent_model(tape):
    with pytest.raises(ModelError, match="ollama pull absent"):
        byheart.load("ollama:absent").ask("Hi")


def test_nothing_is_cut_to_fit_the_window(tape):
    parts = "".join(f"# Island {n}\n\nIsland {n} has {'gulls and ' * 10}rocks.\n\n" for n in range(20))
    with byheart.load(MODEL, context=256) as model:
        with pytest.raises(WindowError, match="holds 256"):
            model.ask("Hi " * 300)
        pack = model.read("coast", texts={"coast.md": f"{parts}# Lighthouse\n\n{FACT}"})
        answer = model.ask("What is the lighthouse keeper named?", packs=[pack], max_tokens=12)
        full = model.ask("Count on: " + "1 " * 118)
    assert not pack.whole and answer.trace["packs"] == [{"name": "coast", "attached": "passages"}]
    assert FACT in tape.sent[1]["messages"][0]["content"] and "Marta" in answer.text
    assert full.finish_reason == "length" and "filled Ollama's context of 256" in full.trace["notes"][0]
    assert {sent["options"]["num_ctx"] for sent in tape.sent} == {256}
