"""Which side multiplies by a model's weights: our kernels, or ggml's."""

import math
from pathlib import Path

from byheart._native import has_matmul
from byheart.models.header import read_header

# ggml's numbers for the types that it repacks on x86: Q4_0, Q2_K, Q4_K, IQ4_NL and MXFP4.
_REPACKED_ON_X86 = (2, 10, 12, 20, 39)


def should_repack(path: Path, kernels: str) -> bool:
    """Whether llama.cpp should repack the weights as it loads them, which leaves their products to ggml.

    Our kernels are faster for every type that they have, and read the weights as the file has them. llama.cpp
    repacks all the types that it can or none, so it is allowed to where that serves more weights than it takes from us.
    """
    if not any(has_matmul(kernels, kind) for kind in _REPACKED_ON_X86):
        return True
    header = read_header(path)
    sizes = [(kind, math.prod(header.shapes[name])) for name, kind in header.types.items() if kind in _REPACKED_ON_X86]
    ours = sum(size for kind, size in sizes if has_matmul(kernels, kind))
    return sum(size for _, size in sizes) - ours > ours
