"""A batch's attention on device contexts, layer by layer. It computes what native/attention/batch.cpp does."""

from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from byheart.engines.transformers.device.context import DeviceContext, ReservedRun
from byheart.engines.transformers.device.layer import NO_WINDOW, AttentionBackend, Layer
from byheart.engines.transformers.device.plain import PlainBackend
from byheart.pages import Rope


class DeviceAttention:
    def __init__(self, device: torch.device | str, backend: Literal["triton", "torch"] | None = None) -> None:
        self.device = torch.empty(0, device=device).device  # with its index
        self.note = _why_not_triton(self.device) if self.device.type == "cuda" and not backend else ""
        self.backend = backend or ("triton" if self.device.type == "cuda" and not self.note else "torch")
        # After `begin`: a CUDA graph of the `attend` calls serves every batch with the same one. None has no graph.
        self.signature: Hashable = None
        self._backend: AttentionBackend = PlainBackend()
        if self.backend == "triton":
            from byheart.engines.transformers.device.launch import TritonBackend

            self._backend = TritonBackend(self.device)
        self._runs: list[ReservedRun] = []
        self._group = self._tokens = self._layers_done = 0

    def begin(self, runs: Sequence[tuple[DeviceContext, int, bool]], group: int) -> None:
        """Start a batch. Each run is a context, its count of new tokens, and whether they are being decoded."""
        contexts, counts = {run[0] for run in runs}, [run[1] for run in runs]
        if not runs or len(contexts) < len(runs) or min(*counts, group) < 1:
            raise ValueError("a batch takes tokens for distinct contexts")
        if any((context.shape, context.device) != (runs[0][0].shape, self.device) for context in contexts):
            raise ValueError("a batch takes contexts of one shape, on its own device")
        rows = accumulate(counts, initial=0)
        self._runs = [context.extend(tokens, next(rows), decoding) for context, tokens, decoding in runs]
        self._group, self._tokens, self._layers_done = group, sum(counts), 0
        launches = self._backend.begin(self._runs, group)
        self.signature = None if not launches or any(run.crossed for run in self._runs) else (self._tokens, launches)

    @torch.no_grad()
    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, rope: Rope, cap: float, window: int
    ) -> Tensor:
        """Run the next layer's attention. Tensors are [token][head][channel]; a cap or a window of 0 is none."""
        if not self._runs or self._layers_done == self._runs[0].context.shape[0]:
            raise ValueError("no layer of a batch is left")
        _, heads, dim = self._runs[0].context.shape
        for tensor, count in (queries, heads * self._group), (keys, heads), (values, heads):
            if tensor.shape != (self._tokens, count, dim) or tensor.device != self.device:
                raise ValueError("the queries, keys or values do not fit the batch")
        if 2 * len(rope.frequencies) > dim or window < 0:
            raise ValueError("the RoPE or the window do not fit the heads")
        queries, keys, values = (x if x.stride(2) == 1 else x.contiguous() for x in (queries, keys, values))
        layer = Layer(self._layers_done, queries, keys, values, scale, rope, cap, min(window or NO_WINDOW, NO_WINDOW))
        self._layers_done += 1
        self._backend.append(layer)
        for run in self._runs:
            run.context.seal_layer(run, layer.index)
        outputs = queries.new_empty(queries.shape)
        self._backend.attend(layer, outputs)
        return outputs

    def end(self, replayed: bool = False) -> None:
        """Finish the batch. `replayed` says that a CUDA graph took the place of the `attend` calls."""
        runs, self._runs = self._runs, []
        self._backend.end()
        for run in runs:
            run.context.settle(run)
        if runs and not replayed and self._layers_done != runs[0].context.shape[0]:
            raise RuntimeError("the model did not pass every layer through the pages")


def _why_not_triton(device: torch.device) -> str:
    slow = "Attention runs in plain PyTorch, which is much slower than the Triton kernel"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return f"{slow}. That needs an NVIDIA GPU of compute capability 8.0 or later."
    return "" if find_spec("triton") else f"{slow}. Run: pip install 'byheart[triton]'"
