"""A slip in a field's or a model's name is an error, and what real clients send is not."""

import inspect

import ollama
import pytest
from anthropic.resources import beta, messages
from openai.resources import chat, completions, responses

from byheart.app.roles import Roles
from byheart.server.anthropic import protocol
from byheart.server.errors import APIError
from byheart.server.names import Names, UnknownModel
from byheart.server.ollama import routes as ollama_api
from byheart.server.openai import chat as openai_chat
from byheart.server.openai import completions as openai_completions
from byheart.server.openai import responses_protocol
from byheart.settings import load_settings
from tests.server.test_bodies import CHAT, GOOD, HELLO

# Fields of llama-server, vLLM, OpenRouter, text-generation-webui and the AI SDK.
OF_OTHER_SERVERS = """
    models mode route provider transforms plugins usage include_reasoning id_slot n_keep return_tokens timings_per_token
    skip_special_tokens priority request_id cache_salt documents instruction_template preset character top_n
    min_new_tokens max_new_tokens reasoningEffort reasoningSummary maxTokens tags
"""


@pytest.mark.parametrize("route", GOOD)
@pytest.mark.parametrize(
    ("slip", "meant"),
    [("pack", "packs"), ("Packs", "packs"), ("pakcs", "packs"), ("memories", "memory"), ("stored", "store")],
)
def test_a_near_miss_of_our_own_field_names_the_right_one(server, route, slip, meant):
    answer = server.http.post(route, json={**GOOD[route], slip: "handbook"})
    assert answer.status_code == 400 and f"{slip}: there is no such field. Did you mean `{meant}`?" in answer.text


def test_so_does_a_near_miss_of_a_long_field_that_is_left_out(server):
    assert "`temperature`" in server.http.post(CHAT, json={"messages": HELLO, "temprature": 0}).text
    assert "`num_predict`" in server.http.post("/api/chat", json={"messages": HELLO, "options": {"num_predit": 1}}).text
    assert server.chat(max_token=1).status_code == 200


def test_ollama_s_routes_see_a_mistyped_question_and_a_misplaced_pack(server):
    assert "`messages`" in server.http.post("/api/chat", json={"message": HELLO}).json()["error"]
    misplaced = server.http.post("/api/chat", json={"messages": HELLO, "options": {"packs": ["handbook"]}})
    assert "`packs` beside `options`" in misplaced.json()["error"]


def test_no_field_of_a_real_client_is_a_near_miss():
    methods = [
        chat.Completions.create,
        completions.Completions.create,
        responses.Responses.create,
        messages.Messages.create,
        beta.Messages.create,
        ollama.Client.chat,
        ollama.Client.generate,
    ]
    names = {name for method in methods for name in inspect.signature(method).parameters}
    names |= {*ollama.Options.model_fields, *OF_OTHER_SERVERS.split()}
    assert {"prompt_cache_key", "context_management", "num_ctx"} <= names
    shapes = [
        openai_chat.ChatCompletionRequest,
        openai_completions.CompletionRequest,
        responses_protocol.ResponsesRequest,
        protocol.MessagesRequest,
    ]
    for shape in [*shapes, ollama_api.OllamaChatRequest, ollama_api.GenerateRequest, ollama_api.OllamaOptions]:
        unknown = names - {field.alias or name for name, field in shape.model_fields.items()}
        assert {name: meant for name in unknown if (meant := shape.model_construct().meant(name))} == {}


@pytest.fixture
def names(home, tiny_path):
    roles = {"support": {"aliases": ["helpdesk", "gpt-4"]}, "coder": {}, "ui": {}}
    settings = load_settings(model=str(tiny_path), roles=roles)
    return Names(settings, Roles(settings))


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("tniy", "tiny"),
        ("Tiny", "tiny"),
        ("models/tinny.gguf", "tiny"),
        ("suport", "support"),
        ("help-desk", "helpdesk"),
        ("defualt", "default"),
        ("atuo", "auto"),
        ("smolm2-360", "smollm2-360m"),
    ],
)
def test_a_near_miss_of_a_name_is_not_found(names, slip, meant):
    with pytest.raises(APIError, match=f"Did you mean '{meant}'") as caught:
        names.choose(slip)
    assert caught.value.status == 404 and not isinstance(caught.value, UnknownModel)


@pytest.mark.parametrize(
    "name", ["gpt-4o", "gpt-5", "codex", "o3", "ai", "llama3.2", "local-model", "x" * 100_000], ids=range(8)
)
def test_other_names_are_only_unknown(names, name):
    with pytest.raises(UnknownModel):
        names.choose(name)


@pytest.mark.parametrize("route", GOOD)
def test_every_api_refuses_a_mistyped_model(server, route):
    answer = server.http.post(route, json={**GOOD[route], "model": "tinny@handbook"})
    assert answer.status_code == 404 and "Did you mean 'tiny'?" in answer.text
