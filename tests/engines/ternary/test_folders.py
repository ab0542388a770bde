"""Finding, reading and refusing checkpoints and memory files."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

from byheart.engines.base import Step
from byheart.engines.registry import ModelName, find_backend, parse_name
from byheart.engines.ternary.states import read_states, write_states
from byheart.errors import InputError, ModelError
from byheart.pages import EXACT
from byheart.settings import load_settings
from tests.engines.ternary import checkpoints, reference

TOKENS = [5, 200, 17, 5, 99]
ORDINARY = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}


def parts(arch, bases=0, **sizes):
    config = checkpoints.config_of(arch, **sizes)
    return config, checkpoints.tensors_of(config, bases)


def logits(engine):
    context = engine.new_context(EXACT) if hasattr(engine, "shape") else None
    return engine.run([Step(context, TOKENS, True)])[0]


def changed(entries, changes):
    return {key: value for key, value in (entries | changes).items() if value is not None}


@pytest.mark.parametrize("arch", ["ttt", "llama"])
@pytest.mark.parametrize("bases", [0, 2])
def test_every_spelling_gives_the_same_model(tmp_path, load, arch, bases):
    config, tensors = parts(arch, bases)
    first = logits(load(checkpoints.write(tmp_path / "first", config, tensors)))
    tensors = {name: tensor.astype(np.float32) for name, tensor in checkpoints.respelled(tensors).items()}
    other = checkpoints.write(tmp_path / "other", checkpoints.respelled(config), tensors, file="weight.safetensors")
    assert np.array_equal(logits(load(other)), first)
    config = changed(config, {"num_layers": None, "n_layers": 2, "hidden_size": 96}) | {"rope_theta": None}
    (other / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    assert np.array_equal(logits(load(other)), first)


@pytest.mark.parametrize("given", [{}, {"arch": "llama", "n_heads": 2}])
def test_defaults(tmp_path, load, given):
    config = {"vocab_size": 261, "hidden_dim": 32, "num_layers": 1} | given
    tensors = checkpoints.tensors_of(config)
    engine = load(checkpoints.write(tmp_path, config, tensors))
    np.testing.assert_allclose(logits(engine), reference.forward(config, tensors, TOKENS)[0][-1], atol=1e-2)
    assert engine.window == 2048 if given else engine.longest_answer == 2048 < engine.window


def test_half_precision_and_unused_tensors(tmp_path, load):
    config, tensors = parts("ttt")
    stored = {name: tensor.astype(np.float16) for name, tensor in tensors.items()} | {"step": np.zeros(1)}
    exact = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
    for name in ("lm_head.weight", "layers.0.ttt.up.weight"):  # bfloat16
        stored[name] = (tensors[name].view(np.uint32) >> 16).astype(np.uint16)
        exact[name] = (stored[name].astype(np.uint32) << 16).view(np.float32)
    engine = load(checkpoints.write(tmp_path, config, stored))
    np.testing.assert_allclose(logits(engine), reference.forward(config, exact, TOKENS)[0][-1], atol=2e-3)
    assert engine.notes == ["1 of the checkpoint's tensors are not used, such as step."]


def test_any_path_in_the_folder_means_it(tmp_path, monkeypatch):
    folder = checkpoints.folder(tmp_path / "model", "ttt")
    monkeypatch.chdir(folder)
    for name in (folder, folder / "tokenizer.json", f"ternary:{folder}/config.json", ".", "model.safetensors"):
        assert parse_name(str(name)) == ModelName("ternary", str(folder))
    for name in (f"transformers:{folder}", f"llamacpp:{folder}", "other.gguf", "smollm2-135m", "absent", ""):
        (folder / "other.gguf").touch()
        assert parse_name(name).engine != "ternary"


def test_an_ordinary_model_is_never_ternarised(tmp_path, load):
    config, tensors = map(checkpoints.respelled, parts("llama"))
    for own in ({}, ORDINARY, {"model_type": "distilbert", "hidden_dim": 96}):
        checkpoints.write(tmp_path, changed(config, {"arch": None} | own), tensors)
        assert parse_name(str(tmp_path)).engine == "llamacpp"
        with pytest.raises(ModelError, match="An ordinary model needs another engine"):
            load(f"ternary:{tmp_path}")
    quantised = {"mlp.weight_packed": np.zeros((2, 2), np.uint8), "mlp.weight_scale": np.ones(2)}
    assert parse_name(str(checkpoints.write(tmp_path, ORDINARY, quantised))).engine == "llamacpp"
    assert parse_name(str(checkpoints.write(tmp_path, config | ORDINARY, tensors))).engine == "ternary"
    for arch, bases in (("ttt", 0), ("llama", 1)):  # the tensors alone tell
        assert parse_name(str(checkpoints.write(tmp_path, ORDINARY, parts(arch, bases)[1]))).engine == "ternary"


@pytest.mark.parametrize(
    ("arch", "changes", "named"),
    [
        ("ttt", {"arch": "mamba"}, "arch = 'mamba'"),
        ("ttt", {"arch": "llama", "n_heads": 4}, "layers.0.ttt.down.weight, but its arch is llama"),
        ("ttt", {"vocab_size": None}, "lacks vocab_size"),
        ("ttt", {"vocab_size": 300}, "embed.weight as [261, 96], where [300, 96]"),
        ("ttt", {"hidden_dim": "96"}, "hidden_dim = '96'"),
        ("ttt", {"hidden_dim": 10**12}, "hidden_dim = 1000000000000"),
        ("ttt", {"hidden_size": 64}, "hidden_dim = 96 and hidden_size = 64"),
        ("ttt", {"num_layers": None, "n_layers": 0}, "n_layers = 0"),
        ("ttt", {"num_layers": 1}, "num_layers is 1"),
        ("ttt", {"num_layers": 10**6}, "lacks layers.2.ttt.down.weight"),
        ("ttt", {"intermediate_dim": None}, "gate_proj.weight as [136, 96], where [384, 96]"),
        ("ttt", {"inner_lr": float("nan")}, "inner_lr = nan"),
        ("llama", {"n_heads": None}, "lacks n_heads or num_attention_heads"),
        ("llama", {"n_heads": 32}, "n_heads = 32"),
        ("llama", {"n_kv_heads": 3}, "n_kv_heads = 3"),
        ("llama", {"n_kv_heads": 4}, "k_proj.weight as [48, 96]"),
        ("llama", {"rope_theta": 0}, "rope_theta = 0"),
    ],
)
def test_a_wrong_config_is_refused_by_name(tmp_path, load, arch, changes, named):
    config, tensors = parts(arch)
    with pytest.raises(ModelError, match=re.escape(named)):
        load(checkpoints.write(tmp_path, changed(config, changes), tensors))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("lm_head.weight", None),
        ("lm_head.weight", np.full((261, 96), np.inf, np.float32)),
        ("embed.weight", np.full((261, 96), np.nan, np.float32)),
        ("norm_f.weight", np.ones(96, np.uint8)),
        ("model.norm.weight", np.ones(96, np.float32)),
        ("layers.1.norm2.weight", np.ones((), np.float32)),
        ("layers.1.ttt.down.weight", np.full((24, 96), np.nan, np.float32)),
        ("layers.1.ttt.down.scales", None),
        ("layers.1.ttt.down.scales", np.ones(9, np.float32)),
        ("layers.1.ttt.down.scales", np.float32([1, np.nan])),
        ("layers.1.ttt.down.weight_packed", None),
        ("layers.1.ttt.down.weight_packed", np.zeros((24, 24, 3), np.uint8)),
        ("layers.1.ttt.down.weight_packed", np.zeros((24, 24, 2), np.float16)),
        *(("layers.1.ttt.down.weight_packed", np.full((24, 24, 2), x, np.float32)) for x in (0.5, 256, -1, np.nan)),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(tmp_path, load, name, tensor):
    config, tensors = parts("ttt", 2)
    with pytest.raises(ModelError, match=re.escape(name)):
        load(checkpoints.write(tmp_path, config, changed(tensors, {name: tensor})))


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_refused_by_name(tmp_path, load, file):
    path = checkpoints.folder(tmp_path, "ttt") / file
    for content in (path.read_bytes()[:-9], b"", None):
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(ModelError, match=file):
            load(tmp_path)


@pytest.mark.parametrize("bases", [0, 3])
def test_weights_stay_packed(tmp_path, load, bases):
    engine = load(checkpoints.folder(tmp_path, "ttt", bases=bases, hidden_dim=256, intermediate_dim=688, num_layers=1))
    (block,), weights = engine.network.blocks, 256 * (2 * 64 + 3 * 688)
    size = sum(matrix.bytes for matrix in (block.mixer_in, block.mixer_out, block.gate_up, block.down))
    assert 2 <= 8 * size / weights / max(bases, 1) <= 2.1
    described = find_backend(load_settings(model=f"ternary:{tmp_path}")).describe()
    assert described["parameters"] == weights + 256 * (2 * 261 + 3)
    assert described["bytes"] == pytest.approx(size + 4 * 256 * 261, 0.02)


def test_memory_files_are_plain_safetensors(tmp_path, random):
    states, path = random.standard_normal((11, 6, 6), np.float32), tmp_path / "memory"
    layers = {f"layer_{layer}": state for layer, state in enumerate(states)}
    write_states(path, states)
    np.testing.assert_equal(safetensors.numpy.load_file(path), layers)
    safetensors.numpy.save_file(layers, path)
    assert np.array_equal(read_states(path, (11, 6)), states)
    for changes, named in (
        ({"layer_10": None}, "lacks layer_10"),
        ({"layer_11": states[0]}, "has 'layer_11'"),
        ({"layer_0": np.zeros((24, 24), np.float32)}, "has layer_0 as [24, 24], and the model needs [6, 6]"),
        ({"layer_3": states[3] * np.inf}, "has numbers in layer_3 that are not finite"),
        ({"layer_3": np.zeros((6, 6), np.int32)}, "is damaged"),
    ):
        safetensors.numpy.save_file(changed(layers, changes), path)
        with pytest.raises(InputError, match=re.escape(f"The memory ferry {named}")):
            read_states(path, (11, 6), "ferry")
    write_states(path, states)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=re.escape(f"{path} is damaged")):
        read_states(path, (11, 6))
