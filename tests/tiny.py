"""Tiny random-weight GGUF models and adapters, whose output depends strongly on their context.

`llama` (which most Mistrals are too), `mistral3`, `qwen2` and `qwen3` are plain transformers. `phi3` and `minicpm`
switch their LongRoPE factors above a quarter of their window. Every other layer of `gemma2` and `gemma3` has a
sliding window of 96 tokens, and `gemma2` soft-caps its scores. Every other layer of `qwen35` and `lfm2` is
recurrent, and every layer of `mamba`.
"""

from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter, LlamaFileType, TokenType, quants

ARCHITECTURES = (
    "llama",
    "mistral3",
    "qwen2",
    "qwen3",
    "minicpm",
    "phi3",
    "gemma2",
    "gemma3",
    "qwen35",
    "lfm2",
    "mamba",
)
SLIDING_WINDOW = 96
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)

# Byte-level BPE spells a byte that does not print as a letter from U+0100 on: Ġ is a space, Ċ a newline.
_HIDDEN = [*range(33), *range(127, 161), 173]
_BYTES = [chr(256 + _HIDDEN.index(byte)) if byte in _HIDDEN else chr(byte) for byte in range(256)]
MERGES = ["Ċ Ċ", "Ġ t", "h e", "Ġt he", "i n", "e r", "Ġ a", "o n", "r e", "in g", "Ġ Ġ", ". Ċ", ".Ċ Ċ"]
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*_BYTES, *(merge.replace(" ", "") for merge in MERGES), *CONTROLS]
"""A byte's token is its value; the merges and the control tokens follow."""


def gguf(
    path,
    *,
    arch="llama",
    seed=0,
    layers=2,
    heads=4,
    kv_heads=2,
    head_size=32,
    window=2048,
    template=CHATML,
    weights="f32",
    experts=(0, 0),
    metadata=None,
) -> Path:
    """Write a model. `metadata` overrides GGUF keys by their full names, and None leaves a key out.

    `experts` gives a `llama` so many in each layer, and the number that a token chooses.
    Control tokens get a logit of zero, so a greedy answer runs to its token limit.
    """
    assert arch in ARCHITECTURES, arch
    settings = _settings(arch, layers, heads, kv_heads, head_size, window)
    if experts[0]:
        settings |= {"expert_count": experts[0], "expert_used_count": experts[1]}
        settings["feed_forward_length"] = heads * head_size // 2
    fields = {
        "general.file_type": int(LlamaFileType.ALL_F32 if weights == "f32" else LlamaFileType.MOSTLY_Q8_0),
        **{f"{arch}.{key}": value for key, value in settings.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.token_type": [TokenType.CONTROL if t in CONTROLS else TokenType.NORMAL for t in TOKENS],
        "tokenizer.ggml.merges": MERGES,
        "tokenizer.ggml.bos_token_id": TOKENS.index("<|endoftext|>"),
        "tokenizer.ggml.eos_token_id": TOKENS.index("<|im_end|>"),
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": template,
        **(metadata or {}),
    }
    tensors = _tensors(np.random.default_rng(seed), arch, layers, heads, kv_heads, head_size, experts[0])
    return _write(path, arch, fields, tensors, {"f32": "F32", "q8_0": "Q8_0"}[weights])


def adapter(path, model, seed=0, *, rank=4) -> Path:
    """Write a LoRA for `model` that changes its keys, its values and its output."""
    rng = np.random.default_rng(seed)
    reader = GGUFReader(model)
    tensors = {}
    for tensor in reader.tensors:
        if tensor.name.endswith(
            ("attn_q.weight", "attn_k.weight", "attn_v.weight", "ffn_down.weight", "ssm_in.weight")
        ):
            columns, rows = map(int, tensor.shape)
            tensors[f"{tensor.name}.lora_a"] = rng.normal(0, columns**-0.5, (rank, columns))
            tensors[f"{tensor.name}.lora_b"] = rng.normal(0, 0.7 * rank**-0.5, (rows, rank))
    fields = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(rank)}
    return _write(path, reader.fields["general.architecture"].contents(), fields, tensors, "F32")


def _settings(arch, layers, heads, kv_heads, head_size, window):
    settings = {
        "context_length": window,
        "block_count": layers,
        "embedding_length": heads * head_size,
        "feed_forward_length": 2 * heads * head_size,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": head_size,
        "rope.freq_base": 10000.0,
    }
    sliding = {"attention.sliding_window": SLIDING_WINDOW, "attention.sliding_window_pattern": 2}
    long_rope = {"rope.scaling.original_context_length": window // 4, "rope.scaling.attn_factor": 1.1}
    recurrent = {"ssm.conv_kernel": 4, "ssm.state_size": head_size, "ssm.time_step_rank": heads}
    return settings | {
        "gemma2": sliding | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 30.0},
        "gemma3": sliding,
        "mistral3": {"attention.temperature_scale": 0.1},  # so llama.cpp multiplies the queries after RoPE
        "qwen35": {
            **recurrent,
            "ssm.inner_size": heads * head_size,
            "ssm.group_count": kv_heads,
            "full_attention_interval": 2,
            "rope.dimension_count": head_size // 2,
            "rope.dimension_sections": [3, 3, 2, 0],
        },
        "mamba": recurrent | {"ssm.inner_size": 2 * heads * head_size, "ssm.state_size": 16},
        "minicpm": long_rope | {"rope.scaling.type": "longrope", "embedding_scale": 1.5, "logit_scale": 1.2},
        "lfm2": {
            "shortconv.l_cache": 3,
            "attention.head_count_kv": [i % 2 * kv_heads for i in range(layers)],
        },
        "phi3": long_rope,
    }.get(arch, {})


