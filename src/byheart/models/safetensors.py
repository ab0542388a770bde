"""Reads a folder as transformers and PEFT save it.

The safetensors package cannot give bfloat16 to NumPy, and most models are saved in that type.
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

from byheart.errors import ModelError

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
FLOATS = ("F64", "F32", "F16", "BF16")
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "U8": "u1", "BF16": "<u2"}
_MAX_HEADER = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class Tensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def stored(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, _TYPES[self.dtype], "r", self.offset, self.shape))

    def split(self, count: int) -> list["Tensor"]:
        """Its rows, in equal parts."""
        shape = (self.shape[0] // count, *self.shape[1:])
        size = math.prod(shape) * np.dtype(_TYPES[self.dtype]).itemsize
        return [Tensor(self.path, self.offset + part * size, self.dtype, shape) for part in range(count)]

    def read(self, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float32]:
        stored = self.stored()[rows]
        if self.dtype == "BF16":  # the upper half of a float32
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with the content of `path` into one line."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Download or save it again.") from error
    except KeyError as error:
        raise ModelError(f"{path} lacks {error}. Download or save it again.") from error
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"{path} is cut short or damaged. Download or save it again.") from error


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def weight_files(folder: Path) -> list[str]:
    # A folder saved twice can have both, and transformers then takes the single file.
    if (folder / SINGLE).exists() or not (folder / INDEX).exists():
        return [SINGLE]
    with reading(folder / INDEX):
        return sorted(set(read_json(folder / INDEX)["weight_map"].values()))


def read_tensors(path: Path, types: Collection[str] = FLOATS) -> dict[str, Tensor]:
    with reading(path), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(min(length, _MAX_HEADER, path.stat().st_size)))
        entries.pop("__metadata__", None)
        tensors = {}
        for name, entry in entries.items():
            if entry["dtype"] not in types:
                raise ModelError(f"{path} holds {name} as {entry['dtype']}. Use unquantised weights, or a GGUF.")
            if not all(type(number) is int and number >= 0 for number in (*entry["shape"], *entry["data_offsets"])):
                raise ValueError(name)
            tensor = Tensor(path, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
            size = math.prod(tensor.shape) * np.dtype(_TYPES[tensor.dtype]).itemsize
            start, end = entry["data_offsets"]
            if not 8 + length <= tensor.offset <= path.stat().st_size - size or end - start != size:
                raise ModelError(f"{path} is cut short or damaged, at {name}. Download or save it again.")
            tensors[name] = tensor
        return tensors


def write_tensors(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Arrays of floats or bytes. uint16 is taken for the bits of bfloat16."""
    types = {np.dtype(code): name for name, code in _TYPES.items()}
    entries, at = {}, 0
    for name, array in arrays.items():
        entries[name] = {"dtype": types[array.dtype], "shape": array.shape, "data_offsets": [at, at + array.nbytes]}
        at += array.nbytes
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(array.tobytes() for array in arrays.values())
