"""Translates a model's config.json and tensor names into llama.cpp's."""

import functools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, get_tensor_name_map
from numpy.typing import NDArray

from byheart.errors import ModelError
from byheart.models.safetensors import read_json, reading

# Those with a matrix for each projection, whose adapters can be converted too.
FAMILIES = {name: name for name in ("llama", "qwen2", "qwen3", "gemma2", "granite", "smollm3")} | {
    "granitemoehybrid": "granite",  # where every layer attends and there are no experts
    "mistral": "llama",
    "gemma3_text": "gemma3",
}
REMEDY = "Use a GGUF of this model, or put `transformers:` before its name."
FUSED = "ffn_gate_up"  # the rows of ffn_gate and then those of ffn_up, which llama.cpp takes apart
_IMPORTED = FAMILIES | {"phi3": "phi3"}
# What gguf's table lacks: the output of a model that llama.cpp always ties, and the MLP of Granite 4.
_EXTRA_NAMES = {
    "lm_head": "output",
    "model.layers.0.shared_mlp.input_linear": f"blk.0.{FUSED}",
    "model.layers.0.shared_mlp.output_linear": "blk.0.ffn_down",
}
_ROPE_TYPES = {
    "llama": ("linear", "yarn", "llama3"),
    "qwen2": ("linear", "yarn"),
    "qwen3": ("linear", "yarn"),
    "smollm3": ("linear", "yarn"),
    "gemma3": ("linear",),
    "phi3": ("longrope",),
}
_NEIGHBOUR_PAIRS = ("llama", "granite", "smollm3")
_GEMMA_27B_LAYERS = {"gemma2": 46, "gemma3": 62}  # llama.cpp scales the queries of these sizes differently
# llama.cpp takes no other value of these from a file.
_FIXED_YARN = {"beta_fast": 32, "beta_slow": 1, "truncate": True, "mscale": None, "mscale_all_dim": None}


def gguf_name(module: str, architecture: str = "llama") -> str | None:
    """Return llama.cpp's name for one of transformers' modules, if it has one."""
    layer = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", module)
    if not layer:
        return _tensor_names(architecture).get(module)
    name = _tensor_names(architecture).get(f"model.layers.0.{layer[2]}")
    return name and name.replace("blk.0.", f"blk.{layer[1]}.")


@functools.cache
def _tensor_names(architecture: str) -> dict[str, str]:
    """llama.cpp's names for the modules of a model with one layer."""
    table = get_tensor_name_map(MODEL_ARCH[architecture.upper()], 1)
    return {module: name for module, (_, name) in table.mapping.items()} | _EXTRA_NAMES


def unfused(name: str) -> list[str]:
    """Name the tensors into which llama.cpp splits `name`. They share its rows equally, in order."""
    return [name.replace(FUSED, part) for part in ("ffn_gate", "ffn_up")] if FUSED in name else [name]


def row_order(architecture: str, name: str, rows: int, head_size: int) -> NDArray[np.intp]:
    """Return the permutation from transformers' rows of a tensor to llama.cpp's.

    RoPE pairs channel i of a head with i + half in transformers, and with i + 1 in some of llama.cpp's models.
    """
    order = np.arange(rows)
    if architecture in _NEIGHBOUR_PAIRS and re.search(r"\.attn_[qk]\.", name):
        return order.reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()
    return order


