"""The learned choice of each page's widths. native/policy.h makes it, as a page is sealed."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WIDTHS = (2, 3, 4, 5, 6, 7, 8, 16)


@dataclass(frozen=True, eq=False)
class Selector:
    biases: NDArray[np.float32]  # [layer][head][keys, values][width]
    weights: NDArray[np.float32]  # [keys, values][width][position, range, outliers]
    mean_widths: tuple[float, float]  # of keys and of values, on the text that it was trained on

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.biases.tobytes() + self.weights.tobytes()).hexdigest()
