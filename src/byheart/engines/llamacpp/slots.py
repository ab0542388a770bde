"""The recurrent states of contexts, in llama.cpp's sequences."""

import weakref

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from byheart.engines.llamacpp.decoder import Decoder
from byheart.pages import Context

State = NDArray[np.uint8]
RECURRENT_ONLY = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
# A magic number, a sequence, a count of cells, a position and a count of sequences. llama.cpp trusts these, so they
# are never stored. It checks the sizes in the rest, which is otherwise all float32.
HEADER_BYTES = 20


class StateSlots:
    """Gives each context one of llama.cpp's sequences. When they run out, the idlest one's state is copied aside."""

    def __init__(self, decoder: Decoder, count: int) -> None:
        """The decoder must have just run sequence 0, whose state shows what one looks like."""
        self._decoder, self._count = decoder, count
        self._assigned: weakref.WeakKeyDictionary[Context, int] = weakref.WeakKeyDictionary()  # the latest last
        self._aside: weakref.WeakKeyDictionary[Context, State] = weakref.WeakKeyDictionary()
        example = self._read(0)
        self._header, self._size = example[:HEADER_BYTES].copy(), len(example) - HEADER_BYTES

    def of(self, context: Context) -> int:
        """The sequence that holds the context's state, ready for its next step."""
        if context in self._assigned:
            last = llama.llama_memory_seq_pos_max(self._decoder.memory, self._assigned[context])
            if last in (-1, context.length - 1):
                slot = self._assigned[context] = self._assigned.pop(context)
                return slot
            self._set_aside(context)  # llama.cpp refuses a gap in positions
        slot = self._assigned[context] = self._vacate()
        if context in self._aside:
            self._write(slot, self._aside.pop(context))
        return slot

    def trim(self, slot: int) -> None:
        """Drop a step's keys from llama.cpp's cache. The last token's stay, since the state would go with them."""
        memory = self._decoder.memory
        llama.llama_memory_seq_rm(memory, slot, 0, max(llama.llama_memory_seq_pos_max(memory, slot), 0))

    def save(self, context: Context) -> State:
        return self._aside[context] if context in self._aside else self._read(self._assigned[context])[HEADER_BYTES:]

    def load(self, context: Context, state: State) -> bool:
        if len(state) != self._size or not np.isfinite(state.view(np.float32)).all():
            return False
        if context in self._assigned:
            self._set_aside(context)
        slot = self._vacate()
        if not self._write(slot, state):
            return False
        self._assigned[context] = slot
        self._aside.pop(context, None)
        return True

    def _vacate(self) -> int:
        if len(self._assigned) == self._count:
            self._set_aside(next(iter(self._assigned)))
        slot = min(set(range(self._count)) - set(self._assigned.values()))
        llama.llama_memory_seq_rm(self._decoder.memory, slot, -1, -1)
        return slot

    def _set_aside(self, context: Context) -> None:
        self._aside[context] = self.save(context)
        del self._assigned[context]

    def _read(self, slot: int) -> State:
        return self._decoder.get_state(slot, RECURRENT_ONLY)

    def _write(self, slot: int, state: State) -> bool:
        return self._decoder.set_state(np.concatenate([self._header, state]), slot, RECURRENT_ONLY)
