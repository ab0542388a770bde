"""Triton: the kernels before and after `sweep`, and what the three share.

Whatever changes from step to step is read from device memory, by way of the tiles, so a CUDA graph can replay them.
"""

import triton
import triton.language as tl

from byheart.engines.transformers.device import blocks, context
from byheart.engines.transformers.device.unpack import padded

EXACT, HEADER = tl.constexpr(blocks.EXACT_BITS), tl.constexpr(blocks.HEADER_BYTES)
START, TOKENS, SHIFT = tl.constexpr(context.START), tl.constexpr(context.TOKENS), tl.constexpr(context.SHIFT)
ORIGINAL, SEALED = tl.constexpr(context.ORIGINAL), tl.constexpr(context.SEALED)
# A tile is a few new tokens of one slot: the addresses of their context's table and `fits`, their first row in the
# batch, their count, their slot, the first one's position, and the first slot that they see exact.
TABLE, FITS, ROW, COUNT, OWN, POSITION, EXACT_FROM, TILE = map(tl.constexpr, range(8))
PARTIAL_EXTRA = tl.constexpr(16)  # after a part's sums: the row sum, the row max, and room to stay aligned
LOWEST = tl.constexpr(-1e29)


@triton.jit
def _rotate(x, DIM: tl.constexpr):
    """Apply the Hadamard rotation, in blocks of the largest power of two that divides the head."""
    channels = tl.arange(0, x.shape[0])
    for bit in tl.static_range(8):
        if DIM % (2 << bit) == 0:
            x = tl.gather(x, channels ^ 1 << bit, 0) + tl.where(channels >> bit & 1 != 0, -x, x)
    return x * (DIM & -DIM) ** -0.5


@triton.jit
def values_at(key_bits, SIZE: tl.constexpr, DIM: tl.constexpr):
    return HEADER + SIZE // 8 * DIM * key_bits + 3 * DIM * (key_bits != EXACT)


@triton.jit
def page_bytes(key_bits, value_bits, SIZE: tl.constexpr, DIM: tl.constexpr):
    return values_at(key_bits, SIZE, DIM) + SIZE // 8 * DIM * value_bits + SIZE * (value_bits != EXACT)


@triton.jit
def open_entry(entry):
    """Decode a page's address and widths: see DeviceBlock.entries."""
    page = tl.multiple_of((entry >> 10 << 5).to(tl.pointer_type(tl.uint8)), 32)
    return page, entry.to(tl.int32) >> 5 & 31, entry.to(tl.int32) & 31


@triton.jit
def load_entry(line, exact, page, SIZE: tl.constexpr, DIM: tl.constexpr):
    entry = tl.load(line + tl.where(exact, ORIGINAL, SEALED + page))
    return entry + tl.where(exact, page.to(tl.int64) * (page_bytes(EXACT, EXACT, SIZE, DIM) << 5), 0)


@triton.jit
def partial_at(row, part, parts, ROWS: tl.constexpr, DIM: tl.constexpr):
    """Where a row's result over one part is, in [tile][head][row][part][:]."""
    rows = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * ROWS + row
    return (rows.to(tl.int64) * parts + part) * (DIM + PARTIAL_EXTRA)


@triton.jit(do_not_specialize=["first_page"])
def append(
    tiles,
    keys,
    key_stride,
    key_head_stride,
    values,
    value_stride,
    value_head_stride,
    first_page,
    LINE: tl.constexpr,
    SIZE: tl.constexpr,
    DIM: tl.constexpr,
):
    tile, head, token = tiles + tl.program_id(0) * TILE, tl.program_id(1).to(tl.int64), tl.program_id(2)
    if token < tl.load(tile + COUNT):
        line = tl.load(tile + TABLE).to(tl.pointer_type(tl.int64)) + tl.load(tile + OWN) * LINE
        page, _, _ = open_entry(load_entry(line, True, first_page + head, SIZE, DIM))
        numbers = (page + HEADER).to(tl.pointer_type(tl.float16))
        row, place = tl.load(tile + ROW) + token, tl.load(tile + POSITION) - tl.load(line + START) + token
        channels = padded(DIM)
        key = tl.load(keys + row * key_stride + head * key_head_stride + channels).to(tl.float16)
        value = tl.load(values + row * value_stride + head * value_head_stride + channels).to(tl.float16)
        value = _rotate(value.to(tl.float32), DIM).to(tl.float16)
        tl.store(numbers + channels * SIZE + place, key)
        tl.store(numbers + (SIZE + place) * DIM + channels, value)
        fits = (tl.abs(key.to(tl.float32)) < float("inf")) & (tl.abs(value.to(tl.float32)) < float("inf"))
        tl.store(tl.load(tile + FITS).to(tl.pointer_type(tl.uint8)), 0, mask=tl.min(fits.to(tl.int32)) == 0)


@triton.jit(do_not_specialize=["parts"])
def merge(
    tiles, partials, outputs, parts, DIM: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr, PARTS: tl.constexpr
):
    """Combine the parts' results for one row of a tile, and rotate the values back."""
    tile, head, row = tiles + tl.program_id(0) * TILE, tl.program_id(1), tl.program_id(2)
    if row < tl.load(tile + COUNT) * GROUP:
        each, channels = tl.arange(0, PARTS), padded(DIM)
        results = partials + partial_at(row, each, parts, ROWS, DIM)
        row_sum = tl.load(results + DIM, mask=each < parts, other=0)
        row_max = tl.load(results + DIM + 1, mask=each < parts, other=LOWEST)
        sums = tl.load(results[:, None] + channels[None, :], mask=(row_sum > 0)[:, None], other=0)
        shares = tl.exp2(row_max - tl.max(row_max))
        output = _rotate(tl.sum(sums * shares[:, None], 0) / tl.sum(row_sum * shares), DIM)
        token = tl.load(tile + ROW) + row // GROUP
        tl.store(outputs + ((token * tl.num_programs(1) + head) * GROUP + row % GROUP) * DIM + channels, output)
