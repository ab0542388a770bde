import numpy as np
import pytest

from tests.native import builds, reference

# The other sets leave matrix products to ggml.
MULTIPLYING = [target for target in builds.TARGETS if target.kernels.startswith("avx")]
pytestmark = pytest.mark.parametrize("target", MULTIPLYING, ids=str)


def weights_of(random, rows, columns):
    blocks = np.zeros((rows, columns // 32), reference.Q8_0)
    blocks["scale"] = random.uniform(0.002, 0.01, blocks.shape) * random.choice([-1, 1], blocks.shape)
    blocks["weights"] = random.integers(-128, 128, (*blocks.shape, 32))
    return blocks


def multiply(driver, blocks, inputs, threads=1, gap=0):
    """`gap` floats that must not be read lie between one token's inputs and the next's."""
    tokens, columns = inputs.shape
    spaced = np.pad(inputs.astype("<f4"), ((0, 0), (0, gap)), constant_values=np.nan).ravel()
    sizes = len(blocks), columns, tokens, columns + gap
    reply = driver.ask("multiply", *sizes, threads, blocks, spaced[: len(spaced) - gap])
    return np.frombuffer(reply, "<f4").reshape(tokens, len(blocks))


def check(driver, blocks, inputs, tolerance=2e-3, **options):
    """Errors are relative to the size that a sum of such terms has when their signs are random."""
    errors = abs(multiply(driver, blocks, inputs, **options) - reference.multiply(blocks, inputs))
    sizes = np.outer(np.linalg.norm(inputs, axis=1), np.linalg.norm(reference.dequantise(blocks), axis=1))
    assert (errors <= tolerance * sizes / inputs.shape[1] ** 0.5 + 1e-20).all()


def test_token_counts(driver, random):
    blocks = weights_of(random, 25, 96)
    for tokens in (1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 23, 24, 25, 33, 48, 49, 256, 5):
        check(driver, blocks, random.standard_normal((tokens, 96)), 2e-4 if tokens < 9 else 3e-3, gap=3)


@pytest.mark.parametrize("tokens", [1, 7, 11])
def test_rows_and_columns_off_the_tiles(driver, random, tokens):
    for rows, columns, threads in ((1, 32, 3), (23, 256, 1), (24, 288, 2), (49, 800, 2), (125, 64, 3)):
        inputs = random.standard_normal((tokens, columns))
        check(driver, weights_of(random, rows, columns), inputs, 3e-3, threads=threads)


@pytest.mark.parametrize("tokens", [6, 10])
def test_extremes_do_not_overflow(driver, tokens):
    blocks = np.zeros((4, 16), reference.Q8_0)
    blocks["scale"] = np.array([1, -1, 65504, 2**-24])[:, None]
    inputs = np.ones((tokens, 512)) * (-1) ** np.arange(tokens)[:, None]
    for weight in (-128, 127):
        blocks["weights"] = weight
        np.testing.assert_allclose(multiply(driver, blocks, inputs), reference.multiply(blocks, inputs), 3e-4)


@pytest.mark.parametrize("tokens", [6, 10])
def test_outliers_and_zeros(driver, random, tokens):
    blocks, inputs = weights_of(random, 9, 544), random.standard_normal((tokens, 544))
    blocks["scale"][0], blocks["scale"][1, :8] = 0, 0
    inputs[0], inputs[1, 256:512] = 0, 0
    inputs[2, 300] = 3000
    inputs[3] *= 1e-12
    check(driver, blocks, inputs, 4e-3)


def test_threads_and_company_do_not_change_a_result(driver, random):
    blocks, inputs = weights_of(random, 50, 288), random.standard_normal((30, 288))
    for fewer, more in ((1, 8), (9, 30)):
        alone = multiply(driver, blocks, inputs[:fewer])
        assert np.array_equal(alone, multiply(driver, blocks, inputs[:more], threads=3)[:fewer])
