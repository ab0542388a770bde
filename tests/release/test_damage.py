"""Kinds of damage that fuzzing found, each with the error that it must give."""

import json
import shutil

import pytest

from byheart.app.router import Classifier
from byheart.errors import ModelError, StoreError
from byheart.models.safetensors import read_tensors
from byheart.store import Chat, Chats
from tests.cli.conftest import run  # noqa: F401
from tests.release.fuzzing import SEEDS, limits, seed
from tests.release.mutations import safetensors
from tests.store.samples import save_chat

NESTED = "[" * 100_000


@pytest.mark.parametrize(
    ("files", "command", "said"),
    [
        ("home/chats/*", "chats show talk", "Cannot read the chat"),
        ("home/memories/*/memory.json", "memories show ferry", "is damaged"),
        ("home/router.json", "roles route hello", "roles train"),
        ("home/byheart.toml", "roles list", "Cannot read"),
        ("ttt/config.json", "ask hello -m ternary:ttt", "cut short or damaged"),
        ("run.json", "ask hello --schema run.json", "Cannot read the schema"),
        ("run.json", "roles train run.json", "is no example"),
    ],
)
def test_endless_nesting_is_one_line(run, tmp_path, monkeypatch, files, command, said):  # noqa: F811
    shutil.copytree(SEEDS, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("BYHEART_HOME", str(tmp_path / "home"))
    for file in tmp_path.glob(files):
        file.write_text("a = " * (file.suffix == ".toml") + NESTED)
    result = run(*command.split())
    line, *_ = (result.out + result.err).splitlines()
    assert said in line


def test_a_header_s_claimed_length_is_not_allocated(tmp_path):
    (tmp_path / "short").write_bytes((99_000_000).to_bytes(8, "little") + b"{")
    with limits(), pytest.raises(ModelError, match="cut short"):
        read_tensors(tmp_path / "short")


@pytest.mark.parametrize("edit", [{"shape": [2.0, 2]}, {"shape": [-2, -2]}, {"data_offsets": [0.0, 4]}])
def test_a_tensor_s_sizes_are_whole_numbers(tmp_path, edit):
    header = {"a": {"dtype": "U8", "shape": [2, 2], "data_offsets": [0, 4]} | edit}
    (tmp_path / "odd").write_bytes(safetensors(json.dumps(header).encode(), bytes(4)))
    with pytest.raises(ModelError, match="damaged"):
        read_tensors(tmp_path / "odd", ["U8"])


@pytest.mark.parametrize("edit", [{"packs": "manual"}, {"system": 0}, {"files": []}, {"messages": [{"role": "user"}]}])
def test_a_chat_with_a_wrong_field_is_refused(tmp_path, edit):
    save_chat(tmp_path, Chat("talk", **edit))
    with pytest.raises(StoreError, match="Repair or remove"):
        Chats(tmp_path).open("talk")


@pytest.mark.parametrize("edit", [{"roles": "ab"}, {"roles": ["a", 1]}, {"weights": [1e39] * 768}])
def test_a_router_with_a_wrong_field_is_refused(tmp_path, edit):
    (tmp_path / "router.json").write_text(json.dumps(json.loads(seed("home/router.json")) | edit))
    with pytest.raises(StoreError, match="roles train"):
        Classifier.load(tmp_path)
