"""Reads a folder as transformers and PEFT save it.

The safetensors package parses and checks the files. It cannot give bfloat16 to NumPy, so the data is mapped here.
"""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from byheart.errors import ModelError

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
FLOATS = ("F64", "F32", "F16", "BF16")
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "U8": "u1", "BF16": "<u2"}
_DAMAGE = (SafetensorError, ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Tensor:
    """A tensor in a file, which is read only when asked for."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def stored(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, _TYPES[self.dtype], "r", self.offset, self.shape))

    def split(self, count: int) -> list["Tensor"]:
        """Split the rows into `count` equal tensors."""
        shape = (self.shape[0] // count, *self.shape[1:])
        size = _byte_count(self.dtype, shape)
        return [Tensor(self.path, self.offset + part * size, self.dtype, shape) for part in range(count)]

    def read(self, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float32]:
        stored = self.stored()[rows]
        if self.dtype == "BF16":  # the upper half of a float32
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error from reading or parsing `path` into a ModelError of one line."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror or error}. Download or save it again.") from error
    except KeyError as error:
        raise ModelError(f"{path} lacks {error}. Download or save it again.") from error
    except _DAMAGE as error:
        raise ModelError(f"{path} is cut short or damaged. Download or save it again.") from error


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def has_model(files: Collection[str]) -> bool:
    return "config.json" in files and (SINGLE in files or INDEX in files)


def weight_files(folder: Path) -> list[str]:
    # A folder saved twice can have both, and transformers then takes the single file.
    if (folder / SINGLE).exists() or not (folder / INDEX).exists():
        return [SINGLE]
    with reading(folder / INDEX):
        return sorted(set(read_json(folder / INDEX)["weight_map"].values()))


def read_tensors(path: Path, types: Collection[str] = FLOATS) -> dict[str, Tensor]:
    """List a file's tensors in the order of their data. Raises ModelError for one that is not of `types`."""
    tensors = {}
    # Python opens it first, since safe_open calls every file that it cannot open missing.
    with reading(path), path.open("rb") as raw, safe_open(path, "numpy") as file:
        # safe_open has checked that the tensors follow the header, and each other, with no gaps.
        offset = 8 + int.from_bytes(raw.read(8), "little")
        for name in file.offset_keys():
            entry = file.get_slice(name)
            dtype, shape = entry.get_dtype(), tuple(entry.get_shape())
            if dtype not in types:
                raise ModelError(f"{path} holds {name} as {dtype}. Use unquantised weights, or a GGUF.")
            tensors[name] = Tensor(path, offset, dtype, shape)
            offset += _byte_count(dtype, shape)
    return tensors


def write_tensors(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # `save` takes each array's memory as it lies, whatever its strides.
    path.write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def _byte_count(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * np.dtype(_TYPES[dtype]).itemsize
