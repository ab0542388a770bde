"""Pages end where prompts part: after the system text and after each answer."""

import pytest

import byheart
from byheart.chat.turns import LEAST_FILL

OPENING = len("<system\n")  # the tiny model spells a control token, then a byte a token


def chat(system, *turns):
    roles = ["user", "assistant"] * len(turns)
    return [
        {"role": "system", "content": system},
        *({"role": r, "content": t} for r, t in zip(roles, turns, strict=False)),
    ]


@pytest.mark.parametrize(("length", "reused"), [(128 + 23, 128), (128 + 24, 128 + 24), (191, 191), (192, 192), (40, 0)])
def test_a_system_prompt_is_reused_to_its_end(model, length, reused):
    system = "x" * (length - OPENING)
    model.ask(chat(system, "1?"), max_tokens=1)
    assert model.ask(chat(system, "2?"), max_tokens=1).usage.cached_tokens == reused


def test_a_repeated_chat_gives_the_same_answer(model):
    messages = chat("x" * 100, "y" * 30, "z" * 45, "y" * 70, "z" * 9, "?")
    fresh, again = (model.ask(messages, max_tokens=24) for _ in range(2))
    assert (fresh.usage.cached_tokens, again.text) == (0, fresh.text)
    assert again.usage.prompt_tokens - again.usage.cached_tokens <= 64


@pytest.mark.parametrize("max_tokens", [11, 60])
def test_a_chat_reads_little_but_its_new_turn(home, smollm_path, max_tokens):
    messages = chat("You are a patient teacher of geography. " * 12)
    with byheart.load(smollm_path) as model:
        earlier = 0
        for country in ("France", "Peru", "Japan", "Kenya", "Norway"):
            messages.append({"role": "user", "content": f"In one sentence, what is the capital of {country}?"})
            answer = model.ask(messages, max_tokens=max_tokens)
            assert earlier - answer.usage.cached_tokens < LEAST_FILL * 64
            messages.append({"role": "assistant", "content": answer.text})
            earlier = answer.usage.prompt_tokens + answer.usage.completion_tokens - (answer.finish_reason == "stop")
