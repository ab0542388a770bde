"""Both back ends against the NumPy reference. Without a GPU, Triton's interpreter runs the kernels."""

import numpy as np
import pytest
import torch

from byheart.engines.transformers.device import DeviceAttention, plain
from tests.engines.device.following import (
    DEVICE,
    NO_ROPE,
    Followed,
    ReservedRun,
    attend,
    begin,
    check,
    compare,
    layers,
    tensors,
    with_a_selector,
)
from tests.native.reference import Rope


def test_a_context_split_into_an_odd_number_of_parts(attention, random, monkeypatch):
    if attention.backend == "triton":
        monkeypatch.setattr("byheart.engines.transformers.device.launch.MAX_PARTS", 5)
    followed = Followed((1, 1, 32))
    for _ in range(6):
        followed.attach(random)
    check(attention, ReservedRun(random, followed, 1, decoding=True))


def test_a_decode_step_on_the_default_format(attention, random):
    followed = Followed((2, 2, 128), "default")
    followed.attach(random, first=1)
    for tokens in 64, 17:
        followed.attach(random, tokens)
    check(attention, ReservedRun(random, followed, 1, group=4, decoding=True))


@pytest.mark.parametrize(
    ("dim", "pages", "group"),
    [(32, "k2v8,size=32", 1), (64, "k3v7,size=128", 3), (96, "k6v5", 7), (256, "k8v2", 12), (64, "k16v3", 2)],
)
def test_other_widths_page_sizes_and_heads(attention, random, dim, pages, group):
    followed = Followed((1, 1, dim), pages)
    followed.attach(random)
    followed.attach(random, 9)
    check(attention, ReservedRun(random, followed, 1, group, decoding=True))


@pytest.mark.parametrize("dim", [64, 96])
def test_attached_blocks_of_every_width(attention, random, dim):
    followed, widths = Followed((1, 1, dim)), [2, 3, 4, 5, 6, 7, 8, 16]
    for keys, values in zip(widths, widths[3:] + widths[:3], strict=True):
        followed.attach(random, widths=f"k{keys}v{values}")
    check(attention, ReservedRun(random, followed, 1, decoding=True))


def test_reading_sees_its_own_page_exact_and_earlier_ones_sealed(attention, plain, random):
    followed = Followed((2, 2, 32), with_a_selector(random, (2, 2), "default,size=32,first=0"))
    check(plain, ReservedRun(random, followed, 62, group=2))
    check(attention, ReservedRun(random, followed, 4, group=2))
    assert len(np.unique(followed.context.sealed(1).widths())) > 2


def test_a_run_of_several_pages_from_nothing(attention, random):
    check(attention, ReservedRun(random, Followed((1, 1, 32), "k2v2,size=32"), 67))


@pytest.mark.parametrize("recent", [0, 32])
def test_decoding_over_the_end_of_a_page_and_back(attention, plain, random, recent):
    followed = Followed((1, 1, 32), f"k2v2,size=32,recent={recent}")
    check(plain, ReservedRun(random, followed, 62))
    check(plain, ReservedRun(random, followed, 32, decoding=True))
    check(attention, ReservedRun(random, followed, 4, decoding=True))
    followed.retract(3)
    for _ in range(2):
        check(attention, ReservedRun(random, followed, 1, decoding=True))
    check(attention, ReservedRun(random, followed, 1))


@pytest.mark.parametrize(("pairs", "split"), [(16, False), (12, True)])
def test_passages_move_by_turning_the_query(attention, random, pairs, split):
    followed = Followed((1, 1, 32))
    for tokens, shift in (32, 0), (32, 1_000_003), (5, -41), (20, 1_000_003):
        followed.attach(random, tokens, shift)
    rope = Rope(10_000 ** -(np.arange(pairs) / pairs), split)
    check(attention, ReservedRun(random, followed, 1, decoding=True), rope=rope)


@pytest.mark.parametrize(("window", "cap"), [(1, 0), (14, 0), (45, 1.5)])
def test_sliding_windows_and_soft_capping(attention, random, window, cap):
    followed = Followed((1, 1, 32))
    for tokens in 32, 32, 32, 12:
        followed.attach(random, tokens)
    check(attention, ReservedRun(random, followed, 3, group=2), window=window, cap=cap)


