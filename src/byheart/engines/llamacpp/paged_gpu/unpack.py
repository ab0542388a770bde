"""From a block to the numbers that llama.cpp's cache would have in its place."""

import ctypes
from collections.abc import Sequence

import numpy as np
from llama_cpp._ggml import libggml
from numpy.typing import NDArray

from byheart.engines.llamacpp.paged_gpu.state import Halves
from byheart.pages import KVBlock, Rope

# NumPy's own conversion would take five times as long as all the rest. The first is not linked into every build.
_narrow = getattr(libggml, "ggml_cpu_fp32_to_fp16", None) or libggml.ggml_fp32_to_fp16_row
_narrow.argtypes, _narrow.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64], None


def unpack_block(block: KVBlock, shift: int, ropes: Sequence[Rope], halves: Halves) -> None:
    """Fill `halves` with the block's first tokens, which now lie `shift` positions after where they were read."""
    for layer, numbers in enumerate(block.decode().swapaxes(0, 1)):  # [keys, values][head][token][channel]
        numbers = np.array(numbers[:, :, : halves.shape[2]].swapaxes(1, 2), order="C")
        if shift:
            _turn(numbers[0], ropes[layer], shift)
        narrow = np.empty(numbers.shape, np.float16)
        _narrow(numbers.ctypes.data, narrow.ctypes.data, numbers.size)
        halves[:, layer] = narrow


def _turn(keys: NDArray[np.float32], rope: Rope, shift: int) -> None:
    pairs, turns = len(rope.frequencies), np.exp(1j * shift * np.array(rope.frequencies)).astype(np.complex64)
    if rope.split:
        x, y = keys[..., :pairs], keys[..., pairs : 2 * pairs]
        x[:], y[:] = x * turns.real - y * turns.imag, y * turns.real + x * turns.imag
    else:
        keys.view(np.complex64)[..., :pairs] *= turns
