"""Finds a model's heads and each layer's RoPE, by watching one token pass through it at three positions.

Alone in its sequence, a token attends only to itself. So each layer gets the same input at every position, and its
queries and keys differ by just that layer's RoPE.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from byheart.engines.transformers.interface import KeylessCache, forward, unsupported
from byheart.engines.transformers.states import StateCodec
from byheart.pages import Rope, Shape

CHANNEL_STEP, MAX_CHANNELS = 32, 256  # the head sizes that pages have
FARTHEST = 2**16  # past this, transformers' float32 angles are too coarse to compare with
TOLERANCE = 0.03  # of a vector's length; bfloat16 rounds by about 0.004
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "hybrid", "hybrid_sliding"}
_OTHER_LAYERS = {"linear_attention", "conv", "moe", "mlp"}


class LayerRope(NamedTuple):
    rope: Rope
    first: int = 0  # the first channel that is rotated


NO_ROPE = LayerRope(Rope([], False))


@dataclass(frozen=True)
class Layout:
    shape: Shape  # with the head size rounded up to one that pages have
    group: int  # query heads for each KV head
    ropes: list[LayerRope]  # for each attention layer
    movable: bool
    states: StateCodec


@torch.inference_mode()
def probe(model: Any, window: int) -> Layout:
    config = model.config.get_text_config(decoder=True)
    if strange := set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS - _OTHER_LAYERS:
        raise unsupported(f"it has layers of the type {min(strange)}")
    seen: list[list[Tensor]] = []  # [layer][queries, keys, values][position][head][channel]

    def watch(queries: Tensor, keys: Tensor, values: Tensor, *_: float) -> Tensor:
        seen.append([each[:, :, 0].cpu().double() for each in (queries, keys, values)])
        return values.repeat_interleave(queries.shape[1] // values.shape[1], dim=1).transpose(1, 2)

    cache, positions = KeylessCache(config), torch.tensor([0, min(37, window - 1), min(window, FARTHEST) - 1])
    forward(model, [[config.vocab_size // 3]] * 3, positions[:, None].tolist(), [], cache, watch)
    heads = {(queries.shape[1], keys.shape[1]) for queries, keys, _ in seen}
    if len(heads) != 1:
        raise unsupported("its layers differ in their heads" if heads else "it does not use the attention interface")
    ((query_heads, kv_heads),) = heads
    dim = max(each.shape[-1] for layer in seen for each in layer)
    if dim > MAX_CHANNELS:
        raise unsupported(f"its heads have more than {MAX_CHANNELS} channels")
    known = [buffer.tolist() for name, buffer in model.named_buffers() if name.endswith("inv_freq")]
    frequencies = [list(each) for each in dict.fromkeys(map(tuple, known))]
    ropes, states = [_find_rope(layer, positions, frequencies) for layer in seen], StateCodec(cache)
    shape = len(seen), kv_heads, dim + -dim % CHANNEL_STEP
    movable = all(ropes) and not states.size
    return Layout(shape, query_heads // kv_heads, [each or NO_ROPE for each in ropes], movable, states)


def _find_rope(layer: list[Tensor], positions: Tensor, frequencies: list[list[float]]) -> LayerRope | None:
    """Find the RoPE that explains all that changed with the position, if one does."""
    queries, keys, values = layer
    vectors = torch.cat([queries, keys], dim=1)
    errors = [(_error(vectors, positions, each), each) for each in _candidates(frequencies, keys.shape[-1])]
    error, best = min(errors, key=lambda pair: pair[0])
    return best if max(error, _error(values, positions, NO_ROPE)) <= TOLERANCE else None


def _candidates(frequencies: list[list[float]], dim: int) -> Iterator[LayerRope]:
    yield NO_ROPE
    for each in frequencies:
        if (spare := dim - 2 * len(each)) >= 0:
            yield from (LayerRope(Rope(each, split), first) for split in (True, False) for first in sorted({0, spare}))


def _error(vectors: Tensor, positions: Tensor, layer_rope: LayerRope) -> float:
    """Measure how far `vectors`, rotated back to position 0, lie from those that were made there."""
    frequencies = torch.tensor(layer_rope.rope.frequencies, dtype=torch.float64)
    pairs = torch.arange(len(frequencies))
    a, b = (pairs, pairs + len(pairs)) if layer_rope.rope.split else (2 * pairs, 2 * pairs + 1)
    angles = positions[:, None, None] * frequencies
    back = vectors.roll(-layer_rope.first, -1)
    x, y = back[..., a], back[..., b]
    back[..., a], back[..., b] = x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin()
    return float((back - back[0]).flatten(1).norm(dim=1).max() / back[0].norm())