class Architecture:
    """A model's shapes and GGUF settings, from its config.json. Refuses what llama.cpp would compute differently."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.json"
        config = self._config = read_json(self._path)
        with reading(self._path):
            self._require("model_type", config["model_type"], *_IMPORTED)
            self.name = _IMPORTED[config["model_type"]]
            self.is_gemma = self.name.startswith("gemma")
            key, usual = ("hidden_activation", "gelu_pytorch_tanh") if self.is_gemma else ("hidden_act", "silu")
            self._require(key, config.get(key, usual), usual)
            self._require("quantization", (config.get("quantization_config") or {}).get("quant_method"), None)
            if self.name not in ("llama", "qwen2"):
                self._require("attention_bias", config.get("attention_bias"), False, None)
            self.vocabulary = int(config["vocab_size"])
            self.tied = bool(config.get("tie_word_embeddings", self.is_gemma))
            self._width = int(config["hidden_size"])
            self._inner = int(config.get("shared_intermediate_size") or config["intermediate_size"])
            self._layers, self._heads = int(config["num_hidden_layers"]), int(config["num_attention_heads"])
            self._kv_heads = int(config.get("num_key_value_heads") or self._heads)
            self.head_size = int(config.get("head_dim") or self._width // self._heads)
            self.rope_factors: dict[str, NDArray[np.float32]] = {}  # by the name of their tensor
            self.settings = self._sizes() | self._rope()
            if self.is_gemma:
                self.settings |= self._gemma()
            elif self.name == "granite":
                self.settings |= self._granite()
            elif self.name == "smollm3":
                self._check_smollm3()
            # llama.cpp slides no window for these, but inside one, plain attention computes the same.
            slides = config.get("use_sliding_window", config["model_type"] in ("mistral", "phi3"))
            if config.get("sliding_window") and slides and not self.is_gemma:
                self.settings["context_length"] = min(self.settings["context_length"], config["sliding_window"])

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each module's weight."""
        width, inner = self._width, self._inner
        queries, keys = self._heads * self.head_size, self._kv_heads * self.head_size
        layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,)}
        if self.name == "phi3":
            layer |= {"attn_qkv": (queries + 2 * keys, width), "ffn_up": (2 * inner, width)}
        else:
            layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
            layer |= {"ffn_gate": (inner, width), "ffn_up": (inner, width)}
        layer |= {"attn_output": (width, queries), "ffn_norm": (width,), "ffn_down": (width, inner)}
        if self.name in ("qwen3", "gemma3"):
            layer |= {"attn_q_norm": (self.head_size,), "attn_k_norm": (self.head_size,)}
        if self.is_gemma:
            layer |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
        return {
            "token_embd": (self.vocabulary, width),
            **{f"blk.{index}.{name}": shape for index in range(self._layers) for name, shape in layer.items()},
            "output_norm": (width,),
            "output": (self.vocabulary, width),
        }

    def _sizes(self) -> dict[str, Any]:
        return {
            "vocab_size": self.vocabulary,
            "context_length": int(self._config["max_position_embeddings"]),
            "block_count": self._layers,
            "embedding_length": self._width,
            "feed_forward_length": self._inner,
            "attention.head_count": self._heads,
            "attention.head_count_kv": self._kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": float(self._config.get("rms_norm_eps", 1e-6)),
        }

    def _gemma(self) -> dict[str, Any]:
        config, is_gemma2 = self._config, self.name == "gemma2"
        scalar = self._width // self._heads if self._layers == _GEMMA_27B_LAYERS[self.name] else self.head_size
        self._require("query_pre_attn_scalar", config["query_pre_attn_scalar"], scalar)
        self._require("use_bidirectional_attention", config.get("use_bidirectional_attention"), False, None)
        period = config.get("sliding_window_pattern", 2 if is_gemma2 else 6)
        listed = [kind == "sliding_attention" for kind in config.get("layer_types") or []]
        settings = {
            "attention.sliding_window": int(config["sliding_window"]),
            "attention.sliding_window_pattern": listed or period,
        }
        caps = {key: config.get(key) for key in ("attn_logit_softcapping", "final_logit_softcapping")}
        if is_gemma2:  # llama.cpp always caps and ties this one
            self._require("tie_word_embeddings", self.tied, True)
            for key, cap in caps.items():
                if not cap:
                    self._require(key, cap)
        else:
            self._require("attn_logit_softcapping", caps["attn_logit_softcapping"], None)
            local = (config.get("rope_parameters") or {}).get("sliding_attention", {})
            self._require("rope_type", local.get("rope_type", "default"), "default")
            settings["rope.freq_base_swa"] = float(local.get("rope_theta") or config.get("rope_local_base_freq", 10000))
        return settings | {key: float(cap) for key, cap in caps.items() if cap}

    def _granite(self) -> dict[str, Any]:
        config = self._config
        if config["model_type"] == "granitemoehybrid":
            for kind in config.get("layer_types") or ["mamba"]:
                self._require("layer type", kind, "attention", "full_attention")
            self._require("num_local_experts", config["num_local_experts"], 0)
            self._require("position_embedding_type", config.get("position_embedding_type"), "rope")
        return {
            "attention.scale": float(config["attention_multiplier"]),
            "embedding_scale": float(config["embedding_multiplier"]),
            "residual_scale": float(config["residual_multiplier"]),
            "logit_scale": float(config["logits_scaling"]),
        }

    def _check_smollm3(self) -> None:
        """Require that every fourth layer has no RoPE, as llama.cpp assumes whatever the file says."""
        with_rope = [0 if layer % 4 == 3 else 1 for layer in range(self._layers)]
        self._require("no_rope_layers", self._config["no_rope_layers"], with_rope)

    def _rope(self) -> dict[str, Any]:
        # transformers 5 moved rope_theta and rope_scaling into rope_parameters.
        given = self._config.get("rope_scaling") or self._config.get("rope_parameters") or {}
        rope = self._config | given.get("full_attention", given)
        kind = rope.get("rope_type") or rope.get("type") or "default"
        self._require("rope_type", kind, "default", *_ROPE_TYPES.get(self.name, ()))
        share = rope.get("partial_rotary_factor") or 1
        if self.name != "phi3":
            self._require("partial_rotary_factor", share, 1)
        base = float(rope.get("rope_theta", 1e6 if self.name == "gemma3" else 1e4))
        settings: dict[str, Any] = {"rope.freq_base": base, "rope.dimension_count": int(self.head_size * share)}
        if kind == "llama3":
            self.rope_factors["rope_freqs.weight"] = _llama3_factors(rope, base, self.head_size)
        elif kind == "longrope":
            settings |= self._long_rope(rope)
        elif kind != "default":
            settings |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
        return settings | (self._yarn(rope) if kind == "yarn" else {})

    def _long_rope(self, rope: dict[str, Any]) -> dict[str, Any]:
        for kind in ("long", "short"):
            self.rope_factors[f"rope_factors_{kind}.weight"] = np.array(rope[f"{kind}_factor"], np.float32)
        original = int(rope["original_max_position_embeddings"])
        factor = rope.get("factor") or rope["max_position_embeddings"] / original
        magnitude = rope.get("attention_factor") or math.sqrt(1 + math.log(max(factor, 1), original))
        return {"rope.scaling.original_context_length": original, "rope.scaling.attn_factor": float(magnitude)}

    def _yarn(self, rope: dict[str, Any]) -> dict[str, Any]:
        for key, usual in _FIXED_YARN.items():
            self._require(key, rope.get(key), usual, None)
        factor, window = rope["factor"], rope["max_position_embeddings"]
        original = int(rope.get("original_max_position_embeddings") or window)
        magnitude = 1 + 0.1 * math.log(max(factor, 1))  # which llama.cpp applies by itself
        return {
            "context_length": max(window, int(original * factor)),
            "rope.scaling.original_context_length": original,
            "rope.scaling.attn_factor": (rope.get("attention_factor") or magnitude) / magnitude,
        }

    def _require(self, key: str, value: object, *supported: object) -> None:
        if value not in supported:
            raise ModelError(f"The {key} {value!r} in {self._path} cannot be imported. {REMEDY}")


def _llama3_factors(rope: dict[str, Any], base: float, head_size: int) -> NDArray[np.float32]:
    """Compute Llama 3's divisor of each RoPE frequency: 1 for short waves, `factor` for long ones, a blend between."""
    frequencies = base ** (-np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)
