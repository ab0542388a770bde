"""A ternary checkpoint's tensors, under any of their spellings, checked against its config."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from byheart.engines.ternary.detection import CONFIG
from byheart.errors import ModelError
from byheart.models.safetensors import FLOATS, Tensor, read_tensors

Floats = NDArray[np.float32]
Packed = tuple[NDArray[np.uint8], Floats]  # bytes [row][column / 4][base], and each base's scale

MAX_BASES = 8
_ROWS_AT_ONCE = 256
_SPELLINGS = {
    r"^model\.embed_tokens\.": "embed.",
    r"^model\.norm\.": "norm_f.",
    r"^model\.layers\.": "layers.",
    r"\.input_layernorm\.": ".norm1.",
    r"\.post_attention_layernorm\.": ".norm2.",
}


@dataclass(frozen=True)
class Int16Matrix:
    """A float matrix as 16-bit integers with a unit for each row.

    In float32 the lm_head would be most of what decoding reads. This halves it, with less error than float16 has.
    """

    codes: NDArray[np.int16]
    units: Floats


class Checkpoint:
    """Reads a file's tensors by their canonical names. Errors name them as the file does."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tensors = read_tensors(path, (*FLOATS, "U8"))
        self.unread: dict[str, str] = {}  # the file's name for each
        for name in self._tensors:
            key = name
            for pattern, spelling in _SPELLINGS.items():
                key = re.sub(pattern, spelling, key)
            if self.unread.setdefault(key, name) != name:
                raise ModelError(f"{path} has {self.unread[key]} and {name}, which are one tensor. Keep the right one.")

    def measure(self) -> tuple[int, int]:
        """Count the parameters, and estimate the bytes that they take once loaded."""
        parameters = size = 0
        for key, name in self.unread.items():
            shape = self._tensors[name].shape
            count = math.prod(shape)
            if key.endswith(".weight_packed"):
                parameters, size = parameters + 4 * math.prod(shape[:2]), size + count
            elif key.endswith(".weight"):
                is_ternary = key.startswith("layers.") and len(shape) == 2
                parameters, size = parameters + count, size + (count // 4 if is_ternary else 2 * count)
        return parameters, size

    def floats(self, key: str, *shape: int) -> Floats:
        name, tensor = self._take(key, shape)
        return self._finite(name, tensor.read())

    def rows(self, key: str, rows: int, columns: int) -> Int16Matrix:
        name, tensor = self._take(key, (rows, columns))
        kept = Int16Matrix(np.empty((rows, columns), np.int16), np.empty(rows, np.float32))
        for first in range(0, rows, _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            values = tensor.read(some)
            kept.units[some] = self._finite(name, np.maximum(abs(values).max(axis=1), 1e-30)) / 32767
            kept.codes[some] = np.rint(values / kept.units[some, None])
        return kept

    def ternary(self, stem: str, rows: int, columns: int) -> Packed:
        """Read a ternary matrix, packed. Where a file has both forms the floats are taken, as Bit-TTT does."""
        if f"{stem}.weight" in self.unread or not self.unread.keys() & {f"{stem}.weight_packed", f"{stem}.scales"}:
            return pack(self.floats(f"{stem}.weight", rows, columns))
        name, scales = self._take(f"{stem}.scales")
        if len(scales.shape) != 1 or not 1 <= scales.shape[0] <= MAX_BASES:
            raise self._damage(name, f"as {list(scales.shape)}, and not as the scales of 1 to {MAX_BASES} bases")
        factors = self._finite(name, scales.read())
        name, tensor = self._take(f"{stem}.weight_packed", (rows, columns / 4, len(factors)), ("U8", "F32"))
        stored = tensor.stored()
        with np.errstate(invalid="ignore"):
            packed = stored.astype(np.uint8, copy=False)
        if tensor.dtype != "U8" and not np.array_equal(packed, stored):
            raise self._damage(name, "with numbers that are not bytes")
        return packed, factors

    def _take(self, key: str, shape: tuple[float, ...] = (), types: tuple[str, ...] = FLOATS) -> tuple[str, Tensor]:
        if key not in self.unread:
            raise ModelError(f"{self.path} lacks {key}, in any spelling. Check {CONFIG}, or save the model again.")
        name = self.unread.pop(key)
        tensor = self._tensors[name]
        if tensor.dtype not in types:
            raise self._damage(name, f"as {tensor.dtype}, and not as {' or '.join(types)}")
        if shape and tensor.shape != shape:
            wanted = ", ".join(f"{size:.10g}" for size in shape)
            raise self._damage(name, f"as {list(tensor.shape)}, where [{wanted}] would fit")
        return name, tensor

    def _finite(self, name: str, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise self._damage(name, "with numbers that are not finite")
        return values

    def _damage(self, name: str, how: str) -> ModelError:
        return ModelError(f"{self.path} has {name} {how}. Check {CONFIG}, or save the model again.")


def pack(weights: Floats) -> Packed:
    """Quantise to s * clamp(round(W / s), -1, 1) with s = mean |W|. Halves round away from zero, as in Rust."""
    scale = abs(weights).mean(dtype=np.float64)
    codes = (weights >= scale / 2).view(np.uint8) + 2 * (weights <= -scale / 2).view(np.uint8)
    fours = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4))).view("<u4")
    # The product gathers the low two bits of each of four bytes in its top byte.
    return (fours * np.uint32(0x01041040) >> 24).astype(np.uint8)[..., None], np.array([scale], np.float32)
