"""Our matrix products inside llama.cpp, against stock llama.cpp on the same weights."""

import itertools

import numpy as np
import pytest
from gguf import GGUFReader, quants

from byheart.engines.base import Step
from byheart.engines.llamacpp.matmul import should_repack
from byheart.engines.registry import find_backend, open_engine
from byheart.models.importer.quantizer import quantize
from byheart.pages import EXACT, choose_kernels
from byheart.settings import load_settings
from tests import tiny
from tests.models import stock

pytestmark = pytest.mark.skipif(not choose_kernels().startswith("avx"), reason="other sets leave products to ggml")
TOKENS = np.random.default_rng(0).integers(0, 256, 70).tolist()
CUTS = (0, 60, 63, 69, 70)  # many tokens, a few, a few more, and one


def quantized(folder, weights, **options):
    source = tiny.gguf(folder / "source.gguf", heads=8, head_size=64, kv_heads=4, **options)
    quantize(source, folder / "model.gguf", weights, lambda *_: None)
    return folder / "model.gguf"


def as_floats(folder, path, **options):
    """The same weights, for a run whose products do not round."""
    floats = tiny.gguf(folder / "floats.gguf", heads=8, head_size=64, kv_heads=4, **options)
    rounded = {tensor.name: tensor for tensor in GGUFReader(path).tensors}
    for tensor in GGUFReader(floats, "r+").tensors:
        tensor.data[...] = quants.dequantize(rounded[tensor.name].data, rounded[tensor.name].tensor_type)
    return floats


@pytest.mark.parametrize(
    ("weights", "experts"),
    [
        ("q4_k_m", (0, 0)),
        ("q5_k_m", (0, 0)),
        ("q4_0", (0, 0)),
        ("iq4_xs", (0, 0)),
        ("q4_k_m", (6, 6)),
        ("q5_0", (6, 2)),
    ],
)
def test_logits_are_as_near_to_float32_as_stocks_are(tmp_path, home, weights, experts):
    path = quantized(tmp_path, weights, experts=experts)
    settings = load_settings(model=str(path), threads=2)
    engine = open_engine(settings)
    context = engine.new_context(EXACT)
    steps = [Step(context, TOKENS[start:end], True, every=True) for start, end in itertools.pairwise(CUTS)]
    ours = np.concatenate([engine.run([step])[0] for step in steps])
    engine.close()
    exact = stock.logits(as_floats(tmp_path, path, experts=experts), TOKENS)

    def error(logits):
        """The median passes over the tokens for which rounding chose another expert."""
        return np.median(np.std(logits - exact, 1)) / exact.std()

    assert error(ours) < 1.15 * error(stock.logits(path, TOKENS)) < 0.1
    # All but the router, which is float32.
    assert find_backend(settings).check()["matmul_share"] == engine.matmul_share >= (0.99 if experts[0] else 1)


def test_weights_that_only_ggml_has_kernels_for_are_repacked_and_reported(tmp_path, run):
    path = quantized(tmp_path, "iq4_nl")
    assert should_repack(path, choose_kernels()) and should_repack(path, "portable")
    assert run("ask", "Hello", "-m", path, "--max-tokens", 1, "--json").json["trace"]["matmul_share"] < 0.2


def test_the_trace_and_the_doctor_give_our_share(tmp_path, run, monkeypatch):
    monkeypatch.setenv("BYHEART_MODEL", str(quantized(tmp_path, "q4_k_m")))
    assert run("ask", "Hello", "--max-tokens", 1, "--json").json["trace"]["matmul_share"] == 1
    assert "100% on byheart's kernels" in run("doctor").out
    monkeypatch.setenv("BYHEART_HOOK", "false")
    assert run("doctor", "--json").json["model"]["matmul_share"] == 0
