"""The `ttt` architecture, whose layers keep all that they have read in one small matrix each."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from byheart.engines.base import MOST_LOGITS, Adapter, Logits, SnapshotEngine, Step, Tokenizer
from byheart.engines.ternary.checkpoint import Floats
from byheart.engines.ternary.detection import CONFIG
from byheart.engines.ternary.network import Mixer, Network
from byheart.engines.ternary.states import States, read_states
from byheart.errors import InputError, ModelError
from byheart.settings import Settings

DEFAULT_WINDOW = 2**22  # the model has none; this bounds the memory that one prompt's tokens take


class TttEngine(SnapshotEngine):
    reason = "the model has a state of fixed size, and no keys and values"
    trimmable = False

    def __init__(self, network: Network, tokenizer: Tokenizer, weights: str, settings: Settings) -> None:
        config = network.config
        self.network, self.tokenizer, self.notes = network, tokenizer, network.notes
        self.origin = weights
        self.identity = f"ternary 1 {weights} ttt {config.inner_lr!r}"
        self.window, self.batch = settings.context or DEFAULT_WINDOW, settings.batch
        self.longest_answer = config.positions  # a model that has no ending token would otherwise hardly stop
        self._shape = (config.layers, config.state_size, config.state_size)
        self._states: States | None = None  # None while the sequence is empty
        self._memory = functools.lru_cache(settings.adapters)(functools.partial(_read_memory, self._shape[:2]))

    def run(self, steps: Sequence[Step]) -> list[Logits | None]:
        (step,) = steps
        if self._states is None:
            self._states = self._copy(self._memory(step.adapter) if step.adapter else None)
        return self.network.run(steps, self._mixer(self._states))

    def save(self) -> NDArray[np.uint8]:
        return np.empty(0, np.uint8) if self._states is None else self._states.flatten().view(np.uint8)

    def restore(self, state: NDArray[np.uint8]) -> bool:
        self._states = None
        if len(state) == 4 * np.prod(self._shape):
            states = state.copy().view(np.float32).reshape(self._shape)
            self._states = states if np.isfinite(states).all() else None
        return self._states is not None or not len(state)

    def trim(self, tokens: int) -> None:
        if tokens == 0:
            self._states = None

    @contextmanager
    def holding(self, adapter: Adapter) -> Iterator[None]:
        self._memory(adapter)  # a bad one is refused before the sequence is touched
        yield

    def close(self) -> None:
        self._memory.cache_clear()
        self.network.close()

    def learn(self, tokens: Sequence[int], start: States | None = None) -> States:
        """Return the states after `tokens`. Like `losses`, it changes neither `start` nor the engine's sequence."""
        if not self.network.config.inner_lr:
            raise ModelError(f"This model's inner_lr is 0, so it learns nothing. Set the trained one in its {CONFIG}.")
        states = self._copy(start)
        for first in range(0, len(tokens), self.batch):
            self.network.forward(tokens[first : first + self.batch], self._mixer(states))
        if not np.isfinite(states).all():  # the last update shows in no output
            raise ModelError(f"The model's states have overflowed. Lower inner_lr in its {CONFIG}.")
        return states

    def losses(self, tokens: Sequence[int], start: States | None = None) -> NDArray[np.float64]:
        """Compute the loss of each token but the first, in nats. A copy of the states goes on learning meanwhile."""
        mix, losses = self._mixer(self._copy(start)), np.empty(max(len(tokens) - 1, 0))
        for first in range(0, len(losses), MOST_LOGITS):
            some = tokens[first : first + MOST_LOGITS + 1]
            logits = self.network.logits(self.network.forward(some[:-1], mix))
            logits -= logits.max(axis=1, keepdims=True)
            chosen = logits[np.arange(len(logits)), np.asarray(some[1:])]
            losses[first : first + MOST_LOGITS] = np.log(np.exp(logits).sum(axis=1, dtype=np.float64)) - chosen
        return losses

    def _copy(self, start: States | None) -> States:
        if start is None:
            return np.zeros(self._shape, np.float32)
        if start.shape != self._shape:
            raise InputError(f"The states are {list(start.shape)}, not {list(self._shape)}. Use this model's own.")
        return np.array(start, np.float32, order="C")

    def _mixer(self, states: States) -> Mixer:
        update, rate = self.network.operations.update, self.network.config.inner_lr

        def mix(layer: int, features: Floats) -> Floats:
            outputs = np.empty_like(features)
            update(states[layer], features, outputs, rate)
            return outputs

        return mix


def _read_memory(shape: tuple[int, int], adapter: Adapter) -> States:
    states = read_states(adapter.path, shape, adapter.name)
    if not adapter.is_current():  # its snapshots would be stored under the old file's digest
        raise ModelError(f"The memory {adapter.name or adapter.path} changed while this request waited. Ask again.")
    return states * np.float32(adapter.scale)
