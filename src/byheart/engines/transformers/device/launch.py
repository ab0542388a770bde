"""The Triton back end's host side: it cuts runs into tiles, and launches three kernels for each layer."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import next_power_of_2

from byheart.engines.transformers.device.blocks import upload, zeros
from byheart.engines.transformers.device.context import SEALED, ReservedRun
from byheart.engines.transformers.device.kernels import PARTIAL_EXTRA, append, merge
from byheart.engines.transformers.device.layer import Layer
from byheart.engines.transformers.device.sweep import sweep

# Decoding gives each program one warp, which then needs no barrier between warps, and the fewest rows that a tensor
# core takes. Reading shares each unpacked page among four warps and many more rows.
MIN_ROWS, PREFILL_WARPS = 8, 4
WARPS_PER_SM = 8  # that fit, with 255 registers for each thread
MAX_PARTS, MAX_MERGED = 256, 2**15  # the parts, and all their numbers, that fit one program's registers


class LaunchConfig(NamedTuple):
    """What the tiles of one launch share."""

    size: int
    key_bits: int  # 0 where pages differ in their widths
    value_bits: int
    rows: int
    warps: int


class TritonBackend:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        is_cuda = device.type == "cuda"  # otherwise this is Triton's interpreter
        self._index = device.index if is_cuda else -1  # Triton launches on the current device; -1 leaves that alone
        self._processors = torch.cuda.get_device_properties(device).multi_processor_count if is_cuda else 1
        # A graph holds the addresses of these, so none is ever dropped.
        self._buffers: dict[tuple[LaunchConfig, int], Tensor] = {}
        self._rope_tables: dict[Hashable, Tensor] = {}
        self._runs: Sequence[ReservedRun] = ()
        self._tiles: dict[LaunchConfig, Tensor] = {}
        self._group = self._line = 0

    def begin(self, runs: Sequence[ReservedRun], group: int) -> Hashable:
        shape = runs[0].context.shape
        self._runs, self._group, self._line, self._tiles = runs, group, SEALED + shape[0] * shape[1], {}
        listed: dict[LaunchConfig, list[tuple[int, ...]]] = defaultdict(list)
        for run in runs:
            config = _launch_config(run, group)
            listed[config] += _tiles(run, config.rows // group)
        for config, tiles in listed.items():
            if (key := (config, len(tiles))) not in self._buffers:
                self._buffers[key] = zeros(len(tiles), len(tiles[0]), dtype=torch.int64, device=self._device)
            self._tiles[config] = self._buffers[key].copy_(upload(np.array(tiles), self._device))
        return shape, group, frozenset((config, len(tiles)) for config, tiles in listed.items())

    def append(self, layer: Layer) -> None:
        _, heads, dim = layer.keys.shape
        keys, values = ((x, *x.stride()[:2]) for x in (layer.keys, layer.values))
        with torch.cuda.device(self._index):
            for config, tiles in self._tiles.items():
                append[len(tiles), heads, config.rows // self._group](
                    tiles, *keys, *values, layer.index * heads, self._line, config.size, dim, num_warps=1
                )

    def attend(self, layer: Layer, outputs: Tensor) -> None:
        for run in self._runs:
            run.context.table()  # reading has just sealed this layer's pages
        (_, heads, dim), group = layer.keys.shape, self._group
        if (key := (dim, layer.rope.split, *layer.rope.frequencies)) not in self._rope_tables:
            self._rope_tables[key] = upload(layer.rope_table(), self._device)
        queries = layer.queries, *layer.queries.stride()[:2], self._rope_tables[key]
        log2_e, padded = math.log2(math.e), next_power_of_2(dim)
        scoring = layer.scale * log2_e, layer.cap * log2_e or None, layer.window
        with torch.cuda.device(self._index):
            for config, tiles in self._tiles.items():
                # As many programs as run at once, whatever the contexts' lengths.
                programs = self._processors * WARPS_PER_SM // config.warps
                parts = min(max(programs // (len(tiles) * heads), 1), MAX_PARTS, MAX_MERGED // padded)
                sizes = len(tiles), heads, config.rows, parts, dim + PARTIAL_EXTRA.value
                partials = outputs.new_empty(sizes, dtype=torch.float32)
                constants = self._line, config.size, dim, group, config.rows, config.key_bits, config.value_bits
                sweep[len(tiles), heads, parts](
                    tiles, *queries, partials, *scoring, layer.index * heads, *constants, num_warps=config.warps
                )
                most = next_power_of_2(parts)
                warps = min(max(most * padded // 2048, 1), 16)
                merge[len(tiles), heads, config.rows](
                    tiles, partials, outputs, parts, dim, group, config.rows, most, num_warps=warps
                )

    def end(self) -> None:
        self._runs = ()


def _launch_config(run: ReservedRun, group: int) -> LaunchConfig:
    context, pages = run.context, run.context.pages
    widths = (0, 0) if context.is_mixed else (pages.key_bits, pages.value_bits)
    rows = max(MIN_ROWS, next_power_of_2(group))
    if (rows == MIN_ROWS and run.tokens * group <= 2 * rows) or run.tokens == 1:
        return LaunchConfig(pages.size, *widths, rows, 1)
    return LaunchConfig(pages.size, *widths, max(rows, 64 if context.shape[2] <= 128 else 32), PREFILL_WARPS)


def _tiles(run: ReservedRun, most: int) -> list[tuple[int, ...]]:
    """Cut a run into tiles, with the fields of kernels.py. None spans two slots, so its tokens see the same blocks."""
    addresses, exact_from = (run.context.table().data_ptr(), run.context.fits.data_ptr()), run.context.exact_from
    return [
        (*addresses, run.row + at - run.position, min(most, end - at), own, at, max(own - run.recent, exact_from))
        for own, first, end in run.pieces()
        for at in range(first, end, most)
    ]
