"""Tiny random-weight models of each architecture, saved by transformers, with the tokenizer of tests/tiny.py."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests import tiny

WINDOW, ORIGINAL_WINDOW = 2048, 256
_SLIDING = {"sliding_window": tiny.SLIDING_WINDOW}
_ALTERNATING = _SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = _ALTERNATING | {"head_dim": 32, "query_pre_attn_scalar": 24}
LONGROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": ORIGINAL_WINDOW,
    "short_factor": torch.linspace(1, 1.2, 12).tolist(),
    "long_factor": torch.linspace(1, 8, 12).tolist(),
    "partial_rotary_factor": 0.75,
}
FAMILIES = {
    "llama": {},
    "mistral": _SLIDING | {"head_dim": 40},  # which is no size of a page's
    "qwen2": _ALTERNATING | {"use_sliding_window": True},
    "qwen3": {"head_dim": 64},
    "minicpm3": {"num_key_value_heads": 4, "q_lora_rank": 48, "kv_lora_rank": 32}
    | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32, "scale_emb": 2, "dim_model_base": 64},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": ORIGINAL_WINDOW},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 2.0},
    "gemma3_text": _GEMMA,
    "granitemoehybrid": {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "num_local_experts": 0}
    | {"shared_intermediate_size": 96, "attention_multiplier": 0.1, "logits_scaling": 2.0},
    "smollm3": {"no_rope_layers": [1, 0]},
    "qwen3_5_text": {"head_dim": 64, "layer_types": ["linear_attention", "full_attention"]}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
}
RECURRENT = "qwen3_5_text"


def write(folder, family="llama", *, seed=0, **settings):
    """Control tokens get a logit of zero, so a greedy answer runs to its token limit."""
    fields = {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": len(tiny.TOKENS)}
    fields |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": WINDOW}
    fields |= {"tie_word_embeddings": False, "bos_token_id": None, "pad_token_id": None}
    fields |= {"eos_token_id": tiny.TOKENS.index("<|im_end|>"), **FAMILIES.get(family, {}), **settings}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **_copy(fields)))
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        centre = -5.0 if name.endswith("A_log") else float(parameter.ndim == 1 and parameter.eq(1).all())
        parameter.data = torch.normal(centre, 0.12, parameter.shape, generator=generator)  # a low A_log forgets slowly
    model.lm_head.weight.data[-len(tiny.CONTROLS) :] = 0
    model.save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder):
    words = {text: token for token, text in enumerate(tiny.TOKENS) if text not in tiny.CONTROLS}
    tokenizer = Tokenizer(models.BPE(words, [tuple(merge.split()) for merge in tiny.MERGES]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(tiny.CONTROLS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": tiny.CHATML}))


def load(folder, attention="eager", **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention, **options)


def write_adapter(folder, model, seed=0, **options):
    import peft

    torch.manual_seed(seed)
    options = {"target_modules": ["q_proj", "k_proj", "v_proj", "down_proj"], "init_lora_weights": False} | options
    peft.get_peft_model(load(model), peft.LoraConfig(r=4, lora_dropout=0.5, **options)).save_pretrained(folder)
    return folder


def _copy(fields):
    return json.loads(json.dumps(fields))  # a config writes into the tables that it is given
