import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

WORKER_POOL: tuple[int, int, int]  # its entry points, which pages.Attention takes in place of those of OpenMP

class Matrix:
    rows: int
    bytes: int
    def __init__(self, columns: int, /) -> None: ...
    def append(self, packed: NDArray[np.uint8], scales: _Floats, /) -> None:
        """Add rows, as a checkpoint packs them: [row][column / 4][base]."""

class Operations:
    """The ternary kernels, which any thread may call. Arrays are contiguous, with a row for each token."""

    def __init__(self, kernels: str, threads: int, /) -> None:
        """`kernels` must come from pages.choose_kernels."""
    def multiply(self, matrix: Matrix, inputs: _Floats, outputs: _Floats, norm: _Floats | None, gated: bool, /) -> None:
        """Add the matmul to `outputs`. `norm` is an RMSNorm's weights. Gated inputs (a, b) stand for silu(a) * b."""
    def update(self, state: _Floats, features: _Floats, outputs: _Floats, rate: float, /) -> None:
        """The `ttt` layer between its two matrices."""
    def score(self, weights: NDArray[np.int16], units: _Floats, inputs: _Floats, outputs: _Floats, /) -> None: ...
