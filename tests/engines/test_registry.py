from pathlib import Path

import pytest

import byheart
from byheart import models
from byheart.engines.backend import Backend
from byheart.engines.registry import ENGINES, open_engine
from tests import tiny


class MinimalBackend(Backend):
    """Only the required methods. It borrows llama.cpp to run the weights."""

    def locate(self):
        return Path(self.name)

    def load(self):
        return open_engine(self.settings.model_copy(update={"model": self.name}))

    def describe(self):
        return models.describe(self.locate())


@pytest.fixture
def minimal(monkeypatch, home, tiny_path):
    monkeypatch.setitem(ENGINES, "minimal", f"{__name__}:MinimalBackend")
    return f"minimal:{tiny_path}"


def test_a_backend_and_one_line_serve_the_commands(minimal, run, tiny_path, monkeypatch):
    ours, theirs = (run("ask", "Hi", "-m", name, "--max-tokens", 4, "--json").json for name in (minimal, tiny_path))
    assert ours["text"] == theirs["text"] and ours["usage"]["completion_tokens"] == 4
    assert run("models", "show", minimal, "--json").json["path"] == str(tiny_path)
    monkeypatch.setenv("BYHEART_MODEL", minimal)
    assert run("doctor", "--json").json["model"]["state"] == "ready"


def test_an_engine_without_adapters_refuses_one(minimal, tmp_path, tiny_path):
    roles = {"tuned": {"adapter": tiny.adapter(tmp_path / "lora.gguf", tiny_path)}}
    with (
        byheart.load(minimal, roles=roles) as model,
        pytest.raises(byheart.InputError, match="cannot take the adapter"),
    ):
        model.ask("Hi", role="tuned")
