"""A device context keeps the very bytes that a CPU context does."""

import threading

import numpy as np
import pytest
import torch

from byheart.engines.transformers.device import DeviceAttention, DeviceContext
from byheart.engines.transformers.device.blocks import Sealing
from byheart.pages import Attention, CpuContext, PageFormat, choose_kernels
from tests.engines.device.following import (
    DEVICE,
    NO_ROPE,
    Followed,
    ReservedRun,
    attend,
    begin,
    check,
    layers,
    tensors,
    with_a_selector,
)

SHAPE = (2, 2, 64)


def on_the_cpu(context, run):
    attention, outputs = Attention(choose_kernels(), 1, (0, 0, 0)), np.empty_like(run.queries)
    attention.begin([(context, run.tokens, run.decoding)], run.group)
    for layer in zip(run.queries, run.keys, run.values, outputs, strict=True):
        attention.attend(*layer, run.scale, NO_ROPE, 0, 0)
    attention.end()
    return outputs


@pytest.mark.parametrize("setting", ["k3v3", "k3v3,first=0,recent=0", "k8v16,first=64,recent=64", "exact", "small"])
def test_any_history_gives_the_cpu_s_blocks_and_outputs(plain, random, setting):
    setting += ",size=32"
    pages = with_a_selector(random, SHAPE, setting) if "small" in setting else PageFormat.parse(setting)
    followed, twin = Followed(SHAPE, pages), CpuContext(SHAPE, pages.policy(), choose_kernels())
    both = followed.context, twin
    for _ in range(40):
        run = ReservedRun(
            random, followed, int(random.choice([1, 2, 7, 31, 32, 70])), decoding=bool(random.random() < 0.7)
        )
        run.values = (np.rint(4 * run.values) / 4).astype("<f2")  # so that their rotation has nothing to round
        expected = on_the_cpu(twin, run)
        errors = np.linalg.norm(attend(plain, run).cpu().numpy() - expected, axis=-1)
        assert (errors / np.linalg.norm(expected, axis=-1)).max() < 0.05  # the CPU rounds queries to 8 bits
        choice, taken = random.random(), int(random.integers(run.tokens + 1))
        for context in both:
            if choice < 0.5 and run.decoding:
                context.retract(taken)
            if choice > 0.8:
                context.close()
            if choice > 0.9:
                context.attach(twin.sealed(0), 1, 0)
        assert (both[0].length, both[0].slots) == (twin.length, twin.slots)
    for slot in range(twin.slots):
        (ours, *place), (theirs, *expected_place) = (context.span(slot) for context in both)
        assert (ours.bytes().tobytes(), place) == (theirs.bytes().tobytes(), expected_place)


def test_decoding_goes_on_while_a_full_block_is_encoded(plain, random, monkeypatch):
    release, encode = threading.Event(), Sealing._encode
    monkeypatch.setattr(Sealing, "_encode", lambda *given: release.wait(60) and encode(*given))
    followed = Followed((1, 1, 32), "k2v2,size=32,first=0")
    for tokens in 32, 1, 31:
        check(plain, ReservedRun(random, followed, tokens, decoding=True))
    assert followed.context.held[0].sealed is None
    release.set()
    check(plain, ReservedRun(random, followed, 1, decoding=True))
    assert followed.context.sealed(0).widths().tolist() == [[[2, 2]]]


def test_a_context_made_in_inference_mode_can_be_changed_outside_it(plain, random):
    with torch.inference_mode():
        followed = Followed(SHAPE)
        check(plain, ReservedRun(random, followed, 5, decoding=True))
    followed.retract(2)
    check(plain, ReservedRun(random, followed, 1))


def test_a_run_that_misses_layers_is_reported_and_leaves_whole_blocks(plain, random):
    run = ReservedRun(random, Followed(SHAPE), 70)
    begin(plain, run)
    layers(plain, [tensor[:1] for tensor in tensors([run])], run.scale)
    with pytest.raises(RuntimeError, match="every layer"):
        plain.end()
    assert run.context.context.sealed(1).widths().shape == (2, 2, 2)


def test_misuse_is_refused_before_anything_changes(plain, random):
    followed, other = Followed(SHAPE), Followed((1, 1, 32), "k5v4")
    followed.attach(random)
    attend(plain, run := ReservedRun(random, followed, 3))
    context, block = followed.context, followed.context.sealed(0)
    for misuse in [
        lambda: DeviceContext((1, 1, 40), followed.pages, DEVICE),
        lambda: context.attach(block, 33, 0),
        lambda: other.context.attach(block, 1, 0),
        lambda: context.retract(1),
        lambda: plain.begin([], 1),
        lambda: plain.begin([(context, 0, True)], 1),
        lambda: plain.begin([(context, 1, True), (context, 1, True)], 1),
        lambda: plain.begin([(context, 1, True), (other.context, 1, True)], 1),
        lambda: layers(plain, tensors([run]), 1),
    ]:
        with pytest.raises(ValueError):
            misuse()
    with pytest.raises(IndexError):
        context.sealed(1)
    assert (context.length, context.slots) == (35, 2)
    plain.begin([(context, 2, True)], 1)
    with pytest.raises(ValueError, match="do not fit"):
        layers(plain, tensors([run]), 1)


def test_triton_is_chosen_on_cuda_alone():
    attention = DeviceAttention("cpu")
    assert (attention.backend, attention.note) == ("torch", "")
