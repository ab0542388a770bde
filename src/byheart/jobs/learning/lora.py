"""A low-rank update of one matrix, trained in coordinates where the matrix's usual inputs are white.

Most of an input's length lies in a few directions that every text has. An update along those changes everything
and teaches slowly. With them shrunk, a step goes to what is particular to the example.
"""

import torch
from torch import Tensor

RANK = 32
COMMON_DIRECTIONS = 128
_START = 0.15  # the random part of `a` reads every text alike, so what is written through it is drift
_DAMPING = 0.3  # a channel that was quiet in the sample may not be so elsewhere


class Lora:
    """One matrix's LoRA: `a` [rank][in] and `b` [out][rank], plus trained deltas. Their product is added unscaled."""

    def __init__(self, linear: torch.nn.Linear, inputs: Tensor, start: tuple[Tensor, Tensor] | None) -> None:
        """Find the whitening from `inputs`, a sample as [token][in]."""
        self._gain = linear(inputs[:256]).float().square().mean(1).sqrt().median()  # so one rate suits any model
        inputs = inputs.float()
        lengths = inputs.norm(dim=1, keepdim=True)
        inputs *= (3 * lengths.median() / lengths).clamp(max=1)  # a text's first token is vastly longer than the rest
        power = inputs.square().mean(0)
        self._scale = (power + _DAMPING * power.mean()).rsqrt()
        inputs *= self._scale
        count = min(COMMON_DIRECTIONS, min(inputs.shape) // 4 + 1)
        _, spread, self._common = torch.svd_lowrank(inputs, count, niter=1)
        self._shrink = 1 - spread[-1] / spread
        self._scale /= self._whitened(inputs[:512]).square().mean().sqrt()

        rows, columns = linear.weight.shape
        if start is None:
            random = torch.randn(RANK, columns, device=inputs.device) * _START / columns**0.5
            start = self._whitened(random) * self._scale, inputs.new_zeros(rows, RANK)
        self._a, self._b = (matrix.to(inputs) for matrix in start)
        self.delta_a = torch.zeros_like(self._a, requires_grad=True)
        self.delta_b = torch.zeros_like(self._b, requires_grad=True)

    def matrices(self) -> tuple[Tensor, Tensor]:
        return self._a + self._whitened(self.delta_a) * self._scale, self._b + self.delta_b * self._gain

    def __call__(self, inputs: Tensor) -> Tensor:
        a, b = (matrix.to(inputs.dtype) for matrix in self.matrices())
        return inputs @ a.T @ b.T

    def _whitened(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self._common * self._shrink) @ self._common.T
