"""The kernels against the reference, on odd shapes and on every instruction set that this processor has."""

import threading
import time

import numpy as np
import psutil
import pytest

from byheart._ternary import Matrix, Operations
from byheart.engines.ternary.checkpoint import pack
from byheart.pages import instruction_sets
from tests.engines.ternary import reference
from tests.server.serving import until


@pytest.fixture(params=instruction_sets())
def kernels(request):
    return request.param


def matrix_of(random, columns, *parts):
    """Each part is a count of rows and of bases. Also gives the matrix in floats."""
    matrix, floats = Matrix(columns), []
    for rows, bases in parts:
        packed = random.integers(0, 256, (rows, -(-columns // 4), bases), np.uint8)
        scales = random.standard_normal(bases, np.float32)
        matrix.append(packed, scales)
        floats.append(reference.unpack(packed, scales)[:, :columns])
    return matrix, np.concatenate(floats)


def multiply(operations, matrix, inputs, norm=None, gated=False):
    outputs = np.zeros((len(inputs), matrix.rows), np.float32)
    operations.multiply(matrix, inputs, outputs, norm, gated)
    return outputs


def test_products_of_any_shape(kernels, random):
    for _ in range(60):
        tokens, columns, gated, normed = (int(random.integers(*span)) for span in ((1, 12), (1, 700), (0, 2), (0, 2)))
        parts = random.integers(1, (150, 9), (random.integers(1, 4), 2))
        matrix, weights = matrix_of(random, columns, *parts)
        inputs = 3 * random.standard_normal((tokens, columns * (1 + gated)), np.float32)
        norm = random.standard_normal(columns, np.float32) if normed else None
        exact = reference.swiglu(*np.split(inputs.astype(float), 2, 1)) if gated else inputs.astype(float)
        exact = reference.rms_norm(exact, norm) if normed else exact
        before = random.standard_normal((tokens, matrix.rows), np.float32)
        outputs = before.copy()
        Operations(kernels, 1).multiply(matrix, inputs, outputs, norm, bool(gated))
        # Each input is off by at most 2^-16 of the largest, and those errors add up as random ones do.
        limits = 5e-5 * np.outer(abs(exact).max(1), np.linalg.norm(weights, axis=1))
        assert (abs(outputs - before - exact @ weights.T) <= limits + 1e-6).all()


@pytest.mark.parametrize(("byte", "weight"), [(0b01010101, 1), (0b10101010, -1), (0, 0), (255, 0)])
def test_extremes_do_not_overflow(kernels, byte, weight):
    matrix = Matrix(80000)
    matrix.append(np.full((3, 20000, 1), byte, np.uint8), np.ones(1, np.float32))
    inputs = np.repeat(np.float32([[32512], [-32512], [-32384], [127], [-128]]), 80000, 1)  # each byte at its limits
    inputs[:, 0] = 32512
    exact = weight * inputs.sum(1, dtype=float, keepdims=True).repeat(3, 1)
    np.testing.assert_allclose(multiply(Operations(kernels, 1), matrix, inputs), exact, 1e-6)


def test_each_token_keeps_its_own_range_and_its_own_faults(kernels, random):
    matrix, weights = matrix_of(random, 100, (20, 1))
    sizes = np.float32([[0], [1e-20], [1e20], [1], [1], [1]])
    inputs = random.standard_normal((6, 100), np.float32) * sizes
    inputs[4, 99], inputs[5, 0] = np.nan, -np.inf
    outputs = multiply(Operations(kernels, 1), matrix, inputs)
    assert (abs(outputs[:4] - inputs[:4] @ weights.T) <= 2e-3 * sizes[:4]).all()
    assert np.isnan(outputs[4:]).all()
    gates = np.tile(np.float32([[-1e4], [-90], [90], [1e4]]), 200)
    exact = reference.swiglu(*np.split(gates.astype(float), 2, 1)) @ weights.T
    np.testing.assert_allclose(multiply(Operations(kernels, 1), matrix, gates, gated=True), exact, 1e-5, 1e-9)


def test_threads_and_company_change_no_bit(kernels, random):
    matrix, _ = matrix_of(random, 1000, (333, 2), (70, 1))
    inputs = random.standard_normal((23, 1000), np.float32)
    alone = np.concatenate([multiply(Operations(kernels, 1), matrix, token[None]) for token in inputs])
    for threads in (1, 2, 3, 2):
        assert np.array_equal(multiply(Operations(kernels, threads), matrix, inputs), alone)


def test_updates(kernels, random):
    for size, tokens, threads in ((1, 3, 1), (7, 1, 1), (16, 40, 1), (33, 50, 2), (100, 9, 3)):
        state, features = (random.standard_normal((rows, size), np.float32) for rows in (size, tokens))
        features[tokens // 2] = 0
        exact, outputs = state.astype(float), np.empty_like(features)
        Operations(kernels, threads).update(state, features, outputs, 0.7)
        np.testing.assert_allclose(outputs, reference.update(exact, features.astype(float), 0.7), atol=1e-5)
        np.testing.assert_allclose(state, exact, atol=1e-5)


def test_scores(kernels, random):
    for rows, columns, tokens, threads in ((1, 1, 1, 1), (7, 15, 3, 1), (64, 64, 4, 1), (261, 101, 9, 2)):
        weights = random.integers(-32767, 32768, (rows, columns), np.int16)
        units, inputs = random.random(rows, np.float32) / 32767, random.standard_normal((tokens, columns), np.float32)
        outputs = np.empty((tokens, rows), np.float32)
        Operations(kernels, threads).score(weights, units, inputs, outputs)
        np.testing.assert_allclose(outputs, inputs.astype(float) @ weights.T * units, atol=1e-5)


def test_packing_floats(random):
    for shape in ((1, 1), (5, 7), (32, 64)):
        weights = random.standard_normal(shape, np.float32)
        unpacked = reference.unpack(*pack(weights))[:, : shape[1]]
        np.testing.assert_allclose(unpacked, reference.matrix({"m.weight": weights}, "m"), 1e-6)
    assert not reference.unpack(*pack(np.zeros((2, 4), np.float32))).any()
    assert reference.unpack(*pack(np.float32([[1, -1, 6, 0]]))).tolist() == [[2, -2, 2, 0]]


def test_arrays_that_do_not_fit_are_refused(random):
    (matrix, _), operations = matrix_of(random, 8, (4, 1)), Operations("portable", 1)
    inputs, outputs = np.ones((2, 8), np.float32), np.zeros((2, 4), np.float32)
    for arguments in (
        (inputs[:1], outputs, None, False),
        (inputs, outputs, None, True),
        (inputs, outputs, outputs[0], False),
    ):
        with pytest.raises(ValueError, match="shapes"):
            operations.multiply(matrix, *arguments)
    with pytest.raises(TypeError):
        operations.multiply(matrix, inputs, inputs[:, ::2], None, False)
    with pytest.raises(ValueError, match="shapes"):
        matrix.append(np.zeros((4, 2, 9), np.uint8), np.ones(9, np.float32))


def test_helping_threads_end_with_their_caller(random):
    matrix, _ = matrix_of(random, 1000, (640, 1))
    inputs, hired = random.standard_normal((1, 1000), np.float32), set()

    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    def work():
        before = threads()
        for _ in range(3):
            multiply(Operations("portable", 3), matrix, inputs)
            hired.update(threads() - before)
            time.sleep(0.01)  # they go to sleep, and must wake

    caller = threading.Thread(target=work)
    caller.start()
    caller.join()
    assert len(hired) == 2
    until(lambda: not hired & threads())
