import json
import random
import zipfile

import numpy as np
import pytest

import byheart
from byheart.errors import InputError
from tests.memories.samples import QUESTION, flip, stored


def without(part):
    return lambda tensors: [tensors.pop(key) for key in list(tensors) if part in key]


def test_a_memory_moves_to_another_home(tmp_path, model, ferry):
    model.memories.export("ferry", tmp_path / "ferry.memory")
    with byheart.load(home=tmp_path / "elsewhere") as there:
        copy = there.memories.import_(tmp_path / "ferry.memory")
        assert (copy.name, copy.tokens, copy.files, copy.checksums) == ("ferry", 70, ["notes.md"], ferry.checksums)
        assert len({each.ask(QUESTION, memory="ferry", max_tokens=8).text for each in (model, there)}) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": ["0" * 64]}, "'ferry' was learned on other weights"),
        ({"edit": without("layers.1.")}, "ferry does not fit the model: it is for 1 layers"),
        ({"edit": without("layers.1.mlp")}, "'ferry' lacks part of layer 1"),
        ({"edit": without("layers.0.mlp.down_proj.lora_B")}, "ferry does not fit"),
        ({"edit": lambda tensors: next(iter(tensors.values())).fill(np.nan)}, "damaged"),
        ({"extra": {"adapter_model.safetensors": b"\x80\x04."}}, "damaged"),
        ({"extra": {"adapter_config.json": b"[]"}}, "lacks"),
        ({"compression": zipfile.ZIP_DEFLATED}, "damaged, or is no memory"),
        ({"version": 2}, "newer byheart"),
        ({"format": "byheart-pack"}, "is no memory"),
        ({"tokens": -1}, "damaged"),
        ({"name": "\x1b[2J"}, "damaged"),
        ({"checksums": {}}, "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_the_memory_stays(home, model, exported, ferry, options, cause):
    before = stored(home)
    with pytest.raises(InputError, match=cause):
        model.memories.import_(exported(1, **options), replace=True)
    assert stored(home) == before


def test_random_damage_is_refused_or_harmless(model, exported, ferry):
    path, rng = exported(), random.Random(0)
    data, refused = path.read_bytes(), 0
    for at in [*rng.sample(range(600), 25), *rng.sample(range(-300, 0), 25), len(data) // 2]:
        for damage in (lambda at=at: flip(path, at), lambda at=at: path.write_bytes(data[:at])):
            path.write_bytes(data)
            damage()
            try:
                model.memories.import_(path, replace=True)
            except InputError:
                refused += 1
    assert refused > 75 and model.memories.show("ferry").checksums == ferry.checksums


def test_only_known_members_and_settings_are_taken(home, tmp_path, model, exported):
    config = {"r": 4, "lora_alpha": 4, "target_modules": ["v_proj", "down_proj"]}
    given = json.dumps(config | {"base_model_name_or_path": "/x", "auto_mapping": {}}).encode()
    extra = {"../../escaped": b"x", "adapter.gguf": b"not ours", "adapter_config.json": given}
    memory = model.memories.import_(exported(extra=extra, name="../name"))
    files = {path.name: data for path, data in stored(home).items()}
    assert memory.name == "../name" and not list(tmp_path.rglob("escaped"))
    assert files["adapter.gguf"].startswith(b"GGUF") and json.loads(files["adapter_config.json"]) == config


def test_the_model_is_found_or_asked_for(home, exported, tiny_path, other_path, monkeypatch):
    path = exported(model="/elsewhere/tiny.gguf")
    monkeypatch.setenv("BYHEART_MODEL", str(other_path))
    with byheart.load() as model, pytest.raises(InputError, match=r"/elsewhere/tiny\.gguf\. Name that model with -m"):
        model.memories.import_(path)
    assert not stored(home)
    monkeypatch.setenv("BYHEART_MODEL", str(tiny_path))
    with byheart.load() as model:
        assert model.memories.import_(path).model == str(tiny_path)
        with pytest.raises(InputError, match="named 'ferry' already"):
            model.memories.import_(path)
