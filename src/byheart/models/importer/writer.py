"""Writes a GGUF file with one tensor in memory at a time."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType, GGUFWriter
from numpy.typing import NDArray

Layout = dict[str, tuple[tuple[int, ...], GGMLQuantizationType]]


def write_gguf(
    path: Path,
    architecture: str,
    fields: dict[str, Any],
    layout: Layout,
    blocks: Callable[[str], Iterable[NDArray[Any]]],
) -> None:
    """Write the file. `blocks` gives the bytes of each tensor in `layout`, in pieces."""
    with closing(GGUFWriter(path, architecture)) as writer:
        for key, value in fields.items():
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, (shape, stored) in layout.items():
            values, size = GGML_QUANT_SIZES[stored]
            writer.add_tensor_info(name, shape, np.dtype(np.float32), math.prod(shape) // values * size, stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name in layout:
            writer.write_tensor_data(np.concatenate(list(blocks(name))))
