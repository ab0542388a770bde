import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from byheart.errors import ModelError
from byheart.models import PRESETS, describe, digest, list_models, remove_model, resolve
from byheart.models.header import read_model
from tests import tiny
from tests.models import originals, stock
from tests.models.originals import GRANITE, GRANITE4, SMOLLM3

TOKENS = np.random.default_rng(0).integers(3, 300, 150).tolist()
SCALED = {"rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 40, "num_hidden_layers": 3}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "rope_theta": 5e4, "factor": 4.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}
GEMMA3 = GEMMA | {"rope_parameters": GEMMA3_ROPES, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}
PHI3 = {"pad_token_id": 0, "eos_token_id": 2}
LONG = {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
LONG |= {"long_factor": np.linspace(1, 8, 12).tolist(), "short_factor": np.linspace(1, 2, 12).tolist()}


@pytest.fixture
def folder(tmp_path):
    originals.save(tmp_path / "my modèle")
    return tmp_path / "my modèle"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"dtype": torch.bfloat16, "shard": "100KB"}),
        ("llama", {"dtype": torch.float16, "tie_word_embeddings": True, "head_dim": 64}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_parameters": LLAMA3}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}}),
        ("llama", {"rope_parameters": SCALED | {"rope_type": "yarn", "attention_factor": 1.4}}),
        ("mistral", {"sliding_window": 256}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen2", {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
        ("qwen3", {"head_dim": 64}),
        ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 8.0}),
        ("gemma3_text", GEMMA3),
        ("granite", GRANITE),
        ("granitemoehybrid", GRANITE4),
        ("smollm3", SMOLLM3),
        ("phi3", PHI3 | {"sliding_window": 256}),
        ("phi3", PHI3 | {"rope_parameters": LONG, "original_max_position_embeddings": 128}),
    ],
)
def test_logits_match_transformers(tmp_path, home, family, options):
    model = originals.save(tmp_path / "m", family, **options)
    path = resolve(f"{tmp_path / 'm'}:f32", home)
    assert stock.error(stock.logits(path, TOKENS), originals.logits(model, TOKENS)) < 0.005
    assert describe(path)["window"] == (512 if "gemma" in family else options.get("sliding_window", 512))


def test_gemma3_as_transformers_4_saved_it(tmp_path, home):
    model = originals.save(tmp_path, "gemma3_text", **GEMMA3)
    older = {"rope_theta": 5e4, "rope_local_base_freq": 300, "rope_scaling": {"rope_type": "linear", "factor": 4}}
    originals.edit(tmp_path / "config.json", rope_parameters=None, layer_types=None, sliding_window_pattern=3, **older)
    assert stock.error(stock.logits(resolve(f"{tmp_path}:f32", home), TOKENS), originals.logits(model, TOKENS)) < 0.005


def test_an_added_run_of_spaces_is_spelled_with_spaces(tmp_path, home):
    tokenizer = originals.sentencepiece("gemma")
    tokenizer.add_tokens(["▁▁▁▁"])
    originals.save(tmp_path, tokenizer=tokenizer)
    model = stock.load(resolve(str(tmp_path), home), vocab_only=True)
    assert model.detokenize([tokenizer.token_to_id("▁▁▁▁")]) == b"    "


def test_rope_settings_as_transformers_4_saved_them(tmp_path, home):
    model = originals.save(tmp_path, rope_parameters=SCALED | {"rope_type": "yarn", "rope_theta": 500.0})
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    originals.edit(tmp_path / "config.json", rope_parameters=None, rope_theta=500, rope_scaling=scaling)
    assert stock.error(stock.logits(resolve(f"{tmp_path}:f32", home), TOKENS), originals.logits(model, TOKENS)) < 0.005


