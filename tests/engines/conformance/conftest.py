"""Every engine is one row here, and passes the same tests through the public library."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

import byheart
from tests import tiny
from tests.engines.ternary import checkpoints
from tests.ollama.serving import (
    ollama_model,  # noqa: F401
    ollama_server,  # noqa: F401
)
from tests.rig import no_embeddings


@dataclass(frozen=True)
class Row:
    make: Callable  # from an empty folder to a model's name; None for Ollama's, which is not a file
    reuse: str = "pages"  # as the trace says
    settings: dict = field(default_factory=dict)
    moves: bool = True  # whether a pack is reused behind other text than it was read behind
    branches: bool = True  # whether the start of a stored prompt serves another prompt


def gguf(arch):
    return lambda folder: str(tiny.gguf(folder / "tiny.gguf", arch=arch))


def transformers(family):
    def make(folder):
        from tests.engines.transformers import folders

        return f"transformers:{folders.write(folder, family)}"

    return make


def ternary(arch):
    return lambda folder: f"ternary:{checkpoints.folder(folder, arch)}"


ROWS = {
    "llamacpp": Row(gguf("llama")),
    "llamacpp-recurrent": Row(gguf("qwen35"), moves=False),
    "llamacpp-converted": Row(gguf("llama"), settings={"hook": False}),
    "llamacpp-snapshots": Row(gguf("llama"), "snapshots", {"snapshots": True}, moves=False),
    "transformers": Row(transformers("llama")),
    "transformers-recurrent": Row(transformers("qwen3_5_text"), moves=False),
    "transformers-device": Row(transformers("llama"), settings={"kernels": "torch"}),
    "ternary": Row(ternary("llama")),
    "ternary-ttt": Row(ternary("ttt"), "snapshots", moves=False, branches=False),
    "ollama": Row(None, "none", moves=False),
}


@pytest.fixture(scope="session", params=ROWS)
def row(request):
    return ROWS[request.param]


@pytest.fixture(scope="session")
def made(row, tmp_path_factory):
    return row.make and row.make(tmp_path_factory.mktemp("model"))


@pytest.fixture
def load(row, made, home, request, monkeypatch):
    """Each call loads the model afresh, so that only its home is left of the last."""
    monkeypatch.setattr("byheart.packs.store.embed", no_embeddings)
    name = made or request.getfixturevalue("ollama_model")
    return lambda **settings: byheart.load(name, **{"context": 1024} | row.settings | settings)


@pytest.fixture
def model(load):
    with load() as loaded:
        yield loaded


@pytest.fixture
def storing(row):
    if row.reuse == "none":
        pytest.skip("this engine has no cache of ours")
