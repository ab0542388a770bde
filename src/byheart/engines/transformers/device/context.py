"""What one sequence attends to, on a torch device. It follows native/kv/context.cpp, except that a full block is sealed
in the background: its tokens are seen exact for a while in any case."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from byheart.engines.transformers.device.blocks import EXACT_BITS, DeviceBlock, Sealing, upload, zeros
from byheart.pages import CpuContext, KVBlock, PageFormat, Shape, choose_kernels

START, TOKENS, SHIFT, ORIGINAL, SEALED = range(5)  # a line of the table: a slot, its first exact page, its sealed pages


@dataclass
class Slot:
    start: int  # the position of its first token
    tokens: int
    shift: int = 0
    exact: DeviceBlock | None = None  # while it is in the live tail
    sealed: DeviceBlock | None = None  # a run that reads past it adds a layer at a time
    is_open: bool = False


@dataclass(frozen=True)
class ReservedRun:
    """Tokens that a context has made room for."""

    context: "DeviceContext"
    row: int  # of the first one, in its batch
    position: int
    tokens: int
    first_slot: int
    decoding: bool

    @property
    def recent(self) -> int:
        """How many blocks before its own a token sees exact, where the context still has them."""
        return self.context.pages.recent if self.decoding else 0

    @property
    def crossed(self) -> range:
        """The slots that it fills, and that its own later tokens see sealed."""
        return range(self.first_slot, self.context.slots - 1 - self.recent)

    def pieces(self) -> list[tuple[int, int, int]]:
        """Its tokens in each slot: the slot, and their first and end positions."""
        slots = enumerate(self.context.held[self.first_slot :], self.first_slot)
        return [(index, max(slot.start, self.position), slot.start + slot.tokens) for index, slot in slots]


class DeviceContext:
    def __init__(self, shape: Shape, pages: PageFormat, device: torch.device | str) -> None:
        CpuContext(shape, pages.policy(), choose_kernels())  # refuses what no page can hold
        self.fits = zeros(1, dtype=torch.uint8, device=torch.device(device)).fill_(1)  # `finite`, on the device
        self.shape, self.pages, self.device = shape, pages, self.fits.device
        self.length = 0
        self.held: list[Slot] = []
        self.exact_from = 0  # the first slot of the live tail
        self.is_mixed = pages.selector is not None  # whether a page may be neither exact nor of the format's widths
        self._landmarks: list[int] = []
        self._sealed_to = 0
        self._sealing: Sealing | None = None  # of the slot `_sealed_to`
        self._retractable = 0
        self._table = zeros(0, SEALED + shape[0] * shape[1], dtype=torch.int64, device=self.device)
        self._changed: set[int] = set()  # the slots whose lines in the table are out of date

    @property
    def slots(self) -> int:
        return len(self.held)

    @property
    def finite(self) -> bool:
        """Whether every key and value fitted float16. This waits for the device."""
        return bool(self.fits)

    def attach(self, block: KVBlock, tokens: int, shift: int, /) -> None:
        CpuContext(self.shape, self.pages.policy(), choose_kernels()).attach(block, tokens, shift)  # for its checks
        self.close()
        copy = DeviceBlock.of(block, self.shape[2], self.device)
        usual = (copy.widths == (self.pages.key_bits, self.pages.value_bits)).all(-1)
        self.is_mixed |= not (usual | (copy.widths == EXACT_BITS).all(-1)).all()
        self._add(Slot(self.length, tokens, shift, sealed=copy))
        self.length += tokens

    def close(self) -> None:
        if self.held and self.held[-1].is_open:
            self._close_slot()
        self._keep_exact_from(self.slots)
        self._retractable = 0

    def mark(self, start: int, landmarks: list[int], /) -> None:
        self._landmarks[bisect_left(self._landmarks, start) :] = landmarks

    def retract(self, tokens: int, /) -> None:
        if not 0 <= tokens <= self._retractable:
            raise ValueError("only tokens of the latest decoding run can be taken back")
        self._retractable -= tokens
        self.length -= tokens
        while tokens and tokens >= self.held[-1].tokens:
            tokens -= self.held.pop().tokens
        if tokens:
            slot = self.held[-1]
            assert slot.exact
            slot.tokens, slot.sealed, slot.is_open = slot.tokens - tokens, None, True
            for side in slot.exact.numbers():  # a short block's spare tokens are sealed and stored with it
                side[:, :, slot.tokens :].zero_()
        if self._sealed_to >= self._closed_slots():
            self._sealed_to, self._sealing = self._closed_slots(), None

    def sealed(self, slot: int, /) -> KVBlock:
        if not 0 <= slot < self._closed_slots():
            raise IndexError("the slot has no sealed block")
        return self.span(slot)[0]

    def span(self, index: int, /) -> tuple[KVBlock, int, int]:
        """Return a copy of a slot's block, which is the exact one while it is open, with its tokens and shift."""
        slot = self.held[index]
        self._seal_to(min(index + 1, self._closed_slots()))
        block = slot.sealed or slot.exact
        assert block
        return block.download(), slot.tokens, slot.shift

    def extend(self, tokens: int, row: int, decoding: bool) -> ReservedRun:
        """Reserve slots for new tokens. The caller then writes each layer, and calls `settle`."""
        run, size = ReservedRun(self, row, self.length, tokens, self._closed_slots(), decoding), self.pages.size
        while tokens:
            if self._closed_slots() == self.slots:
                self._add(Slot(self.length, 0, exact=DeviceBlock.blank(self.shape, size, self.device), is_open=True))
            taken = min(tokens, size - self.held[-1].tokens)
            self.held[-1].tokens += taken
            self.length += taken
            tokens -= taken
            if self.held[-1].tokens == size:
                self._close_slot()
        self._seal_to(min(run.first_slot, run.crossed.stop))
        self._seal_to(run.first_slot, wait=False)
        return run

    def seal_layer(self, run: ReservedRun, layer: int) -> None:
        """Seal what the run has just written and is about to attend on. This waits for the device, if there is any."""
        slots = {index: slot for index in run.crossed if (slot := self.held[index]).sealed is not slot.exact}
        sealings = [self._start_sealing(slot, slice(layer, layer + 1)) for slot in slots.values()]
        for sealing in sealings:
            sealing.encoding()
        for slot, sealing in zip(slots.values(), sealings, strict=True):
            slot.sealed = slot.sealed.followed_by(sealing.result()) if slot.sealed else sealing.result()
        self._changed.update(slots)

    def settle(self, run: ReservedRun) -> None:
        # A decoding run may be taken back, so it keeps what its first token saw exact.
        self._keep_exact_from(run.first_slot - run.recent if run.decoding else self.slots - 1)
        self._retractable = run.tokens if run.decoding else 0

    def table(self) -> Tensor:
        """Update and return the page table, as [slot][field]. Its address changes only when slots have been added."""
        if self.slots > len(self._table):
            larger = zeros(2 * self.slots, self._table.shape[1], dtype=torch.int64, device=self.device)
            larger[: len(self._table)] = self._table
            self._table = larger
        if changed := [index for index in self._changed if index < self.slots]:
            lines = np.stack([self._line(self.held[index]) for index in changed])
            self._table.index_copy_(0, upload(np.array(changed), self.device), upload(lines, self.device))
        self._changed.clear()
        return self._table

    def _line(self, slot: Slot) -> NDArray[np.int64]:
        line = np.zeros(self._table.shape[1], np.int64)
        # An open block's spare tokens come after every query, so its line need not change with each token.
        line[[START, TOKENS, SHIFT]] = slot.start, self.pages.size if slot.is_open else slot.tokens, slot.shift
        if slot.exact:
            line[ORIGINAL] = slot.exact.entries()[0]
        if slot.sealed:
            entries = slot.sealed.entries()
            line[SEALED : SEALED + len(entries)] = entries
        return line

    def _closed_slots(self) -> int:
        """Count the slots that take no more tokens."""
        return self.slots - 1 if self.held and self.held[-1].is_open else self.slots

    def _add(self, slot: Slot) -> None:
        self._changed.add(self.slots)
        self.held.append(slot)
        if not slot.exact:
            self.exact_from = self._sealed_to = self.slots

    def _close_slot(self) -> None:
        slot, pages = self.held[-1], self.pages
        slot.is_open = False
        if self.slots <= pages.first or (not pages.selector and pages.key_bits == pages.value_bits == EXACT_BITS):
            slot.sealed = slot.exact
        self._changed.add(self.slots - 1)

    def _start_sealing(self, slot: Slot, layers: slice) -> Sealing:
        assert slot.exact
        return Sealing(slot.exact, layers, slot.start, slot.tokens, self._landmarks, self.pages, self.fits)

    def _seal_to(self, end: int, *, wait: bool = True) -> None:
        while self._sealed_to < end:
            slot = self.held[self._sealed_to]
            if not slot.sealed or len(slot.sealed.widths) < self.shape[0]:  # short of layers, if its run failed
                self._sealing = self._sealing or self._start_sealing(slot, slice(None))
                if not wait and not self._sealing.is_ready():
                    return
                slot.sealed, self._sealing = self._sealing.result(), None
                self._changed.add(self._sealed_to)
            self._sealed_to += 1

    def _keep_exact_from(self, first: int) -> None:
        self._seal_to(first)
        for slot in self.held[self.exact_from : max(first, 0)]:
            slot.exact = None
        self.exact_from = max(self.exact_from, first)
