from typing import Any

import numpy as np
from numpy.typing import NDArray

GGML_VERSION: str

def instruction_sets() -> list[str]: ...
def has_matmul(kernels: str, ggml_type: int, /) -> bool: ...
def page_bytes(key_bits: int, value_bits: int, tokens: int, dim: int, /) -> int: ...
def map_file(descriptor: int, size: int, /) -> NDArray[np.uint8]: ...

class Policy:
    def __init__(
        self, key_bits: int, value_bits: int, tokens: int, first: int, recent: int, shortlist: float, /
    ) -> None: ...
    def select(self, biases: NDArray[np.float32], weights: NDArray[np.float32], /) -> None: ...

class KVBlock:
    page_tokens: int
    def __init__(self, shape: tuple[int, int, int], data: NDArray[np.uint8], /) -> None: ...
    def bytes(self) -> NDArray[np.uint8]: ...
    def decode(self) -> NDArray[np.float32]:
        """[keys, values][layer][head][token][channel], for all the tokens that it has room for."""
    def widths(self) -> NDArray[np.uint8]:
        """[layer][head][keys, values]"""
    def spreads(self, tokens: int, /) -> NDArray[np.float32]:
        """Of an exact block: [layer][head][keys, values][range, outliers]."""

class CpuContext:
    length: int
    slots: int
    finite: bool
    listening: bool
    variants: list[tuple[float, int]]  # while listening, each layer's soft cap and window
    def __init__(self, shape: tuple[int, int, int], policy: Policy, kernels: str, /) -> None: ...
    def attach(self, block: KVBlock, tokens: int, shift: int, /) -> None: ...
    def close(self) -> None: ...
    def seal(self, exact: KVBlock, tokens: int, /) -> None:
        """Add an exact block that was written elsewhere, and close it."""
    def mark(self, start: int, landmarks: list[int], /) -> None: ...
    def retract(self, tokens: int, /) -> None: ...
    def sealed(self, slot: int, /) -> KVBlock: ...
    def span(self, slot: int, /) -> tuple[KVBlock, int, int]:
        """A slot's block, which is the exact one while it is open, with its tokens and shift."""
    def write(self, keys: NDArray[np.float16], values: NDArray[np.float16], /, decoding: bool = False) -> None:
        """Add tokens that attended elsewhere: [layer][token][head][channel]."""
    def queries(self) -> NDArray[np.float32]:
        """While listening, those of the last run times the attention's scale: flat [layer][token][head][channel]."""

class Rope:
    frequencies: list[float]
    split: bool
    def __init__(self, frequencies: list[float], split: bool, /) -> None: ...

class Attention:
    seconds: float
    def __init__(self, kernels: str, threads: int, openmp: tuple[int, int, int], /) -> None:
        """`openmp` has the addresses of GOMP_parallel, omp_get_thread_num and omp_get_num_threads, or zeros."""
    def begin(self, runs: list[tuple[Any, int, bool]], group: int, /) -> None:
        """Each run is a CpuContext, its count of new tokens, and whether they are being decoded."""
    def attend(
        self,
        queries: NDArray[np.float32],
        keys: NDArray[np.float16],
        values: NDArray[np.float16],
        outputs: NDArray[np.float32],
        scale: float,
        rope: Rope,
        cap: float,
        window: int,
        /,
    ) -> None:
        """The next layer. Arrays are [token][head][channel]; only `outputs` and the channels must be contiguous."""
    def end(self) -> None: ...

class Hook:
    callback: int
    address: int
    shape: tuple[int, int, int]
    ropes: list[Rope]
    seconds: float
    matmul_share: float  # of a token's multiplications by weights, those that our kernels take
    refusal: str
    movable: bool
    visible: list[int]
    windows: list[int]
    factors: list[float]
    def __init__(self, kernels: str, threads: int, /) -> None: ...
    def restart(self) -> None: ...
    def begin(self, runs: list[tuple[Any, int, bool]], /) -> None: ...
    def end(self) -> None: ...
