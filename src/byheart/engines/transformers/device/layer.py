"""What a back end is given, and what it must do."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from byheart.engines.transformers.device.context import ReservedRun
from byheart.pages import Rope

NO_WINDOW = 2**31 - 1


@dataclass(frozen=True)
class Layer:
    index: int
    queries: Tensor  # [token][head][channel], as are the keys and values; the channels are contiguous
    keys: Tensor
    values: Tensor
    scale: float
    rope: Rope
    cap: float
    window: int

    def rope_table(self) -> NDArray[np.float64]:
        """Tabulate each channel's RoPE frequency, in turns a position, and the channel that it is paired with."""
        dim, turns = self.queries.shape[-1], np.array(self.rope.frequencies) / (2 * np.pi)
        pairs = np.arange(len(turns))
        a, b = (pairs, pairs + len(pairs)) if self.rope.split else (2 * pairs, 2 * pairs + 1)
        table = np.zeros((2, dim))
        table[:, a], table[:, b] = (turns, b), (-turns, a)
        return table


class AttentionBackend(Protocol):
    def begin(self, runs: Sequence[ReservedRun], group: int) -> Hashable:
        """Start a batch. Returns all that its launches depend on besides device memory, or None for no replay."""

    def append(self, layer: Layer) -> None:
        """Write the keys and the rotated values into the exact blocks."""

    def attend(self, layer: Layer, outputs: Tensor) -> None: ...

    def end(self) -> None:
        """Let go of the contexts."""
