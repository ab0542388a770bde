"""Device contexts that the NumPy reference follows step by step."""

import io
from dataclasses import replace

import numpy as np
import torch

from byheart import pages as native
from byheart.engines.transformers.device import DeviceContext
from byheart.pages import CpuContext, PageFormat, choose_kernels
from byheart.pages.selector import FEATURES, Selector
from tests.native import driver, reference
from tests.native.reference import Page, Rope, Span

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
NO_ROPE = native.Rope([], False)
TOLERANCES = {"torch": 5e-4, "triton": 4e-3}  # Triton multiplies in float16


class ReservedRun(driver.Run):
    def __init__(self, random, followed, tokens, group=1, decoding=False):
        super().__init__(random, followed, tokens, group, decoding)


def with_a_selector(random, shape, setting):
    """One whose choices vary with the layer, the head and the position."""
    heads, weights = (random.standard_normal(sizes, np.float32) for sizes in ((*shape[:2], 2), (2, 8, len(FEATURES))))
    weights[..., 2:] /= 4
    return replace(PageFormat.parse(setting), selector=Selector(2 * heads, weights, 4))


class Followed:
    def __init__(self, shape, pages="k5v4,size=32"):
        self.shape, self.pages = shape, PageFormat.parse(pages) if isinstance(pages, str) else pages
        self.context, self.spans = DeviceContext(shape, self.pages, DEVICE), []

    def attach(self, random, tokens=None, shift=0, widths="", first=0):
        """A block that the CPU wrote."""
        pages = PageFormat.parse(f"{widths or str(self.pages).split(',')[0]},size={self.pages.size},first={first}")
        writer, run = (
            CpuContext(self.shape, pages.policy(), choose_kernels()),
            ReservedRun(random, self, tokens or pages.size),
        )
        writer.write(run.keys, run.values)
        writer.close()
        self.context.attach(writer.sealed(0), run.tokens, shift)
        self.spans.append(Span(run.tokens, shift))
        self.trim(len(self.spans))

    def retract(self, tokens):
        self.context.retract(tokens)
        for _ in range(tokens):
            self.spans[-1].tokens, self.spans[-1].sealed = self.spans[-1].tokens - 1, None
            self.spans = [span for span in self.spans if span.tokens]

    def expect(self, run, rope, cap, window):
        size, recent = self.pages.size, self.pages.recent * run.decoding
        new = np.stack([run.keys, reference.rotate(reference.rotate(run.values).astype("<f2"))]).swapaxes(2, 3)
        for token in range(run.tokens):
            if not self.spans or self.spans[-1].exact is None or self.spans[-1].tokens == size:
                self.spans.append(Span(exact=np.zeros((2, *self.shape[:2], size, self.shape[2]))))
            if token == 0:
                first_slot = len(self.spans) - 1
            self.spans[-1].exact[..., self.spans[-1].tokens, :] = new[..., token, :]
            self.spans[-1].tokens += 1
        # Only blocks that the run had to seal are asked for, so that asking hides no fault. They are decoded from
        # their bytes, so that the codec's error is not counted as the kernel's.
        for slot, span in enumerate(self.spans):
            if span.sealed is None and (span.exact is None or slot < len(self.spans) - 1 - recent):
                stream = io.BytesIO(self.context.sealed(slot).bytes().tobytes())
                decoded = [Page.read(stream, self.shape[2]).decode() for _ in range(self.shape[0] * self.shape[1])]
                span.sealed = np.stack(decoded, 1).reshape(2, *self.shape[:2], size, -1)
        expected = reference.attend(self.spans, run.queries, run.scale, rope, recent, cap, window)
        self.trim(first_slot - recent if run.decoding else len(self.spans) - 1)
        return expected

    def trim(self, first):
        for span in self.spans[: max(first, 0)]:
            span.exact = None


def tensors(runs):
    """Queries, keys and values, with the heads outside the tokens, as transformers has them."""
    arrays = (np.concatenate([getattr(run, name) for run in runs], 1) for name in ("queries", "keys", "values"))
    return [torch.from_numpy(array).to(DEVICE).transpose(1, 2).contiguous().transpose(1, 2) for array in arrays]


def begin(attention, *runs):
    attention.begin([(run.context.context, run.tokens, run.decoding) for run in runs], runs[0].group)


def layers(attention, inputs, scale, rope=None, cap=0, window=0):
    rope = native.Rope(list(rope.frequencies), rope.split) if rope else NO_ROPE
    return torch.stack([attention.attend(*layer, scale, rope, cap, window) for layer in zip(*inputs, strict=True)])


def attend(attention, *runs, **options):
    begin(attention, *runs)
    outputs = layers(attention, tensors(runs), runs[0].scale, **options)
    attention.end()
    return outputs


def compare(attention, outputs, *runs, rope=None, cap=0, window=0):
    """Every row with the reference's, relative to that row's length."""
    for run, actual in zip(runs, outputs.float().cpu().split([run.tokens for run in runs], 1), strict=True):
        expected = run.context.expect(run, rope or Rope(), cap, window)
        errors = np.linalg.norm(actual.numpy() - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
        assert errors.max() < TOLERANCES[attention.backend]
        assert run.context.context.finite


def check(attention, *runs, **options):
    compare(attention, attend(attention, *runs, **options), *runs, **options)
