import json
import shutil
from pathlib import Path

import pytest

from tests import tiny


@pytest.fixture
def example(home):
    return Path(shutil.copy(Path(__file__).parents[2] / "examples" / "byheart.toml", home))


def test_roles_are_listed_trained_routed_and_traced(run, example, tmp_path):
    assert [role["name"] for role in run("roles", "list", "--json").json] == ["general", "datasets", "analysis", "ui"]
    assert run("roles", "show", "HTML", "--json").json["max_tokens"] == 600
    assert str(example) in run("roles", "remove", "ui").err
    more = tmp_path / "more.jsonl"
    more.write_text(json.dumps({"text": "Style a badge", "role": "Markup"}) + "\r\n\r\n", "utf-16")
    assert run("roles", "train", more, "--json").json["ui"]["examples"] == 11
    routed = run("roles", "route", "A menu with icons", "--json").json
    assert routed["role"] == "ui" and len(routed["scores"]) == 4
    assert run("ask", "A menu with icons", "--role", "auto", "--max-tokens", 1).status == 0
    (trace,) = run("traces", "--json").json
    assert (trace["role"], trace["role_asked"], trace["role_reason"]) == ("ui", "auto", routed["reason"])
    assert trace["id"] in run("traces").out and "classifier" in run("traces", trace["id"]).out
    run("traces", "--clear")
    assert run("traces", "--json").json == []


@pytest.mark.parametrize("line", ["[1]", "{", '{"text": "a"}', '{"text": 1, "role": "ui"}', '{"text":"a","role":"x"}'])
def test_a_bad_example_is_reported_with_its_line(run, example, tmp_path, line):
    (tmp_path / "more.jsonl").write_text('{"text": "a", "role": "ui"}\n' + line)
    status, _, err = run("roles", "train", "more.jsonl")
    assert status == 1 and "more.jsonl, line 2" in err


def test_the_model_flag_overrides_a_roles_own(run, home, tiny_path):
    (home / "byheart.toml").write_text("[roles.a]\nmodel = 'missing.gguf'")
    assert "missing.gguf" in run("ask", "Hi", "--role", "a").err
    assert run("ask", "Hi", "--role", "a", "-m", tiny_path, "--max-tokens", 1).status == 0


def test_warm_reads_a_roles_packs_under_its_adapter(run, home, tiny_path, notes):
    tiny.adapter(home / "a.gguf", tiny_path)
    (home / "byheart.toml").write_text("[roles.a]\nadapter = 'a.gguf'\npacks = ['own']")
    run("read", "other", "-", stdin=b"Something else.")
    run("read", "own", notes)
    (pack,) = run("packs", "warm", "--role", "a", "--json").json
    assert pack["name"] == "own" and pack["read_tokens"] >= pack["tokens"]
    assert run("read", "own", notes, "--role", "a", "--json").json["read_tokens"] == 0


def test_doctor_finds_what_is_broken_and_loads_nothing(run, home, tmp_path, tiny_path, monkeypatch):
    monkeypatch.setattr("byheart.engines.llamacpp.loading.Weights", None)
    monkeypatch.setattr("byheart.models.hub._request", None)
    tiny.adapter(home / "good.gguf", tiny_path)
    tiny.adapter(home / "misfit.gguf", tiny.gguf(tmp_path / "other.gguf", heads=2))
    (home / "adapters").mkdir()
    roles = {
        "good": ("adapter = 'good.gguf'", "ready"),
        "far": ("model = 'someone/model'", "not downloaded"),
        "hub": ("adapter = 'someone/adapter'", "not downloaded"),
        "misfit": ("adapter = 'misfit.gguf'", "broken"),
        "gone": ("adapter = 'gone.gguf'", "broken"),
        "typo": ("adapter = 'adapters/typo'", "broken"),
        "packless": ("packs = ['nothing']", "broken"),
    }
    assert run("doctor").status == 0
    (home / "byheart.toml").write_text("".join(f"[roles.{name}]\n{line}\n" for name, (line, _) in roles.items()))
    result = run("doctor", "--json")
    assert [role["state"] for role in result.json["roles"]] == [state for _, state in roles.values()]
    assert (result.status, len(result.json["problems"])) == (1, 4)
    assert "Problem: Role misfit" in run("doctor").out
    (home / "byheart.toml").write_text("[roles.a]\nsytem = 1")
    assert "roles.a.sytem" in run("doctor", "--json").json["problems"][0]


def test_doctor_notices_lost_segments(run, home, notes):
    run("read", "manual", notes)
    next((home / "segments").iterdir()).unlink()
    status, out, _ = run("doctor")
    assert status == 1 and "store verify" in out


def test_the_probe_really_answers(run, example):
    found = run("doctor", "--probe", "ui", "--json").json
    assert found["ok"] and found["probe"]["usage"]["completion_tokens"] > 0
    assert found["model"]["reuse"].startswith("pages")
    assert run("doctor", "--probe", "nobody").status == 1