@pytest.mark.parametrize(
    ("suffix", "weights", "limit"), [("", "q8_0", 0.05), (":F16", "f16", 0.005), (":bf16", "bf16", 0.03)]
)
def test_weights_types(tmp_path, home, suffix, weights, limit):
    model = originals.save(tmp_path / "m", intermediate_size=100)
    path = resolve(f"{tmp_path / 'm'}{suffix}", home)
    assert describe(path)["weights"] == weights
    assert describe(path)["parameters"] == model.num_parameters()
    assert stock.error(stock.logits(path, TOKENS), originals.logits(model, TOKENS)) < limit


@pytest.mark.parametrize(
    ("weights", "kinds", "limit"),
    [("q4_0", {2, 14}, 0.1), ("q4_k_m", {12, 14}, 0.09), ("q5_k_s", {13, 14}, 0.045), ("iq4_xs", {23, 14}, 0.09)],
)
def test_llama_cpps_quantiser_mixes_types_as_it_does_for_anyone(tmp_path, home, weights, kinds, limit):
    """A random model's logits are mostly noise at four bits, so each tensor is held to its type's rounding error."""
    originals.save(tmp_path / "m", dtype=torch.bfloat16, hidden_size=256, intermediate_size=256)
    lines = []
    path = resolve(f"{tmp_path / 'm'}:{weights}", home, progress=lines.append)
    assert describe(path)["weights"] == weights
    assert kinds <= set(read_model(path).types.values())
    rounded, exact = stock.tensors(path), stock.tensors(resolve(f"{tmp_path / 'm'}:f32", home))
    assert rounded.keys() == exact.keys()
    assert max(stock.error(rounded[name], exact[name]) for name in exact) < limit
    assert np.isfinite(stock.logits(path, TOKENS)).all()
    assert lines[-1] == f"Quantising m as {weights}: tensor 21 of 21"
    assert not list(path.parent.glob("*.tmp"))


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("granitemoehybrid", {"layer_types": ["mamba", "attention"]}, "layer type 'mamba'"),
        ("granitemoehybrid", {"num_local_experts": 4}, "num_local_experts 4"),
        ("granitemoehybrid", {"position_embedding_type": "nope"}, "position_embedding_type 'nope'"),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0]}, "no_rope_layers"),
    ],
)
def test_variants_that_llama_cpp_would_run_otherwise_are_refused(tmp_path, home, family, options, cause):
    originals.save(tmp_path, family, **(SMOLLM3 if family == "smollm3" else GRANITE4))
    originals.edit(tmp_path / "config.json", **options)
    with pytest.raises(ModelError, match=cause):
        resolve(str(tmp_path), home)


@pytest.mark.parametrize("style", ["gpt2", "smollm", "llama3", "granite", "qwen2", "metaspace", "prepend", "gemma"])
def test_tokens_match_the_original(tmp_path, home, style):
    tokenizer = (originals.sentencepiece if style in ("metaspace", "prepend", "gemma") else originals.byte_level)(style)
    originals.save(tmp_path / "m", tokenizer=tokenizer)
    texts = [*originals.TEXTS, "the pages return 1945 lamps</s>"]
    assert stock.tokenize(resolve(str(tmp_path / "m"), home), texts) == [tokenizer.encode(t).ids for t in texts]


@pytest.mark.parametrize(("preset", "suffix", "limit"), [("smollm2-135m", "", 0.01), ("granite-350m", ":f16", 1e-4)])
def test_real_presets_match_transformers(home, capfd, preset, suffix, limit):
    """Granite is so sensitive to rounding that q8_0 would hide a small mistake of the import."""
    path = resolve(preset + suffix, home)
    assert capfd.readouterr() == ("", "")
    tokenizer = transformers.AutoTokenizer.from_pretrained(PRESETS[preset])
    chat = [{"role": "user", "content": "Why is the sky blue? Light scatters off the air."}]
    texts = [
        tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True),
        *originals.TEXTS,
    ]
    assert stock.tokenize(path, texts) == [tokenizer.encode(text) for text in texts]
    assert read_model(path).fields["tokenizer.chat_template"] == tokenizer.chat_template

    tokens = tokenizer.encode(texts[0])
    model = transformers.AutoModelForCausalLM.from_pretrained(PRESETS[preset], dtype=torch.float32)
    exact = torch.tensor(originals.logits(model, tokens)).log_softmax(-1)
    ours = torch.tensor(stock.logits(path, tokens)).log_softmax(-1)
    assert (exact.exp() * (exact - ours)).sum(-1).mean() < limit
    assert resolve(PRESETS[preset] + suffix, home, download=False) == path


