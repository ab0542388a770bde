"""Blocks in a device's memory, byte for byte as native/kv/page.h lays them out, and their way there and back."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from byheart.pages import CpuContext, KVBlock, PageFormat, Shape, choose_kernels

EXACT_BITS = 16
HEADER_BYTES = 32  # which is also what every part of a page is a multiple of
_ENCODERS = ThreadPoolExecutor(4, "byheart-seal")


def side_bytes(bits: Any, size: int, dim: int, *, keys: bool) -> Any:
    """Count the bytes of a page's keys or values, for one width or an array of them."""
    return size * dim // 8 * bits + np.where(bits == EXACT_BITS, 0, 3 * dim if keys else size)


def zeros(*sizes: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Make a zeroed tensor that may be changed later, whether in inference mode or not."""
    with torch.inference_mode(False):
        return torch.zeros(sizes, dtype=dtype, device=device)


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy an array to a device, without waiting for a CUDA device's work so far."""
    pinned = device.type == "cuda"
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=pinned, device="cpu")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=pinned)


@dataclass(frozen=True, eq=False)
class DeviceBlock:
    data: Tensor  # bytes
    widths: NDArray[np.int64]  # [layer][head][keys, values]
    size: int
    dim: int

    @classmethod
    def of(cls, block: KVBlock, dim: int, device: torch.device) -> Self:
        return cls(upload(block.bytes(), device), block.widths().astype(np.int64), block.page_tokens, dim)

    @classmethod
    def blank(cls, shape: Shape, size: int, device: torch.device) -> Self:
        """Make an empty exact block."""
        layers, heads, dim = shape
        pages = zeros(layers * heads, HEADER_BYTES + 4 * size * dim, dtype=torch.uint8, device=device)
        pages[:, :2].fill_(EXACT_BITS)
        pages[:, 2].fill_(size)
        return cls(pages.view(-1), np.full((layers, heads, 2), EXACT_BITS), size, dim)

    def followed_by(self, more: Self) -> Self:
        """Return this block with the layers of `more` added."""
        return replace(self, data=torch.cat([self.data, more.data]), widths=np.concatenate([self.widths, more.widths]))

    def download(self) -> KVBlock:
        layers, heads, _ = self.widths.shape
        return KVBlock((layers, heads, self.dim), self.data.to("cpu", copy=True).numpy())

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each page begins, by layer and then head, and where the last one ends."""
        keys, values = self.widths.reshape(-1, 2).T
        sizes = side_bytes(keys, self.size, self.dim, keys=True) + side_bytes(values, self.size, self.dim, keys=False)
        return np.append(0, np.cumsum(HEADER_BYTES + sizes))

    def entries(self) -> NDArray[np.int64]:
        """Encode each page for a kernel: its address over 32, then five bits for each of its widths."""
        keys, values = self.widths.reshape(-1, 2).T
        entries: NDArray[np.int64] = (self.data.data_ptr() + self.starts[:-1]) << 5 | keys << 5 | values
        return entries

    def numbers(self) -> tuple[Tensor, Tensor]:
        """An exact block's keys and rotated values, as views: [layer][head][token][channel]."""
        pages = self.data.view(torch.float16).view(*self.widths.shape[:2], -1)
        keys, values = pages[..., HEADER_BYTES // 2 :].chunk(2, -1)
        return keys.view(*keys.shape[:2], self.dim, self.size).mT, values.view(*keys.shape[:2], self.size, self.dim)


class Sealing:
    """Compresses some layers of an exact block in the background, with the CPU's encoder, which is the only one."""

    def __init__(
        self,
        exact: DeviceBlock,
        layers: slice,
        start: int,
        tokens: int,
        landmarks: list[int],
        pages: PageFormat,
        finite: Tensor,
    ) -> None:
        count, heads, _ = exact.widths.shape
        data, self._device = exact.data.view(count, -1)[layers], exact.data.device
        self._shape, self._tokens = (len(data), heads, exact.dim), tokens
        selector = pages.selector and replace(pages.selector, heads=pages.selector.heads[layers])
        self._encoder = CpuContext(self._shape, replace(pages, first=0, selector=selector).policy(), choose_kernels())
        self._encoder.length = start  # a selector goes by the position too
        self._encoder.mark(0, landmarks)
        is_cuda = self._device.type == "cuda"
        self._data, self._finite = (x.to("cpu", non_blocking=is_cuda, copy=True) for x in (data.view(-1), finite))
        self._copied = torch.cuda.current_stream(self._device).record_event() if is_cuda else None
        self._encoded: Future[KVBlock] | None = None

    def is_ready(self) -> bool:
        """Whether the result is there. It starts the encoding once it can, and never waits."""
        return (not self._copied or self._copied.query()) and self.encoding().done()

    def encoding(self) -> Future[KVBlock]:
        # It is this thread that waits: CUDA calls from another would spoil a graph that is being captured.
        if not self._encoded:
            if self._copied:
                self._copied.synchronize()
            exact = KVBlock(self._shape, self._data.numpy())
            self._encoded = _ENCODERS.submit(self._encode, exact, bool(self._finite))
        return self._encoded

    def result(self) -> DeviceBlock:
        return DeviceBlock.of(self.encoding().result(), self._shape[2], self._device)

    def _encode(self, exact: KVBlock, finite: bool) -> KVBlock:
        if not finite:  # it has no codes, and is never stored
            return exact
        self._encoder.seal(exact, self._tokens)
        return self._encoder.sealed(0)
