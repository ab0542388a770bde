"""Tiny ternary checkpoints with random weights, in Bit-TTT's format."""

import json

import numpy as np
from safetensors import TensorSpec, serialize
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
OTHER_SPELLINGS = {
    "hidden_dim": "hidden_size",
    "num_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "intermediate_dim": "intermediate_size",
    "embed.": "model.embed_tokens.",
    "norm_f.": "model.norm.",
    "layers.": "model.layers.",
    ".norm1.": ".input_layernorm.",
    ".norm2.": ".post_attention_layernorm.",
}


def folder(path, arch="llama", *, bases=0, chat=True, seed=0, **sizes):
    """With no `bases` the matrices are floats. `chat` adds a ChatML template, which real checkpoints lack."""
    config = config_of(arch, **sizes)
    return write(path, config, tensors_of(config, bases, seed), chat=chat)


def config_of(arch, **sizes):
    own = {"inner_lr": 0.3} if arch == "ttt" else {"n_heads": 4, "n_kv_heads": 2}
    return {"arch": arch, "vocab_size": 261, "hidden_dim": 96, "num_layers": 2, "intermediate_dim": 136} | own | sizes


def tensors_of(config, bases=0, seed=0):
    random = np.random.default_rng(seed)
    hidden = config["hidden_dim"]
    wide = config.get("intermediate_dim", 4 * hidden)
    shapes = {"mlp.gate_proj": (wide, hidden), "mlp.up_proj": (wide, hidden), "mlp.down_proj": (hidden, wide)}
    if config.get("arch", "ttt") == "ttt":
        shapes |= {"ttt.down": (hidden // 4, hidden), "ttt.up": (hidden, hidden // 4)}
    else:
        shared = hidden // config["n_heads"] * config.get("n_kv_heads", config["n_heads"])
        rows = {"q": hidden, "k": shared, "v": shared, "o": hidden}
        shapes |= {f"self_attn.{name}_proj": (count, hidden) for name, count in rows.items()}

    def floats(*shape):
        return random.standard_normal(shape, np.float32)

    tensors = {
        "embed.weight": floats(config["vocab_size"], hidden),
        "norm_f.weight": 1 + floats(hidden) / 5,
        "lm_head.weight": floats(config["vocab_size"], hidden) * 2 / hidden**0.5,
    }
    for layer in range(config["num_layers"]):
        tensors |= {f"layers.{layer}.{norm}.weight": 1 + floats(hidden) / 5 for norm in ("norm1", "norm2")}
        for name, (rows, columns) in shapes.items():
            stem, size = f"layers.{layer}.{name}", 1 if name == "ttt.up" else 1.5 / columns**0.5
            if bases:
                tensors[f"{stem}.weight_packed"] = random.integers(0, 256, (rows, columns // 4, bases), np.uint8)
                tensors[f"{stem}.scales"] = (size * (-0.5) ** np.arange(bases)).astype(np.float32)
            else:
                tensors[f"{stem}.weight"] = floats(rows, columns) * size
    return tensors


def respelled(entries):
    def other(name):
        for first, second in OTHER_SPELLINGS.items():
            name = name.replace(first, second)
        return name

    return {other(name): value for name, value in entries.items()}


def serialized(tensors):
    """As safetensors, with uint16 taken for the bits of bfloat16."""
    arrays = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    specs = {}
    for name, array in arrays.items():
        dtype = "bfloat16" if array.dtype == np.uint16 else array.dtype.name
        specs[name] = TensorSpec(dtype=dtype, shape=array.shape, data_ptr=array.ctypes.data, data_len=array.nbytes)
    return serialize(specs)


def write(path, config, tensors, *, chat=False, file="model.safetensors"):
    """The tokenizer has a token for each byte, and ChatML's two."""
    path.mkdir(parents=True, exist_ok=True)
    (path / "config.json").write_text(json.dumps(config))
    (path / file).write_bytes(serialized(tensors))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: token for token, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(path / "tokenizer.json"))
    if chat:
        (path / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML, "eos_token": "<|im_end|>"}))
    return path