def test_templates_and_end_tokens_are_carried_over(folder, home):
    originals.edit(folder / "generation_config.json", eos_token_id=[7, 2])
    fields = read_model(resolve(str(folder), home)).fields
    assert fields["tokenizer.chat_template"] == tiny.CHATML
    assert (fields["tokenizer.ggml.eos_token_id"], fields["tokenizer.ggml.eot_token_id"]) == (2, 7)

    (folder / "chat_template.jinja").unlink()
    assert not describe(resolve(str(folder), home))["has_template"]

    named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    originals.edit(folder / "tokenizer_config.json", chat_template=named)
    fields = read_model(resolve(str(folder), home)).fields
    assert (fields["tokenizer.chat_template"], fields["tokenizer.chat_template.tool_use"]) == ("D", "T")


def test_import_happens_once_and_again_when_the_folder_changes(folder, home):
    with pytest.raises(ModelError, match="not downloaded or imported"):
        resolve(str(folder), home, download=False)
    assert not home.exists()
    lines = []
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(lambda _: resolve(str(folder), home, progress=lines.append), range(3)))
    assert sum("tensor 1 of" in line for line in lines) == 1
    first = digest(path, home)
    originals.save(folder, seed=1)
    assert digest(resolve(str(folder), home), home) != first


def test_an_interrupted_or_damaged_import_is_made_again(folder, home):
    def interrupt(line):
        if "tensor 5 " in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resolve(str(folder), home, progress=interrupt)
    assert not list(home.rglob("*.gguf"))
    (home / "models" / "killed.tmp").touch()
    path = resolve(str(folder), home)
    assert not list(home.rglob("*.tmp"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert resolve(str(folder), home).read_bytes() == whole


def test_a_newer_record_is_not_overwritten(folder, home):
    originals.edit(resolve(str(folder), home).with_suffix(".json"), version=2)
    with pytest.raises(ModelError, match="newer byheart"):
        resolve(str(folder), home)


def test_an_import_outlives_its_folder_until_removed(folder, home, user):
    name = f"{folder}:q4_0"
    path = resolve(name, home)
    shutil.rmtree(folder)
    assert [(e.name, e.path) for e in list_models(home) if e.source == "imported"] == [(name, path)]
    assert resolve(name, home, download=False) == path
    remove_model(name, home)
    assert not path.exists()
    assert {entry.source for entry in list_models(home)} == {"preset"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "qwen3_5"}, "model_type 'qwen3_5'.*GGUF.*`transformers:`"),
        ({"model_type": "gemma2", "query_pre_attn_scalar": 7}, "query_pre_attn_scalar 7"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "'awq'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast 8"),
        ({"num_hidden_layers": 3}, "lacks the weights of blk.2"),
        ({"intermediate_size": 64}, "does not fit"),
        ({"num_attention_heads": "many"}, "damaged"),
    ],
)
def test_unsupported_configs_are_refused_by_name(folder, home, changes, cause):
    originals.edit(folder / "config.json", **changes)
    with pytest.raises(ModelError, match=cause):
        resolve(str(folder), home)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_cut_short_is_named(folder, home, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-20])
    with pytest.raises(ModelError, match=f"{file} is cut short"):
        resolve(str(folder), home)


def test_unknown_pre_tokenizer_and_weights_type_are_refused(tmp_path, home):
    originals.save(tmp_path, tokenizer=originals.byte_level("punctuation"))
    with pytest.raises(ModelError, match="pre-tokenizer 'Punctuation"):
        resolve(str(tmp_path), home)
    with pytest.raises(ModelError, match=r"'q3_k'.*q8_0, .*q4_k_m"):
        resolve(f"{tmp_path}:q3_k", home)
