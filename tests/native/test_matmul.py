"""Every weight type against float64, with the gguf package as the judge of what its bytes mean."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, quants
from gguf import GGMLQuantizationType as Type

from tests.native import builds

# Where a block has its float16 scales.
HALVES = {Type.Q4_0: [0], Type.Q5_0: [0], Type.Q8_0: [0], Type.IQ4_XS: [0], Type.MXFP4: []}
HALVES |= {Type.Q4_K: [0, 2], Type.Q5_K: [0, 2], Type.Q6_K: [208]}
WIDE = (Type.Q8_0, Type.IQ4_XS)  # whose activations have 16 bits
# The other sets leave matrix products to ggml.
MULTIPLYING = [target for target in builds.TARGETS if target.kernels.startswith("avx")]
pytestmark = pytest.mark.parametrize("target", MULTIPLYING, ids=str)
every_type = pytest.mark.parametrize("kind", HALVES, ids=lambda kind: kind.name)


class Weights:
    """Random bytes, but for scales of an ordinary size. `shape` ends in rows and columns."""

    def __init__(self, random, kind, *shape):
        columns, size = GGML_QUANT_SIZES[kind]
        self.kind, self.shape = kind, shape
        self.blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // columns, size), np.uint8)
        each = self.blocks.shape[:-1]
        self.set_scales(random.uniform(0.002, 0.01, each) * random.choice([-1, 1], each))

    def set_scales(self, scales):
        scales = np.broadcast_to(scales, self.blocks.shape[:-1])
        for at in HALVES[self.kind]:
            self.blocks[..., at : at + 2] = scales.astype("<f2", order="C")[..., None].view(np.uint8)
        if self.kind == Type.MXFP4:
            self.blocks[..., 0] = np.maximum(128 + np.log2(abs(scales) + 2**-200), 0)

    @property
    def numbers(self):
        return quants.dequantize(self.blocks, self.kind).reshape(self.shape).astype(float)


def width(kind, columns):
    """`columns`, rounded up to whole blocks."""
    return columns + -columns % GGML_QUANT_SIZES[kind][0]


def in_steps(random, *shape):
    """Activations that rounding to 8 bits leaves as they are, with a step of its own for every 32."""
    codes = random.integers(-127, 128, (*shape[:-1], shape[-1] // 32, 32))
    codes[..., 5] = 127
    return (codes * random.uniform(0.005, 0.02, (*codes.shape[:-1], 1))).reshape(shape)


def multiply(driver, weights, inputs, threads=1, gap=0, choices=None):
    """`inputs` is [token][column], or [token][choice][column]. `gap` floats that must not be read follow each row."""
    *experts, rows, columns = weights.shape
    tokens, own = len(inputs), inputs.ndim == 3
    spaced = np.pad(inputs.astype("<f4").reshape(-1, columns), ((0, 0), (0, gap)), constant_values=np.nan).ravel()
    chosen = 1 if choices is None else choices.shape[1]
    strides = (columns + gap) * (chosen if own else 1), (columns + gap) * own
    numbers = weights.kind, rows, columns, tokens, *(experts or [1]), chosen, *strides, threads
    listed = b"" if choices is None else choices.astype("<i4")
    reply = driver.ask("multiply", *numbers, weights.blocks, spaced[: len(spaced) - gap], listed)
    return np.frombuffer(reply, "<f4").reshape(tokens, *([] if choices is None else [chosen]), rows)


def check(driver, weights, inputs, tolerance=None, **options):
    """Errors are relative to the size that a sum of such terms has when their signs are random."""
    numbers = weights.numbers
    errors = abs(multiply(driver, weights, inputs, **options) - inputs @ numbers.T)
    sizes = np.outer(np.linalg.norm(inputs, axis=1), np.linalg.norm(numbers, axis=1)) / inputs.shape[1] ** 0.5
    assert (errors <= (tolerance or (4e-3 if weights.kind in WIDE else 3e-4)) * sizes + 1e-20).all()


@every_type
def test_token_counts(driver, random, kind):
    weights = Weights(random, kind, 7, width(kind, 96))
    for tokens in (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 25, 33, 49, 5):
        check(driver, weights, in_steps(random, tokens, weights.shape[1]), gap=3)


@every_type
@pytest.mark.parametrize("tokens", [1, 7, 11])
def test_rows_and_columns_off_the_tiles(driver, random, kind, tokens):
    for rows, columns, threads in ((1, 32, 3), (24, 288, 2), (49, 800, 2), (125, 64, 3)):
        weights = Weights(random, kind, rows, width(kind, columns))
        check(driver, weights, in_steps(random, tokens, weights.shape[1]), threads=threads)


@every_type
@pytest.mark.parametrize("tokens", [2, 10])
def test_extremes_do_not_overflow(driver, random, kind, tokens):
    """Each row repeats one byte, so that its codes and scales are all at an end of their range."""
    weights = Weights(random, kind, 6, 512)
    weights.blocks[:] = np.array([0x00, 0xFF, 0x7F, 0x80, 0x77, 0x88])[:, None, None]
    if kind == Type.Q6_K:
        weights.blocks[0, :, 192:208] = 127
    inputs = np.ones((tokens, 512)) * (-1) ** np.arange(tokens)[:, None]
    # Wide weights are rounded to 12 bits of their chunk's largest, and here every one of them errs the same way.
    rounding = 2**-12 if kind in WIDE else 1e-5
    for scale in (1, -65504, 2**-24):
        weights.set_scales(np.array(scale))
        expected = inputs @ weights.numbers.T
        np.testing.assert_allclose(multiply(driver, weights, inputs), expected, 5e-4, rounding * abs(expected).max())


@every_type
@pytest.mark.parametrize("tokens", [4, 10])
def test_outliers_and_zeros(driver, random, kind, tokens):
    weights = Weights(random, kind, 9, width(kind, 544))
    scales = random.uniform(0.002, 0.01, weights.blocks.shape[:-1])
    scales[0], scales[1, : len(scales[1]) // 2] = 0, 0
    weights.set_scales(scales)
    inputs = random.standard_normal((tokens, weights.shape[1]))
    inputs[0], inputs[1, 256:512] = 0, 0
    inputs[2, 300] = 3000
    inputs[3] *= 1e-12
    check(driver, weights, inputs, 8e-3 if kind in WIDE else 0.03)


@every_type
def test_threads_and_company_do_not_change_a_result(driver, random, kind):
    weights = Weights(random, kind, 50, width(kind, 288))
    inputs = random.standard_normal((30, weights.shape[1]))
    for fewer, more in ((1, 4), (9, 30)):
        alone = multiply(driver, weights, inputs[:fewer])
        assert np.array_equal(alone, multiply(driver, weights, inputs[:more], threads=3)[:fewer])


@every_type
@pytest.mark.parametrize(("tokens", "shared"), [(1, True), (1, False), (20, True), (20, False)])
def test_experts(driver, random, kind, tokens, shared):
    """Of 20 tokens, one expert gets all, some get few, and one gets none."""
    weights = Weights(random, kind, 7, 50, width(kind, 64))
    choices = np.array(
        [random.permutation([6, *random.choice(5, 2, False, [0.5, 0.3, 0.1, 0.05, 0.05])]) for _ in range(tokens)]
    )
    inputs = in_steps(random, tokens, 1 if shared else 3, weights.shape[2])
    expected = (weights.numbers[choices] @ inputs[..., None])[..., 0]
    got = multiply(driver, weights, inputs[:, 0] if shared else inputs, threads=3, gap=2, choices=choices)
    assert abs(got - expected).max() < 5e-3 * expected.std()
