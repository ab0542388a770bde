"""Passes each layer's tensors to the attention that suits their device."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from byheart.engines.transformers.probe import Layout
from byheart.pages import Attention, Context, CpuContext, PageFormat, Rope, choose_kernels

TORCH_KERNELS = "torch"  # as the `kernels` setting, it runs attention in plain PyTorch, on a CPU too

Run = tuple[Context, int, bool]  # a context, its count of new tokens, and whether they are being decoded


class _HostContext(CpuContext):
    """A CpuContext that can be the key of a weak dictionary."""


class _HostAttention:
    """The C++ kernel, on tensors and on PyTorch's threads."""

    def __init__(self, kernels: str, threads: int) -> None:
        self._native = Attention(kernels, threads, _openmp())
        self.begin, self.end = self._native.begin, self._native.end

    @property
    def seconds(self) -> float:
        return self._native.seconds

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, rope: Rope, cap: float, window: int
    ) -> Tensor:
        outputs = torch.empty(queries.shape, dtype=torch.float32)
        inputs = queries.float().numpy(), keys.half().numpy(), values.half().numpy()
        self._native.attend(*inputs, outputs.numpy(), scale, rope, cap, window)
        return outputs


class PagedAttention:
    """Attention on pages. A call of the model lies between `begin` and `end`, and calls `attend` for each layer."""

    def __init__(self, layout: Layout, device: torch.device, kernels: str | None, threads: int) -> None:
        self._layout, self._device = layout, device
        self._on_host = device.type == "cpu" and kernels != TORCH_KERNELS
        self._attention: Any
        if self._on_host:
            self.kernels, self.note = choose_kernels(kernels), ""
            self._attention = _HostAttention(self.kernels, threads)
        else:
            from byheart.engines.transformers.device import DeviceAttention

            self._attention = DeviceAttention(device, "torch" if kernels == TORCH_KERNELS else None)
            self.kernels, self.note = self._attention.backend, self._attention.note
        self.layers_left = 0

    @property
    def seconds(self) -> float | None:
        return self._attention.seconds if self._on_host else None  # a device would have to be waited for

    def new_context(self, pages: PageFormat) -> Any:
        if self._on_host:
            return _HostContext(self._layout.shape, pages.policy(), self.kernels)
        from byheart.engines.transformers.device import DeviceContext

        return DeviceContext(self._layout.shape, pages, self._device)

    def begin(self, runs: Sequence[Run]) -> None:
        self._attention.begin(runs, self._layout.group)
        self.layers_left = len(self._layout.ropes)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, cap: float, window: int) -> Tensor:
        rope, first = self._layout.ropes[-self.layers_left]
        self.layers_left -= 1
        fitted = self._fit(queries, first), self._fit(keys, first), self._fit(values, 0)
        outputs: Tensor = self._attention.attend(*fitted, scale, rope, cap, window)
        return outputs[None, :, :, : values.shape[-1]].to(queries.dtype)

    def end(self) -> None:
        self._attention.end()

    def _fit(self, heads: Tensor, first: int) -> Tensor:
        """Lay heads out as [token][head][channel], with RoPE's channels first, and zeros up to the pages' head size."""
        heads = heads[0].transpose(0, 1)
        if first:
            heads = heads.roll(-first, -1)
        if spare := self._layout.shape[2] - heads.shape[-1]:
            heads = torch.nn.functional.pad(heads, (0, spare))
        return heads if heads.stride(-1) == 1 else heads.contiguous()


@functools.cache
def _openmp() -> tuple[int, int, int]:
    """Find OpenMP's entry points through PyTorch's own library, since the process may have several runtimes."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        entries = library.GOMP_parallel, library.omp_get_thread_num, library.omp_get_num_threads
    except (OSError, AttributeError):
        return 0, 0, 0
    parallel, thread, threads = (ctypes.cast(entry, ctypes.c_void_p).value or 0 for entry in entries)
    return parallel, thread, threads
