"""What both architectures share: the packed weights, and the forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from byheart._ternary import Matrix, Operations
from byheart.engines.base import Logits, Step
from byheart.engines.ternary.checkpoint import Checkpoint, Floats, Int16Matrix, Packed
from byheart.engines.ternary.config import Config
from byheart.engines.ternary.detection import CONFIG
from byheart.errors import ModelError

_EPSILON = 1e-5
_MAX_ACTIVATION = 1e15  # beyond it, an RMSNorm's sum of squares may overflow
# What lets a layer's tokens see earlier ones. It takes the layer's number, and the output of its `mixer_in`.
Mixer = Callable[[int, Floats], Floats]


@dataclass(frozen=True)
class TernaryBlock:
    norm1: Floats
    mixer_in: Matrix  # down for ttt; q, k and v for llama
    mixer_out: Matrix  # up for ttt; o for llama
    norm2: Floats
    gate_up: Matrix  # gate and up
    down: Matrix


class Network:
    """A checkpoint's weights and its forward pass. It holds no sequence, so any thread may use it."""

    def __init__(
        self, config: Config, checkpoint: Checkpoint, operations: Operations, notes: Sequence[str] = ()
    ) -> None:
        self.config, self.operations, self._path = config, operations, checkpoint.path
        _check_config(config, checkpoint)
        self.blocks = [_block(config, checkpoint, f"layers.{layer}") for layer in range(config.layers)]
        self._norm = checkpoint.floats("norm_f.weight", config.hidden)
        self._embed = checkpoint.rows("embed.weight", config.vocabulary, config.hidden)
        self._head = checkpoint.rows("lm_head.weight", config.vocabulary, config.hidden)
        unread = sorted(checkpoint.unread.values())
        self.notes = [f"{len(unread)} of the checkpoint's tensors are not used, such as {unread[0]}."] if unread else []
        self.notes += notes

    def forward(self, tokens: Sequence[int], mix: Mixer) -> Floats:
        """Run the tokens through every block, giving [token][hidden]."""
        if not self.blocks:
            raise ModelError("The model has been closed. Load it again.")
        rows, multiply = np.asarray(tokens), self.operations.multiply
        x: Floats = self._embed.codes[rows] * self._embed.units[rows, None]
        projected = np.empty((len(x), self.blocks[0].mixer_in.rows), np.float32)
        gated = np.empty((len(x), self.blocks[0].gate_up.rows), np.float32)
        for layer, block in enumerate(self.blocks):
            projected.fill(0)
            multiply(block.mixer_in, x, projected, block.norm1, False)
            multiply(block.mixer_out, mix(layer, projected), x, None, False)
            gated.fill(0)
            multiply(block.gate_up, x, gated, block.norm2, False)
            multiply(block.down, gated, x, None, True)
        if not abs(x).max() < _MAX_ACTIVATION:
            remedy = f"Lower inner_lr in {CONFIG}" if self.config.inner_lr > 2 else "Check its weights and its memory"
            raise ModelError(f"The numbers in {self._path.parent} have overflowed. {remedy}.")
        return x

    def logits(self, x: Floats) -> Logits:
        normed = x * self._norm / np.sqrt(np.square(x).mean(axis=1, keepdims=True) + _EPSILON)
        logits = np.empty((len(x), self.config.vocabulary), np.float32)
        self.operations.score(self._head.codes, self._head.units, normed, logits)
        return logits

    def run(self, steps: Sequence[Step], mix: Mixer) -> list[Logits | None]:
        """Run the steps as one batch, through the lm_head too, and return each one's logits."""
        x = self.forward([token for step in steps for token in step.tokens], mix)
        ends = accumulate(len(step.tokens) for step in steps)
        counts = [_logit_rows(step) for step in steps]
        rows = [row for end, count in zip(ends, counts, strict=True) for row in range(end - count, end)]
        if not rows:
            return [None] * len(steps)
        parts = zip(steps, np.split(self.logits(x[rows]), list(accumulate(counts[:-1]))), strict=True)
        return [None if not step.logits else part if step.every else part[0] for step, part in parts]

    def close(self) -> None:
        """Free the weights, although someone may still hold the engine."""
        self.blocks, self._embed = [], Int16Matrix(np.empty((0, 0), np.int16), np.empty(0, np.float32))
        self._head = self._embed


def _logit_rows(step: Step) -> int:
    if not step.logits:
        return 0
    return len(step.tokens) if step.every else 1


def _check_config(config: Config, checkpoint: Checkpoint) -> None:
    """Catch the two mistakes of a config that the tensors' shapes do not show."""
    other, mark = ("llama", ".self_attn.") if config.arch == "ttt" else ("ttt", ".ttt.")
    for key, name in checkpoint.unread.items():
        if key.startswith(f"layers.{config.layers}."):
            raise ModelError(f"{checkpoint.path} has {name}, but num_layers is {config.layers}. Correct {CONFIG}.")
        if mark in key:
            raise ModelError(
                f"{checkpoint.path} has {name}, but its arch is {config.arch}. If it was trained as a ternary model, "
                f'put "arch": "{other}" in {CONFIG}. An ordinary model needs another engine.'
            )


def _block(config: Config, checkpoint: Checkpoint, stem: str) -> TernaryBlock:
    hidden, wide = config.hidden, config.intermediate

    def part(name: str, rows: int, columns: int = hidden) -> Packed:
        return checkpoint.ternary(f"{stem}.{name}", rows, columns)

    if config.arch == "ttt":
        mixer_in = _stack(hidden, part("ttt.down", config.state_size))
        mixer_out = _stack(config.state_size, part("ttt.up", hidden, config.state_size))
    else:
        size = config.head_size
        queries = _paired(part("self_attn.q_proj", hidden), size)
        keys = _paired(part("self_attn.k_proj", config.kv_heads * size), size)
        mixer_in = _stack(hidden, queries, keys, part("self_attn.v_proj", config.kv_heads * size))
        mixer_out = _stack(hidden, part("self_attn.o_proj", hidden))
    return TernaryBlock(
        checkpoint.floats(f"{stem}.norm1.weight", hidden),
        mixer_in,
        mixer_out,
        checkpoint.floats(f"{stem}.norm2.weight", hidden),
        _stack(hidden, part("mlp.gate_proj", wide), part("mlp.up_proj", wide)),
        _stack(wide, part("mlp.down_proj", hidden, wide)),
    )


def _stack(columns: int, *parts: Packed) -> Matrix:
    matrix = Matrix(columns)
    for part in parts:
        matrix.append(*part)
    return matrix


def _paired(part: Packed, head_size: int) -> Packed:
    """Reorder rows so that the two channels of each RoPE pair are neighbours. Doing so to q and k keeps the scores."""
    packed, scales = part
    order = np.arange(len(packed)).reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()
    return packed[order], scales