def _tensors(rng, arch, layers, heads, kv_heads, head_size, experts):
    width, kv_width = heads * head_size, kv_heads * head_size
    sharp = 1.5  # on both queries and keys, so that attention scores spread by about 2

    def matrix(rows, columns=width, gain=1.0):
        return rng.standard_normal((rows, columns), np.float32) * (gain / columns**0.5)

    def norm(size=width, gain=1.0):
        return rng.normal(gain, 0.1, size)

    output = matrix(len(TOKENS), gain=3)
    output[-len(CONTROLS) :] = 0
    tensors = {
        # Gemma multiplies embeddings by the root of their width.
        "token_embd.weight": matrix(len(TOKENS), gain=0.5 if arch.startswith("gemma") else 0.5 * width**0.5),
        "token_embd_norm.weight" if arch == "lfm2" else "output_norm.weight": norm(),
        "output.weight": output,
    }
    if arch == "gemma2":  # its output layer is its embedding
        tensors = {"token_embd.weight": output / 15, "output_norm.weight": 15 * norm()}
    if arch in ("phi3", "minicpm"):
        tensors["rope_factors_long.weight"] = np.linspace(1, 8, head_size // 2)
        tensors["rope_factors_short.weight"] = np.linspace(1, 1.2, head_size // 2)
    for index in range(layers):
        layer = {"attn_norm": norm(), "ffn_norm": norm(), "ffn_down": matrix(width, 2 * width)}
        if arch == "phi3":
            layer["ffn_up"] = matrix(4 * width)
        else:
            layer |= {"ffn_gate": matrix(2 * width), "ffn_up": matrix(2 * width)}
        if experts:
            layer = {"attn_norm": norm(), "ffn_norm": norm(), "ffn_gate_inp": matrix(experts, gain=2)}
            for name in ("ffn_gate_exps", "ffn_up_exps"):
                layer[name] = matrix(experts * width // 2).reshape(experts, width // 2, width)
            layer["ffn_down_exps"] = matrix(experts * width, width // 2, 2).reshape(experts, width, width // 2)
        if arch == "qwen35":
            layer["post_attention_norm"] = layer.pop("ffn_norm")
        if arch == "mamba":
            layer = {"attn_norm": norm(), "ssm_in": matrix(4 * width), "ssm_conv1d": matrix(2 * width, 4)}
            layer |= {"ssm_x": matrix(heads + 32, 2 * width, 2), "ssm_dt": matrix(2 * width, heads)}
            layer["ssm_out"] = matrix(width, 2 * width, 4)
            slow = {"ssm_a": np.full((2 * width, 16), -0.05), "ssm_dt.bias": norm(2 * width, -2)}
            plain = {"ssm_d": norm(2 * width), "ssm_conv1d.bias": norm(2 * width, 0)}
            tensors |= {f"blk.{index}.{name}": value for name, value in (slow | plain).items()}
        elif arch == "qwen35" and index % 2 == 0:
            layer |= {"attn_qkv": matrix(width + 2 * kv_width), "attn_gate": matrix(width)}
            layer |= {"ssm_conv1d": matrix(width + 2 * kv_width, 4), "ssm_norm": norm(head_size)}
            layer |= {"ssm_alpha": matrix(heads), "ssm_beta": matrix(heads), "ssm_out": matrix(width, gain=2)}
            # It forgets slowly, so that a wrong state still shows a page later.
            tensors |= {f"blk.{index}.ssm_a": np.full(heads, -0.005), f"blk.{index}.ssm_dt.bias": norm(heads, 0)}
        elif arch == "lfm2" and index % 2 == 0:
            layer["shortconv.conv"] = matrix(width, 3)
            layer |= {"shortconv.in_proj": matrix(3 * width), "shortconv.out_proj": matrix(width)}
        else:
            queries = 2 * width if arch == "qwen35" else width  # with a gate for each
            layer |= {"attn_q": matrix(queries, gain=sharp), "attn_k": matrix(kv_width, gain=sharp)}
            layer |= {"attn_v": matrix(kv_width), "attn_output": matrix(width, gain=2)}
            if arch in ("qwen3", "gemma3", "qwen35", "lfm2"):
                layer |= {"attn_q_norm": norm(head_size, sharp), "attn_k_norm": norm(head_size, sharp)}
        if arch.startswith("gemma"):
            layer |= {"post_attention_norm": norm(), "post_ffw_norm": norm()}
        tensors |= {f"blk.{index}.{name}.weight": value for name, value in layer.items()}
        if arch == "qwen2":
            for name in ("attn_q", "attn_k", "attn_v"):
                tensors[f"blk.{index}.{name}.bias"] = rng.normal(0, 0.3, len(layer[name]))
    return tensors


def _write(path, arch, fields, tensors, weights):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = GGUFWriter(path, arch)
    for key, value in fields.items():
        if value is not None:
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        kind = GGMLQuantizationType[weights if tensor.ndim == 2 and tensor.shape[1] % 32 == 0 else "F32"]
        writer.add_tensor(name, quants.quantize(tensor.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
