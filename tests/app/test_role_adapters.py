from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import byheart
from byheart.app.host import Host, make_request
from byheart.errors import ModelError
from byheart.settings import load_settings
from tests import tiny

QUESTION = "The keeper wrote down each ship that passed the lighthouse. " * 6


@pytest.fixture(params=["pages", "snapshots"])
def model(request, home, tiny_path, roles):
    with byheart.load(tiny_path, roles=roles, snapshots=request.param == "snapshots", pages="exact") as loaded:
        yield loaded


def as_role(host, role, request):
    return host.resolver.complete(request, host.resolver.resolve(host.roles.choose(role, "")), [])


def ask(model, role, **options):
    return model.ask(QUESTION, role=role, max_tokens=8, **options)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_log_probabilities_match_peft(tmp_path, home, scale):
    import torch

    from tests.models import originals
    from tests.models.test_adapters import train

    tuned = train(originals.save(tmp_path / "m"), tmp_path / "a")
    for module in tuned.modules():
        if hasattr(module, "scale_layer"):
            module.scale_layer(scale)
    roles = {"tuned": {"adapter": tmp_path / "a", "adapter_scale": scale}, "plain": {}}
    with (
        Host(load_settings(model=f"{tmp_path / 'm'}:f32", roles=roles, pages="exact")) as host,
        host.runner() as runner,
    ):
        request = replace(make_request(QUESTION, max_tokens=1), logprobs=20)
        logits = originals.logits(tuned, runner.prompter.build(request).tokens)[-1]
        expected = torch.tensor(logits).log_softmax(0).topk(20).values.numpy()
        errors = []
        for role in ("plain", "tuned", "tuned"):
            *_, answer = runner.submit(as_role(host, role, request))
            errors.append(np.abs([value for _, value in answer.logprobs[0].top] - expected).max())
    assert answer.usage.cached_tokens > 0
    assert errors[0] > 0.1 and max(errors[1:]) < 0.02


def test_each_role_reuses_only_its_own_pages(model, roles):
    first = [ask(model, role) for role in roles]
    again = [ask(model, role) for role in roles]  # by now, the first adapters have been freed
    assert [answer.usage.cached_tokens for answer in first] == [0] * len(roles)
    assert all(answer.usage.cached_tokens for answer in again)
    assert [answer.text for answer in again] == [answer.text for answer in first]
    assert len({answer.text for answer in first}) == len(roles)
    assert sum(answer.timings.load_ms > 0 for answer in first) == 1


def test_roles_that_ask_together_answer_as_they_do_alone(model, roles):
    alone = [ask(model, role, store=False).text for role in roles]
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda role: ask(model, role).text, [*roles] * 2)) == alone * 2


def test_unstored_requests_reuse_the_last_one_from_memory(model, home):
    cached = [ask(model, role, store=False).usage.cached_tokens for role in ("r0", "r0", "r1")]
    assert [count > 0 for count in cached] == [False, True, False]
    assert not (home / "segments").exists()


def test_an_adapter_that_changes_while_loaded_is_another_adapter(model, roles, tiny_path):
    before = ask(model, "r0")
    tiny.adapter(roles["r0"]["adapter"], tiny_path, 1)
    after = ask(model, "r0")
    assert after.usage.cached_tokens == 0
    assert before.text != after.text == ask(model, "r1").text


def test_another_scale_reads_again(home, tiny_path, roles):
    with byheart.load(tiny_path, roles={**roles, "half": {**roles["r0"], "adapter_scale": 0.5}}) as model:
        whole, half = ask(model, "r0"), ask(model, "half")
    assert half.usage.cached_tokens == 0 and half.text != whole.text
    assert half.trace["adapter"] == {"name": "r0.gguf", "scale": 0.5}


def test_an_adapter_that_changes_before_it_loads_is_refused(home, tiny_path, roles):
    with Host(load_settings(model=str(tiny_path), roles=roles)) as host, host.runner() as runner:
        request = as_role(host, "r0", make_request(QUESTION))
        tiny.adapter(roles["r0"]["adapter"], tiny_path, 9)
        with pytest.raises(ModelError, match=r"r0\.gguf changed"):
            list(runner.submit(request))
        assert host.store.usage()["segments"] == 0


def test_only_the_last_adapters_stay_in_memory(home, tiny_path, roles):
    with Host(load_settings(model=str(tiny_path), roles=roles, adapters=2)) as host, host.runner() as runner:
        for role in roles:
            list(host.submit("Hi", {"role": role, "max_tokens": 1}))
        assert len(runner.engine._decoder.adapters.handles) == 2


def test_a_pack_is_read_and_warmed_under_its_roles_adapter(home, tiny_path, roles):
    with byheart.load(tiny_path, roles={name: {**table, "packs": ["log"]} for name, table in roles.items()}) as model:
        pack = model.read("log", texts=QUESTION, role="r0")
        assert model.warm(pack, role="r1").read_tokens >= pack.tokens
        cached = [model.ask("Who?", role=role, packs=pack, max_tokens=1) for role in ("r0", "r1", "r2")]
    assert [answer.usage.cached_tokens >= pack.tokens for answer in cached] == [True, True, False]
    assert [len(answer.trace["packs"]) for answer in cached] == [1, 1, 1]


def test_one_roles_failure_does_not_stop_the_rest(home, tmp_path, tiny_path, roles):
    other = tiny.gguf(tmp_path / "other.gguf", heads=2)
    tables = {"misfit": {**roles["r0"], "model": other}, "elsewhere": {"model": other}, "r1": roles["r1"]}
    with byheart.load(tiny_path, roles=tables) as model:
        errors = model.preload()
        answers = [ask(model, role) for role in ("elsewhere", "r1")]
    assert "r0.gguf does not fit" in errors.pop("misfit")
    assert errors == {"elsewhere": None, "r1": None}
    assert [(a.trace["model"], a.timings.load_ms) for a in answers] == [(str(other), 0), (str(tiny_path), 0)]


@pytest.mark.parametrize(("heads", "expected"), [(15, "smollm2-360m"), (16, "")])
def test_a_role_with_no_model_runs_on_the_preset_that_its_adapter_was_made_for(tmp_path, home, heads, expected):
    base = tiny.gguf(tmp_path / "base.gguf", layers=1, heads=heads, kv_heads=1, head_size=64)
    roles = {"tuned": {"adapter": tiny.adapter(tmp_path / "adapter.gguf", base)}}
    for named, model in ((None, expected), ("smollm2-1.7b", "smollm2-1.7b")):
        with Host(load_settings(model=named, roles=roles)) as host:
            assert host.resolver.settings(host.roles.get("tuned")).model == model
