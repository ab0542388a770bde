"""Widths for each head of a model that nobody calibrated, from how much its attention depends on distant pages."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from byheart._native import KVBlock
from byheart.pages.formats import PAGE_TOKENS, Shape
from byheart.pages.selector import Selector

Floats = NDArray[np.float32]

# Each profile's mean width, and the least. A head that the probe left idle may work on other text.
PROFILES = {"quality": (5.8, 5), "default": (4.8, 4), "small": (3.3, 3)}
WIDEST = 8
_VALUE_NOISE = 0.01  # what 4 bits add to a value, as a share of its square


def head_errors(shape: Shape, blocks: Sequence[KVBlock], queries: Floats) -> Floats:
    """How far, squared, 4 bits in the distant pages would move attention's output: [layer][head][keys, values].

    `blocks` are exact, and `queries` are those of the last, as [layer][token][query head][channel]. The first block,
    which stays exact, and the one before the last, which every head looks at, do not count as distant.
    """
    layers, heads, dim = shape
    tokens, group = queries.shape[1], queries.shape[2] // heads
    distant = slice(PAGE_TOKENS, (len(blocks) - 2) * PAGE_TOKENS)
    positions = np.arange(len(blocks) * PAGE_TOKENS)
    unseen = positions > positions[-PAGE_TOKENS:][:tokens].repeat(group)[:, None]
    errors = np.empty((layers, heads, 2), np.float32)
    for layer in range(layers):
        parts = [KVBlock((1, heads, dim), block.bytes().reshape(layers, -1)[layer]).decode()[:, 0] for block in blocks]
        keys, values = np.concatenate(parts, 2)  # [head][token][channel]
        rows = queries[layer].reshape(tokens, heads, group, dim).swapaxes(0, 1).reshape(heads, -1, dim)
        scores = np.where(unseen, -np.inf, rows @ keys.mT)
        weights = np.exp(scores - scores.max(2, keepdims=True))
        weights /= weights.sum(2, keepdims=True)
        outputs, squares, far = weights @ values, weights[..., distant] ** 2, values[:, distant]

        # Noise in a score pulls the output towards that token's value, or away from it.
        steps = np.ptp(keys[:, distant].reshape(heads, -1, PAGE_TOKENS, dim), 2) / 15
        score_noise = (rows**2 * (steps**2 / 12).mean(1, keepdims=True)).sum(2)
        lengths = (far**2).sum(2)[:, None]
        distances = lengths + (outputs**2).sum(2, keepdims=True) - 2 * outputs @ far.mT
        by_keys = score_noise * (squares * distances).sum(2)
        by_values = _VALUE_NOISE * (squares * lengths).sum(2)
        errors[layer] = np.stack([by_keys, by_values], 2).mean(1) / max(lengths.mean(), 1e-30)
    return errors


def allocate(errors: Floats, profile: str) -> Selector:
    """Each bit goes to the side of a head with the largest error, of which it leaves a quarter."""
    mean, least = PROFILES[profile]
    gains = errors[..., None] / 4.0 ** np.arange(WIDEST - least)
    given = np.argsort(-gains, None, kind="stable")[: int((mean - least) * errors.size)]
    widths = least + np.bincount(given // gains.shape[-1], minlength=errors.size).reshape(errors.shape)
    return Selector.table(widths, _name(profile))


def allocate_evenly(shape: Shape, profile: str) -> Selector:
    """Where the heads cannot be probed, all get about a bit more than the profile's mean."""
    mean = round(PROFILES[profile][0])
    return Selector.table(np.broadcast_to([mean + 1, mean], (*shape[:2], 2)), _name(profile))


def _name(profile: str) -> str:
    """Pages name their own widths, so those of machines whose probes differ a little serve each other."""
    return f"probed {profile}"
