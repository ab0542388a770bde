"""Triton: attention on one part of a context, straight on the pages' codes."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from byheart.engines.transformers.device.kernels import (
    COUNT,
    EXACT,
    EXACT_FROM,
    HEADER,
    LOWEST,
    OWN,
    POSITION,
    ROW,
    SHIFT,
    START,
    TABLE,
    TILE,
    TOKENS,
    load_entry,
    open_entry,
    page_bytes,
    partial_at,
    values_at,
)
from byheart.engines.transformers.device.unpack import (
    CODE_UNIT,
    INTERPRETED,
    codes,
    dealt,
    halves,
    in_order,
    matmul,
    padded,
)

LOG2_E, TURN = tl.constexpr(1.4426950408889634), tl.constexpr(6.283185307179586)


@triton.jit
def _queries(rows, rope, shift, scale, DIM: tl.constexpr):
    """Load queries as [row][channel], rotated back by `shift`, which is the same as moving the keys on by it."""
    channels = padded(DIM)
    x = tl.load(rows[:, None] + channels[None, :]).to(tl.float32)
    if shift != 0:
        turns = shift * tl.load(rope + channels)
        angles = (turns - tl.floor(turns + 0.5)).to(tl.float32) * TURN
        if INTERPRETED:
            cosines, sines = tl.cos(angles), tl.sin(angles)
        else:  # good to 2**-21 within half a turn, and a fiftieth of the code
            cosines, sines = libdevice.fast_cosf(angles), libdevice.fast_sinf(angles)
        partners = tl.load(rope + DIM + channels).to(tl.int32)[None, :].broadcast_to(x.shape)
        x = x * cosines[None, :] + tl.gather(x, partners, 1) * sines[None, :]
    return tl.where(tl.arange(0, x.shape[1])[None, :] < DIM, x * scale, 0).to(tl.float16)


@triton.jit
def _scores(page, bits, queries, SIZE: tl.constexpr, DIM: tl.constexpr):
    """Score a page, as [token, dealt][row]. Each channel's step goes into the queries, so codes need no scaling."""
    side, scores = page + HEADER, tl.zeros([SIZE, queries.shape[0]], tl.float32)
    if bits == EXACT:
        scores = matmul(halves(side, DIM, SIZE), queries.T, scores)
    else:
        unit = tl.load((page + HEADER - 8).to(tl.pointer_type(tl.float32)))
        centres = tl.load(side.to(tl.pointer_type(tl.float16)) + padded(DIM))
        steps = (tl.load(side + 2 * DIM + padded(DIM)).to(tl.float32) / 256).to(tl.float16)  # below 1: no overflow
        scores = matmul(codes(side + 3 * DIM, bits, DIM, SIZE), (queries * steps[None, :]).T, scores)
        scores = scores * (unit * (256 / CODE_UNIT)) + tl.dot(centres[None, :], queries.T)
    return scores


@triton.jit
def _visit(page, key_bits, value_bits, queries, seen, cap, state, SIZE: tl.constexpr, DIM: tl.constexpr):
    """Add a page to a running softmax. `sums` are counted in the latest page's `unit`, so they are scaled once."""
    row_max, row_sum, sums, unit = state
    scores = _scores(page, key_bits, queries, SIZE, DIM)
    if cap is not None:
        scores = cap - 2 * cap / (tl.exp2(scores * (2 * LOG2_E / cap)) + 1)  # cap * tanh(scores / cap)
    scores = tl.where(seen, scores, float("-inf"))
    new_max = tl.maximum(row_max, tl.max(scores, 0))
    weights, kept = tl.exp2(scores - new_max[None, :]), tl.exp2(row_max - new_max)
    row_sum = row_sum * kept + tl.sum(weights, 0)
    side = page + values_at(key_bits, SIZE, DIM)
    if value_bits == EXACT:
        sums = matmul(halves(side, SIZE, DIM), in_order(weights.to(tl.float16)), sums * (kept * unit)[None, :])
        unit = tl.full([], 1, tl.float32)
    else:
        before, unit = unit, tl.load((page + HEADER - 4).to(tl.pointer_type(tl.float32))) / CODE_UNIT
        factors = in_order(weights.to(tl.float16)) * tl.load(side + tl.arange(0, SIZE)).to(tl.float16)[:, None]
        sums = matmul(codes(side + SIZE, value_bits, SIZE, DIM), factors, sums * (kept * (before / unit))[None, :])
    return new_max, row_sum, sums, unit


