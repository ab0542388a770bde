import hashlib
import json
import os

import gguf
import pytest

from byheart.engines.registry import ModelName, parse_name
from byheart.errors import ModelError
from byheart.models import (
    DEFAULT_MODEL,
    PRESETS,
    describe,
    digest,
    list_models,
    remove_model,
    resolve,
)
from byheart.models.header import BLOCKS
from tests import tiny

pytestmark = pytest.mark.usefixtures("user")


@pytest.mark.parametrize(
    ("text", "engine", "name"),
    [
        (None, "llamacpp", DEFAULT_MODEL),
        (" ", "llamacpp", DEFAULT_MODEL),
        ("transformers:", "transformers", DEFAULT_MODEL),
        ("ollama:llama3.2:1b", "ollama", "llama3.2:1b"),
        ("llama3.2:1b", "llamacpp", "llama3.2:1b"),
        ("ternary", "llamacpp", "ternary"),
        (r"C:\x.gguf", "llamacpp", r"C:\x.gguf"),
    ],
)
def test_parse_name(text, engine, name):
    assert parse_name(text) == ModelName(engine, name)


@pytest.mark.parametrize("name", ["smollm3", "nul\0", "x" * 5000])
def test_an_unknown_name_lists_the_presets(home, name):
    with pytest.raises(ModelError, match=", ".join(PRESETS)):
        resolve(name, home)


def test_a_path_is_used_in_place(tmp_path, home, monkeypatch):
    path = tiny.gguf(tmp_path / "in" / "m.gguf", arch="qwen2", weights="q8_0", template=None)
    monkeypatch.chdir(tmp_path)
    assert resolve("in/m.gguf", home) == resolve("in", home) == path
    assert not home.exists()
    facts = {"architecture": "qwen2", "window": 2048, "weights": "q8_0", "has_template": False}
    assert facts.items() <= describe(path).items()
    with pytest.raises(ModelError, match="no file or folder"):
        resolve("in/other.gguf", home)
    with pytest.raises(ModelError, match="Leave out ':q4_0'"):
        resolve("in/m.gguf:q4_0", home)


@pytest.mark.parametrize(
    ("length", "cause"),
    [(0, "empty"), (2, "not a GGUF"), (10, "cut short"), (2000, "cut short"), (-1, "cut short")],
)
def test_a_file_that_is_no_model_gets_one_line(tmp_path, home, length, cause):
    path = tiny.gguf(tmp_path / "m.gguf")
    digest(path, home)
    path.write_bytes(path.read_bytes()[:length])
    digest(path, home)
    with pytest.raises(ModelError, match=rf"\A.*m\.gguf is {cause}.*\. .*\.\Z"):
        resolve(str(path), home)


def test_block_sizes_are_ggmls():
    assert BLOCKS.items() <= gguf.GGML_QUANT_SIZES.items()


def test_a_split_model_is_its_first_shard_and_needs_them_all(tmp_path, home):
    first = tiny.gguf(tmp_path / "m-00001-of-00002.gguf")
    second = tiny.gguf(tmp_path / "m-00002-of-00002.gguf", seed=1)
    assert resolve(str(second), home) == first
    assert digest(first, home) == hashlib.sha256(first.read_bytes() + second.read_bytes()).hexdigest()
    second.unlink()
    with pytest.raises(ModelError, match=second.name):
        resolve(str(first), home)


def test_a_digest_is_computed_once_and_follows_the_content(tmp_path, home):
    path = tiny.gguf(tmp_path / "m.gguf")
    first, before = digest(path, home), path.stat()
    (note,) = home.rglob("*.json")
    note.write_text(note.read_text().replace(first, "remembered"))
    assert digest(path, home) == "remembered"
    tiny.gguf(path, seed=1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert digest(path, home) == hashlib.sha256(path.read_bytes()).hexdigest() != first


def test_a_digest_needs_no_home(tmp_path, home):
    home.touch()
    path = tiny.gguf(tmp_path / "m.gguf")
    assert digest(path, home) == hashlib.sha256(path.read_bytes()).hexdigest()


def in_ollama(user, name):
    blob = hashlib.sha256(name.encode()).hexdigest()
    manifest = user / ".ollama/models/manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{blob}"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    return tiny.gguf(user / f".ollama/models/blobs/sha256-{blob}")


def test_other_programs_files_are_listed_used_in_place_and_never_removed(home, user):
    hub = user / ".cache/huggingface/hub"
    qwen = tiny.gguf(hub / "models--Qwen--Qwen2-0.5B-Instruct-GGUF/snapshots/1/qwen2-0_5b-instruct-q4_0.gguf")
    expected = {
        ("qwen2-0.5b", "preset"): qwen,
        ("llama3.2:1b", "ollama"): in_ollama(user, "registry.ollama.ai/library/llama3.2/1b"),
        ("me/mine:latest", "ollama"): in_ollama(user, "registry.ollama.ai/me/mine/latest"),
        ("hf.co/a/b:Q8_0", "ollama"): in_ollama(user, "hf.co/a/b/Q8_0"),
        ("maker/m/m Q4.gguf", "lmstudio"): tiny.gguf(user / ".lmstudio/models/maker/m/m Q4.gguf"),
        ("a/b/q/b-Q8_0.gguf", "huggingface"): tiny.gguf(hub / "models--a--b/snapshots/1/q/b-Q8_0.gguf"),
    }
    tiny.adapter(user / ".lmstudio/models/maker/m/lora.gguf", qwen)
    (user / ".lmstudio/models/maker/m/half.gguf").write_bytes(qwen.read_bytes()[:9000])
    (user / ".ollama/models/manifests/hf.co/a/b/.DS_Store").write_bytes(b"\0\1")

    assert {(e.name, e.source): e.path for e in list_models(home) if e.path} == expected
    assert [entry.name for entry in list_models(home)][: len(PRESETS)] == list(PRESETS)
    assert resolve("me/mine", home, download=False) == expected["me/mine:latest", "ollama"]
    assert resolve("a/b:q8_0", home, download=False) == expected["a/b/q/b-Q8_0.gguf", "huggingface"]
    for (name, _), path in expected.items():
        assert resolve(name, home, download=False) == path
        with pytest.raises(ModelError, match=path.name):
            remove_model(name, home)
        assert path.exists()
    with pytest.raises(ModelError, match="nothing to remove"):
        remove_model("smollm2-135m", home)
