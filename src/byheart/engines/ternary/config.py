"""A ternary checkpoint's config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from byheart.engines.ternary.detection import ARCHITECTURES, CONFIG
from byheart.errors import ModelError
from byheart.models.safetensors import read_json

MAX_HEAD_SIZE = 256  # that pages hold
_MAX_SIZE = 2**21  # of any size, and half of what the kernels take
_SPELLINGS = {
    "hidden_dim": ("hidden_size",),
    "num_layers": ("num_hidden_layers", "n_layers"),
    "n_heads": ("num_attention_heads",),
    "n_kv_heads": ("num_key_value_heads",),
    "intermediate_dim": ("intermediate_size",),
}


@dataclass(frozen=True)
class Config:
    arch: str
    vocabulary: int
    hidden: int
    layers: int
    intermediate: int
    positions: int
    inner_lr: float = 0  # for ttt
    heads: int = 1  # these three for llama
    kv_heads: int = 1
    rope_theta: float = 0

    @property
    def state_size(self) -> int:
        return self.hidden // 4

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


def read_config(folder: Path) -> Config:
    if not (folder / CONFIG).is_file():
        raise ModelError(f"There is no {folder / CONFIG}. Give the folder of a ternary checkpoint.")
    keys = _Keys(folder / CONFIG)
    arch = str(keys.find("arch", "ttt")[1]).lower()
    if arch not in ARCHITECTURES:
        raise keys.wrong("arch", " or ".join(ARCHITECTURES))
    hidden = keys.count("hidden_dim")
    sizes = keys.count("vocab_size"), hidden, keys.count("num_layers"), keys.count("intermediate_dim", 4 * hidden)
    positions = keys.count("max_position_embeddings", 2048, maximum=2**30)
    if arch == "ttt":
        if hidden < 4:
            raise keys.wrong("hidden_dim", "4 or more")
        return Config(arch, *sizes, positions, inner_lr=keys.number("inner_lr", 0, minimum=0))
    heads = keys.count("n_heads")
    kv_heads = keys.count("n_kv_heads", heads)
    if hidden % (2 * heads) or hidden // heads > MAX_HEAD_SIZE:
        raise keys.wrong("n_heads", f"a count that splits {hidden} into heads of an even size, up to {MAX_HEAD_SIZE}")
    if heads % kv_heads:
        raise keys.wrong("n_kv_heads", f"a divisor of the {heads} heads")
    theta = keys.number("rope_theta", 10000, minimum=1)
    return Config(arch, *sizes, positions, heads=heads, kv_heads=kv_heads, rope_theta=theta)


class _Keys:
    def __init__(self, path: Path) -> None:
        self._path, self._values = path, read_json(path)

    def find(self, key: str, default: object = None) -> tuple[str, Any]:
        """Return a key as the file spells it, and its value. null counts as absent."""
        spellings = (key, *_SPELLINGS.get(key, ()))
        found = [(name, self._values[name]) for name in spellings if self._values.get(name) is not None]
        if any(value != found[0][1] for _, value in found[1:]):
            given = " and ".join(f"{name} = {value!r:.40}" for name, value in found)
            raise ModelError(f"{self._path} has {given}, which are the same setting. Keep the right one.")
        if not found and default is None:
            raise ModelError(f"{self._path} lacks {' or '.join(spellings)}. Add it.")
        return found[0] if found else (key, default)

    def count(self, key: str, default: int | None = None, maximum: int = _MAX_SIZE) -> int:
        value = self.find(key, default)[1]
        if type(value) is not int or not 1 <= value <= maximum:
            raise self.wrong(key, f"a whole number from 1 to {maximum}")
        return value

    def number(self, key: str, default: float, minimum: float) -> float:
        value = self.find(key, default)[1]
        if type(value) not in (int, float) or not minimum <= value < 1e38:
            raise self.wrong(key, f"a finite number, {minimum} or more")
        return float(value)

    def wrong(self, key: str, wanted: str) -> ModelError:
        name, value = self.find(key, "its default")
        return ModelError(f"{self._path} has {name} = {value!r:.40}. Make it {wanted}.")