@triton.jit
def _prefetch(entry, SIZE: tl.constexpr, DIM: tl.constexpr):
    """Start a page on its way to the L2 cache, which takes no registers."""
    if not INTERPRETED:
        page, key_bits, value_bits = open_entry(entry)
        offsets = tl.arange(0, triton.next_power_of_2(SIZE * DIM // 32)) * 64
        places = page + tl.minimum(offsets, page_bytes(key_bits, value_bits, SIZE, DIM) - 1)
        tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [places], tl.int32, False, 1)


@triton.jit
def _span(line):
    return tl.load(line + START).to(tl.int32), tl.load(line + TOKENS).to(tl.int32), tl.load(line + SHIFT).to(tl.int32)


@triton.jit(do_not_specialize=["first_page", "window"])
def sweep(
    tiles,
    queries,
    query_stride,
    query_head_stride,
    rope,
    partials,
    scale,
    cap,
    window,
    first_page,
    LINE: tl.constexpr,
    SIZE: tl.constexpr,
    DIM: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    KEY_BITS: tl.constexpr,
    VALUE_BITS: tl.constexpr,
):
    """One KV head of a tile, on every `parts`-th slot from its own backwards.

    Widths of 0 stand for any. `scale` and `cap` are for scores in bits, which is to say times log2(e).
    """
    tile, head, part, parts = tiles + tl.program_id(0) * TILE, tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    table, page = tl.load(tile + TABLE).to(tl.pointer_type(tl.int64)), first_page + head
    position, count = tl.load(tile + POSITION).to(tl.int32), tl.load(tile + COUNT).to(tl.int32)
    slot, exact_from = tl.load(tile + OWN).to(tl.int32) - part, tl.load(tile + EXACT_FROM).to(tl.int32)
    rows = tl.arange(0, ROWS)
    tokens = tl.minimum(rows // GROUP, count - 1)  # spare rows repeat the last token
    heads = (head * GROUP + rows % GROUP).to(tl.int64)
    queries += (tl.load(tile + ROW) + tokens) * query_stride + heads * query_head_stride

    # The table is read ahead of its use, so that no load waits for another.
    line, later = table + tl.maximum(slot, 0) * LINE, tl.maximum(slot - parts, 0)
    start, length, shift = _span(line)
    entry = load_entry(line, tl.maximum(slot, 0) >= exact_from, page, SIZE, DIM)
    _prefetch(entry, SIZE, DIM)
    upcoming = load_entry(table + later * LINE, later >= exact_from, page, SIZE, DIM)
    rotated, rotated_by = _queries(queries, rope, shift, scale, DIM), shift
    sums = tl.zeros([rotated.shape[1], ROWS], tl.float32)
    state = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32), sums, tl.full([], 1, tl.float32)
    while (slot >= 0) & (position - (start + length - 1) < window):
        _prefetch(upcoming, SIZE, DIM)
        span, later = _span(table + later * LINE), tl.maximum(later - parts, 0)
        following = load_entry(table + later * LINE, later >= exact_from, page, SIZE, DIM)
        if shift != rotated_by:
            rotated, rotated_by = _queries(queries, rope, shift, scale, DIM), shift
        ages = (position - start + tokens)[None, :] - dealt(SIZE)[:, None]
        seen = (ages.to(tl.uint32) < window.to(tl.uint32)) & (dealt(SIZE) < length)[:, None]
        address, key_bits, value_bits = open_entry(entry)
        if KEY_BITS == 0:
            state = _visit(address, key_bits, value_bits, rotated, seen, cap, state, SIZE, DIM)
        elif key_bits + value_bits == 2 * EXACT:
            state = _visit(address, EXACT, EXACT, rotated, seen, cap, state, SIZE, DIM)
        else:
            state = _visit(address, KEY_BITS, VALUE_BITS, rotated, seen, cap, state, SIZE, DIM)
        start, length, shift = span
        slot, entry, upcoming = slot - parts, upcoming, following

    row_max, row_sum, sums, unit = state
    results = partials + partial_at(rows, part, parts, ROWS, DIM)
    wanted, channels = rows < count * GROUP, dealt(sums.shape[0])[:, None]
    tl.store(results[None, :] + channels, sums * unit, mask=(wanted & (row_sum > 0))[None, :] & (channels < DIM))
    tl.store(results + DIM, row_sum, mask=wanted)
    tl.store(results + DIM + 1, row_max, mask=wanted)
