"""The whole path, on SmolLM2-135M."""

import contextlib
import json

import pydantic
import pytest

from byheart.errors import InputError
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store
from tests.chat.scripted import CLOCK, WEATHER, assistant, request, result, system, user


@pytest.fixture(scope="module")
def runner(smollm_path, tmp_path_factory):
    settings = load_settings(tmp_path_factory.mktemp("home"), model=str(smollm_path), threads=1)
    with (
        contextlib.closing(Store(settings.home, settings.quota)) as store,
        contextlib.closing(Runner(settings, store)) as loaded,
    ):
        yield loaded


def answer(runner, messages, **fields):
    return list(runner.submit(request(messages, **{"max_tokens": 60, **fields})))[-1]


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    name: str
    age: int
    address: Address


def test_tokens_are_those_of_transformers(runner):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for chat in (
        [user("Hello")],
        [system("Be brief.\n"), user("  a < b, <i>é😀</i>\n\nNo. 123"), assistant("\nYes."), system("Now"), user("x")],
    ):
        expected = theirs.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
        assert runner.prompter.build(request(chat)).tokens == expected


def test_a_nested_model_is_filled_in(runner):
    said = answer(runner, "Ada is 36 years old and lives in London.", schema=Person.model_json_schema(), logprobs=1)
    assert Person.model_validate_json(said.text).age == 36
    assert b"".join(logprob.piece for logprob in said.logprobs).decode().strip() == said.text


def test_a_bad_schema_is_refused_on_submitting(runner):
    with pytest.raises(InputError, match="nope"):
        runner.submit(request(schema={"type": "nope"}))


def test_a_call_and_its_result(runner):
    chat, tools = [user("What is the weather in Paris?")], [WEATHER, CLOCK]
    first = answer(runner, chat, tools=tools, tool_choice=WEATHER)
    (call,) = first.tool_calls
    assert (first.text, first.finish_reason, json.loads(call.arguments)["city"]) == ("", "tool_calls", "Paris")
    chat += [assistant("", (call.name, json.loads(call.arguments))), result("17 degrees")]
    second = answer(runner, chat, tools=tools, max_tokens=2)
    assert second.usage.cached_tokens > first.usage.prompt_tokens - 64


def test_a_prefill_is_continued(runner):
    chat = [user("What is the capital of France?"), assistant("The capital of France is")]
    assert answer(runner, chat, max_tokens=1).text == " Paris"
