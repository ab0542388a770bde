import peft
import pytest
import torch

from byheart.errors import ModelError
from byheart.models import digest, resolve, resolve_adapter
from tests import tiny
from tests.models import originals, stock

TOKENS = list(range(3, 200, 3))
PATTERNS = {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {"layers.1.self_attn.q_proj": 20, "up_proj": 3}}


def train(base, folder, seed=0, **options):
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | options)
    model = peft.get_peft_model(base, config).eval()
    torch.manual_seed(seed)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.15)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", PATTERNS | {"use_rslora": True}),
        ("llama", {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1]}),
        ("qwen2", PATTERNS),
        ("qwen2", {"target_modules": ["k_proj", "lm_head"]}),
        ("qwen3", {}),
        ("gemma2", {}),
        ("gemma3_text", {}),
        ("granitemoehybrid", {}),
        ("smollm3", {}),
    ],
)
def test_logits_match_peft(tmp_path, home, family, options):
    sizes = {"head_dim": 32, "query_pre_attn_scalar": 32} if "gemma" in family else {}
    sizes |= {"granitemoehybrid": originals.GRANITE4, "smollm3": originals.SMOLLM3}.get(family, {})
    expected = originals.logits(
        train(originals.save(tmp_path / "m", family, **sizes), tmp_path / "a", **options), TOKENS
    )
    model = resolve(f"{tmp_path / 'm'}:f32", home)
    adapter = resolve_adapter(str(tmp_path / "a"), model, home)
    assert stock.error(stock.logits(model, TOKENS, adapter=adapter), expected) < 0.005
    assert stock.error(stock.logits(model, TOKENS), expected) > 0.1


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path, home):
    train(originals.save(tmp_path / "m"), tmp_path / "a")
    name, model = str(tmp_path / "a"), resolve(str(tmp_path / "m"), home)
    path = resolve_adapter(name, model, home)
    first = digest(path, home)
    assert resolve_adapter(name, model, home, download=False) == path
    originals.edit(tmp_path / "a" / "adapter_config.json", lora_alpha=16)
    with pytest.raises(ModelError, match="not downloaded or converted"):
        resolve_adapter(name, model, home, download=False)
    assert digest(resolve_adapter(name, model, home), home) != first


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"target_modules": ["embed_tokens"]}, "lora_embedding_A"),
    ],
)
def test_more_than_a_plain_lora_is_refused_by_name(tmp_path, home, options, cause):
    train(originals.save(tmp_path / "m"), tmp_path / "a", **options)
    with pytest.raises(ModelError, match=cause):
        resolve_adapter(str(tmp_path / "a"), resolve(str(tmp_path / "m"), home), home)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"family": "qwen2"}, "it is for llama, and the model is qwen2"),
        ({"num_hidden_layers": 3}, "it is for 2 layers, and the model has 3"),
        ({"num_key_value_heads": 4}, r"blk.0.attn_k.weight is \(64, 128\)"),
    ],
)
def test_a_peft_folder_for_another_model_is_refused(tmp_path, home, other, cause):
    train(originals.save(tmp_path / "m", name_or_path=str(tmp_path / "m")), tmp_path / "sql")
    originals.save(tmp_path / "other", **other)
    with pytest.raises(ModelError, match=f"sql does not fit.*{cause}"):
        resolve_adapter(str(tmp_path / "sql"), resolve(str(tmp_path / "other"), home), home)


@pytest.mark.parametrize(
    ("other", "cause"), [({"arch": "qwen2"}, "qwen2"), ({"layers": 1}, "no blk.1"), ({"heads": 2}, "attn_k")]
)
def test_a_gguf_adapter_is_used_in_place_where_it_fits(tmp_path, home, other, cause):
    model = tiny.gguf(tmp_path / "m.gguf")
    adapter = tiny.adapter(tmp_path / "sql.gguf", model)
    assert resolve_adapter(str(adapter), model, home) == adapter
    with pytest.raises(ModelError, match=f"sql.gguf does not fit.*{cause}"):
        resolve_adapter(str(adapter), tiny.gguf(tmp_path / "other.gguf", **other), home)


def test_models_and_adapters_are_not_mistaken_for_each_other(tmp_path, home):
    model = tiny.gguf(tmp_path / "m.gguf")
    with pytest.raises(ModelError, match="not a LoRA adapter"):
        resolve_adapter(str(model), model, home)
    with pytest.raises(ModelError, match="an adapter, not a model"):
        resolve(str(tiny.adapter(tmp_path / "a.gguf", model)), home)
    with pytest.raises(ModelError, match="no adapter"):
        resolve_adapter(str(tmp_path / "missing"), model, home)