def test_a_batch_of_contexts_that_differ(attention, random):
    contexts = [Followed((1, 1, 32), pages) for pages in ("k5v4", "k3v3,size=32", "k5v4")]
    for followed in contexts[:2]:
        followed.attach(random)
    counts = zip(contexts, (1, 9, 2), strict=True)
    check(attention, *(ReservedRun(random, followed, tokens, 2, decoding=tokens < 9) for followed, tokens in counts))


def test_pages_of_very_different_sizes_of_value(attention, plain, random):
    followed = Followed((1, 1, 32), "k5v4,size=32,first=0")
    for size in 1000, 0, 0.001, 1:
        run = ReservedRun(random, followed, 32)
        run.values *= size
        check(plain, run)
    check(attention, ReservedRun(random, followed, 1))


def test_outputs_have_the_queries_type(attention, random):
    run = ReservedRun(random, Followed((1, 1, 32)), 2)
    inputs = [tensor.bfloat16() for tensor in tensors([run])]
    begin(attention, run)
    outputs = layers(attention, inputs, run.scale)
    attention.end()
    heads_first = (tensor.float().transpose(1, 2) for tensor in inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)
    torch.testing.assert_close(outputs, expected.bfloat16(), atol=0.02, rtol=0.02)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy meets the infinity
@pytest.mark.parametrize("side", ["keys", "values"])
def test_an_overflow_is_noticed_in_its_own_context(attention, random, side):
    good, bad = (ReservedRun(random, Followed((1, 1, 32), "k5v4,first=0"), 1) for _ in range(2))
    setattr(bad, side, np.full(bad.keys.shape, 1e5, np.float32))
    attend(attention, good, bad)
    bad.context.context.close()
    assert [run.context.context.finite for run in (good, bad)] == [True, False]


def test_plain_pytorch_in_many_small_groups(random, monkeypatch):
    monkeypatch.setattr(plain, "MAX_QUERIES", 50)
    monkeypatch.setattr(plain, "MAX_NUMBERS", 2**14)
    check(DeviceAttention(DEVICE, "torch"), ReservedRun(random, Followed((2, 2, 32)), 230, group=2), window=150)


def test_a_step_s_launches_serve_later_steps_and_other_contexts(attention, plain, random, monkeypatch):
    """What a CUDA graph does, where there is none: the very same arguments are launched again."""
    if attention.backend != "triton":
        pytest.skip("only Triton's steps are replayed")
    from byheart.engines.transformers.device import launch

    launches = []

    class Recorded:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *given, **named: launches.append(lambda: self.kernel[grid](*given, **named))

    for name in "append", "sweep", "merge":
        monkeypatch.setattr(launch, name, Recorded(getattr(launch, name)))
    short, long = Followed((1, 1, 32)), Followed((1, 1, 32))
    check(plain, ReservedRun(random, long, 95))
    for followed in short, long, long, short:
        run = ReservedRun(random, followed, 1, decoding=True)
        begin(attention, run)
        if not launches:
            inputs, signature = tensors([run]), attention.signature
            outputs = attention.attend(*(x[0] for x in inputs), run.scale, NO_ROPE, 0, 0)
        assert attention.signature == signature is not None
        for held, new in zip(inputs, tensors([run]), strict=True):
            held.copy_(new)
        for again in launches:
            again()
        attention.end(replayed=True)
        compare(attention, outputs[None], run)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
def test_a_cuda_graph_decodes_many_pages_and_never_waits(random):
    attention, followed = DeviceAttention(DEVICE), Followed((2, 2, 128), "default")
    if attention.backend != "triton":
        pytest.skip(attention.note)
    check(attention, ReservedRun(random, followed, 700, group=4))
    check(attention, run := ReservedRun(random, followed, 1, group=4, decoding=True))
    graph, inputs, signature = None, tensors([run]), attention.signature
    for _ in range(200):
        run = ReservedRun(random, followed, 1, group=4, decoding=True)
        for held, new in zip(inputs, tensors([run]), strict=True):
            held.copy_(new)
        if graph:
            torch.cuda.set_sync_debug_mode("error")
        try:
            begin(attention, run)
            if not graph:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    outputs = layers(attention, inputs, run.scale)
            graph.replay()
            attention.end(replayed=True)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert attention.signature == signature
        compare(attention, outputs, run)
