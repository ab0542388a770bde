"""The `llama` architecture, attending on our pages."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from byheart._ternary import WORKER_POOL
from byheart.engines.base import Adapter, Logits, PagedEngine, Step, Tokenizer
from byheart.engines.ternary.checkpoint import Floats
from byheart.engines.ternary.network import Mixer, Network
from byheart.errors import InputError
from byheart.pages import Attention, Rope, choose_kernels
from byheart.settings import Settings

_HEAD_STEP = 32  # pages hold heads of a multiple of this size


class LlamaEngine(PagedEngine):
    """Runs a ternary llama model. Heads are padded with zeros, which add nothing to a score or an output."""

    sequences = 16
    movable = True
    reason = "the ternary engine attends on them itself"

    def __init__(self, network: Network, tokenizer: Tokenizer, weights: str, settings: Settings) -> None:
        config, size = network.config, network.config.head_size
        self.network, self.tokenizer, self.origin, self.notes = network, tokenizer, weights, network.notes
        if settings.snapshots:
            self.notes.append("Snapshots were asked for, but a ternary llama model always runs on pages.")
        self.identity = f"ternary 1 {weights} llama {config.heads} {config.rope_theta!r}"
        self.window, self.batch = min(settings.context or config.positions, config.positions), settings.batch
        self.shape = (config.layers, config.kv_heads, size + -size % _HEAD_STEP)
        self.kernels = choose_kernels(settings.kernels)
        self._frequencies = config.rope_theta ** (-np.arange(0, size, 2) / size)
        self._rope = Rope(self._frequencies.tolist(), False)  # the network has put each pair side by side
        self._attention = Attention(self.kernels, settings.threads, WORKER_POOL)

    def run(self, steps: Sequence[Step]) -> list[Logits | None]:
        if adapter := steps[0].adapter:
            raise _no_adapter(adapter)
        runs = [(step.context, len(step.tokens), step.decoding) for step in steps if step.context]
        positions = np.concatenate([context.length + np.arange(tokens) for context, tokens, _ in runs])
        self._mark_landmarks(steps)
        self._attention.begin(runs, self.network.config.heads // self.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):  # the context and the network report what overflows
            logits = self.network.run(steps, self._mixer(positions))
        self._attention.end()
        return logits

    @property
    def attention_seconds(self) -> float:
        return self._attention.seconds

    def holding(self, adapter: Adapter) -> AbstractContextManager[None]:
        raise _no_adapter(adapter)

    def close(self) -> None:
        self.network.close()

    def _mixer(self, positions: NDArray[np.int64]) -> Mixer:
        config, tokens, (_, kv_heads, padded) = self.network.config, len(positions), self.shape
        heads, size = config.heads, config.head_size
        rotations = np.exp(1j * np.outer(positions, self._frequencies)).astype(np.complex64)[:, None]
        queries, outputs = np.zeros((2, tokens, heads, padded), np.float32)
        halves = np.zeros((tokens, 2 * kv_heads, padded), np.float16)
        keys, values = halves[:, :kv_heads], halves[:, kv_heads:]

        def mix(layer: int, projected: Floats) -> Floats:
            split = projected.reshape(tokens, -1, size)  # [token][the heads of queries, keys and values][channel]
            rotated = split[:, : heads + kv_heads].view(np.complex64)
            rotated *= rotations
            queries[..., :size], halves[..., :size] = split[:, :heads], split[:, heads:]
            self._attention.attend(queries, keys, values, outputs, size**-0.5, self._rope, 0.0, 0)
            attended: Floats = np.ascontiguousarray(outputs[..., :size]).reshape(tokens, -1)
            return attended

        return mix


def _no_adapter(adapter: Adapter) -> InputError:
    name = adapter.name or adapter.path
    return InputError(f"A ternary llama model takes no adapter or memory, such as {name}. Use a pack, or a ttt model.")
