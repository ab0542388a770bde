import shutil

import pytest
import torch
import transformers

import byheart
from byheart import InputError, ModelError
from byheart.engines.transformers import loading
from byheart.models.folders import resolve_folder
from tests.engines.transformers import folders
from tests.models import originals

OWN_CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path({mark!r}).touch()

class Config(LlamaConfig):
    model_type = "own"

class Model(LlamaForCausalLM):
    config_class = Config
"""


@pytest.fixture
def folder(folder_of, tmp_path):
    return shutil.copytree(folder_of("llama"), tmp_path / "model")


def test_a_models_own_code_runs_only_when_asked_for(start, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "modeling_own.py").write_text(OWN_CODE.format(mark=str(mark := tmp_path / "ran")))
    classes = {"AutoConfig": "modeling_own.Config", "AutoModelForCausalLM": "modeling_own.Model"}
    originals.edit(folder / "config.json", auto_map=classes)
    start(folder)  # transformers has this type of model itself
    originals.edit(folder / "config.json", model_type="own")
    with pytest.raises(ModelError, match="BYHEART_REMOTE_CODE"):
        start(folder)
    assert not mark.exists()
    assert start(folder, remote_code=True).ask("Hello").completion_tokens == 4 and mark.exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "and safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "Cannot load"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "damaged"),
        (lambda folder: originals.edit(folder / "config.json", model_type="unheard"), "Upgrade transformers"),
        (lambda folder: originals.edit(folder / "config.json", num_hidden_layers=3), "no weights for model.layers.2"),
        (lambda folder: originals.edit(folder / "config.json", intermediate_size=64), "other shapes"),
    ],
)
def test_a_bad_folder_gets_one_line(start, folder, spoil, message, capfd):
    spoil(folder)
    capfd.readouterr()
    with pytest.raises(ModelError, match=message) as raised:
        start(folder)
    assert "\n" not in str(raised.value) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("bloom", {}, "does not use the attention interface"),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1}, "sinks"),
        ("llama", {"is_causal": False}, "not plainly causal"),
    ],
)
def test_attention_that_pages_cannot_serve_is_refused(start, tmp_path, family, settings, message):
    with pytest.raises(ModelError, match=message):
        start(folders.write(tmp_path / family, family, **settings))


def test_the_check_at_load_catches_wrong_attention(start, folder, monkeypatch):
    from byheart.engines.transformers.paging import PagedAttention

    attend = PagedAttention.attend
    monkeypatch.setattr(
        PagedAttention, "attend", lambda self, q, k, v, scale, *more: attend(self, q, k, v, 1.2 * scale, *more)
    )
    with pytest.raises(ModelError, match="differ from transformers' own"):
        start(folder)


def test_pages_follow_the_content_and_the_type_of_the_weights(start, folder, folder_of):
    identity = start(folder_of("llama")).runner.engine.identity
    assert start(folder).runner.engine.identity == identity
    assert start(folder, dtype="bfloat16").runner.engine.identity != identity
    assert start(folders.write(folder, seed=1)).runner.engine.identity != identity


@pytest.mark.parametrize(
    ("features", "saved", "chosen"),
    [
        ({"avx512_bf16": True}, "bfloat16", "bfloat16"),
        ({}, "bfloat16", "float32"),
        ({"bf16": True}, "float16", "float32"),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_is_fast_and_loses_nothing(monkeypatch, features, saved, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    config = transformers.LlamaConfig(dtype=saved)
    assert loading.choose_dtype(config, torch.device("cpu"), None) == getattr(torch, chosen)


def test_an_absent_device_model_or_extra_is_named(start, folder, home, monkeypatch):
    with pytest.raises(InputError, match="finds no cuda:99"):
        start(folder, device="cuda:99")
    with pytest.raises(ModelError, match="no model 'unheard'"):
        resolve_folder("unheard")
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "empty"))
    with pytest.raises(ModelError, match=r"Qwen/Qwen2-0.5B-Instruct is not downloaded"):
        resolve_folder("qwen2-0.5b", download=False)
    monkeypatch.setattr("byheart.engines.transformers.find_spec", lambda name: None)
    with byheart.load(f"transformers:{folder}") as model, pytest.raises(ModelError, match=r"byheart\[transformers\]"):
        model.ask("Hello")
