"""Triton: one side of a page, as an operand of a matmul. native/kv/page.h gives the layout.

A side is DEPTH lines of LANES numbers: channels of tokens for keys, and tokens of channels for values. A width may
be a constant, which leaves only its own planes' work, or be known only at run time.
"""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)  # the interpreter runs no PTX
CODE_UNIT = tl.constexpr(2.0**-9)  # what one step of a code comes to in an operand


@triton.jit
def _plane(words, line, present, WIDTH: tl.constexpr, low):
    """One plane's share of a line of codes, already at its place in each byte."""
    held = tl.load(words + (low + line % WIDTH) * 16, mask=present, other=0)
    return (held >> line // WIDTH * WIDTH & 0x01010101 * ((1 << WIDTH) - 1)) << low


@triton.jit
def _line(words, line, bits):
    return (
        _plane(words, line, bits >= 4, 4, 0)
        | _plane(words, line, bits == 8, 4, 4)
        | _plane(words, line, bits & 2 != 0, 2, bits & 4)
        | _plane(words, line, bits & 1 != 0, 1, bits & 6)
    )


@triton.jit
def _alternate_lines(words, first: tl.constexpr, bits):
    low = tl.join(_line(words, first, bits), _line(words, first + 4, bits))
    return tl.join(low, tl.join(_line(words, first + 2, bits), _line(words, first + 6, bits)))


@triton.jit
def _fours(words, bits, DEPTH: tl.constexpr, LANES: tl.constexpr):
    """[line / 4][lane], with four codes in each word. Sizes are padded to powers of two, with repeats."""
    if DEPTH * LANES & DEPTH * LANES - 1:
        index = padded(DEPTH // 4)[:, None] * LANES + padded(LANES)[None, :]
        fours = _line(words + (index // 128 * 16 * bits + index % 16), index // 16 % 8, bits)
    else:
        # Each word is loaded once, and every shift is a constant. The axes' order gives a warp's threads four packs
        # by eight pairs of columns, which is how a tensor core deals out an operand: see `matmul`.
        PACKS: tl.constexpr = DEPTH * LANES // 512
        NEAR: tl.constexpr = min(PACKS, 4)
        packs = tl.arange(0, PACKS // NEAR)[:, None, None, None] * NEAR + tl.arange(0, NEAR)[None, None, :, None]
        columns = tl.arange(0, 8)[None, :, None, None] * 2 + tl.arange(0, 2)[None, None, None, :]
        words += packs * 16 * bits + columns
        lines = tl.join(_alternate_lines(words, 0, bits), _alternate_lines(words, 1, bits))
        fours = lines.reshape(PACKS // NEAR, 8, NEAR, 2, 8).permute(0, 2, 4, 1, 3).reshape(DEPTH // 4, LANES)
    return fours


@triton.jit
def _subnormals(words):
    """Each byte as the low bits of a float16, which makes it that many times 2**-24, with no conversion."""
    if INTERPRETED:
        a, b = (words & 255).to(tl.int16), (words >> 8 & 255).to(tl.int16)
        c, d = (words >> 16 & 255).to(tl.int16), (words >> 24 & 255).to(tl.int16)
    else:  # the same in two instructions, where the compiler takes five
        a, b, c, d = tl.inline_asm_elementwise(
            "{.reg .b32 x, y; prmt.b32 x, $4, 0, 0x4140; prmt.b32 y, $4, 0, 0x4342;"
            " mov.b32 {$0, $1}, x; mov.b32 {$2, $3}, y;}",
            "=h,=h,=h,=h,r",
            [words],
            (tl.int16, tl.int16, tl.int16, tl.int16),
            is_pure=True,
            pack=1,
        )
    return tl.join(tl.join(a, c), tl.join(b, d)).to(tl.float16, bitcast=True)


@triton.jit
def padded(COUNT: tl.constexpr):
    return tl.arange(0, triton.next_power_of_2(COUNT)) % COUNT


@triton.jit
def codes(at, bits, DEPTH: tl.constexpr, LANES: tl.constexpr):
    """Unpack a side as [lane][line]: each code less the middle one, times CODE_UNIT, which is exact in float16."""
    small = _subnormals(_fours(at.to(tl.pointer_type(tl.uint32)), bits, DEPTH, LANES))
    small = small.permute(1, 0, 2, 3).reshape(small.shape[1], small.shape[0] * 4)
    middle = tl.cast(((1 << bits) - 1) * (-CODE_UNIT / 2), tl.float16)
    return tl.fma(small, tl.full([], CODE_UNIT * 2**24, tl.float16), middle)


@triton.jit
def halves(at, DEPTH: tl.constexpr, LANES: tl.constexpr):
    """Load an exact side as [lane][line]."""
    return tl.load(at.to(tl.pointer_type(tl.float16)) + (padded(DEPTH)[None, :] * LANES + padded(LANES)[:, None]))


@triton.jit
def matmul(side, factors, sums):
    """sums + side[lane][line] @ factors[line][row], with the lanes of `sums` and of the result in `dealt` order.

    To move codes between threads would cost more than to multiply them. So lanes and lines are numbered afresh,
    such that the thread which loaded a word is the one from which the tensor core takes its codes.
    """
    LANES: tl.constexpr = side.shape[0]
    DEPTH: tl.constexpr = side.shape[1]
    ROWS: tl.constexpr = factors.shape[1]
    FOURS: tl.constexpr = min(max(128 // LANES, 1), DEPTH // 16)  # of lines, in a pack
    side = side.reshape(LANES // 16, 8, 2, DEPTH // 16 // FOURS, 4, FOURS, 4).permute(0, 2, 1, 3, 5, 4, 6)
    factors = factors.reshape(DEPTH // 16 // FOURS, 4, FOURS, 4, ROWS).permute(0, 2, 1, 3, 4)
    return tl.dot(side.reshape(LANES, DEPTH), factors.reshape(DEPTH, ROWS), sums)


@triton.jit
def dealt(LANES: tl.constexpr):
    """The lane that each line of a matmul stands for."""
    index = tl.arange(0, LANES)
    return index // 16 * 16 + index % 8 * 2 + index // 8 % 2


@triton.jit
def in_order(x):
    """Put the lanes of a `matmul` back in their own order."""
    return x.reshape(x.shape[0] // 16, 2, 8, x.shape[1]).permute(0, 2, 1, 3).reshape(x.shape)
