"""Decoding on a GPU: attention on pages against PyTorch's dense bf16 attention, alone and in an 8B-shaped model.

python -m benchmarks.gpu                 needs about 45 GB of GPU memory
python -m benchmarks.gpu --device cpu    a tiny model, which shows only that this code runs
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.common import log, print_table, processor
from byheart.engines.transformers.device import DeviceAttention, DeviceContext
from byheart.pages import CpuContext, PageFormat, Rope, choose_kernels

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # a layer's number, and [1][head][channel] of each
SDPA = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
COLD_LAYERS = 4  # are timed in turn, so that none is found in the L2 cache
NO_ROPE = Rope([], False)  # no block is shifted


class Sizes(NamedTuple):
    layers: int
    query_heads: int
    heads: int
    dim: int
    hidden: int  # of the MLP
    vocabulary: int
    lengths: tuple[int, ...]
    steps: int


LLAMA_8B = Sizes(32, 32, 8, 128, 14336, 128256, (131072, 1024), 256)
TINY = Sizes(2, 4, 2, 32, 64, 100, (512, 256), 4)


def graphed(work: Callable[[], object], device: str) -> Callable[[], object]:
    """Replays `work`, which must have run before."""
    if device == "cpu":
        return work
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def seconds(work: Callable[[], object], device: str, repeats: int) -> float:
    """The median of five rounds, after one to warm up."""
    rounds, wait = [], torch.get_device_module(device).synchronize
    for _ in range(6):
        wait()
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        wait()
        rounds.append((time.perf_counter() - started) / repeats)
    return median(rounds[1:])


class Caches:
    """The same keys and values, as pages and dense. One more token makes them `tokens` long."""

    def __init__(self, sizes: Sizes, layers: int, tokens: int, options: argparse.Namespace) -> None:
        self.device, self.sizes, pages = options.device, sizes, PageFormat.parse(options.pages)
        shape, random = (layers, sizes.heads, sizes.dim), partial(torch.randn, device=self.device, dtype=torch.bfloat16)
        self.attention, self.context = (
            DeviceAttention(self.device, options.backend),
            DeviceContext(shape, pages, self.device),
        )
        self.dense = torch.zeros(2, layers, 1, sizes.heads, tokens, sizes.dim, device=self.device, dtype=torch.bfloat16)
        self.place = torch.tensor([tokens - 1], device=self.device)
        self.backend, self.folded = SDPA[0], False
        # A few blocks are encoded, and then attached in turn. Each attachment is a copy with memory of its own.
        writer = CpuContext(shape, pages.policy(), choose_kernels())
        writer.write(*np.random.default_rng(0).normal(size=(2, layers, 8 * pages.size, *shape[1:])).astype(np.float16))
        decoded = [torch.tensor(writer.sealed(slot).decode(), device=self.device) for slot in range(writer.slots)]
        for slot in range(tokens // pages.size - 2):
            chosen = 1 + slot % 7 if slot else 0
            self.dense[:, :, 0, :, self.context.length : self.context.length + pages.size] = decoded[chosen]
            self.context.attach(writer.sealed(chosen), pages.size, 0)
        # The live tail is exact, as it is in the middle of an answer.
        start, tail = self.context.length, tokens - 1 - self.context.length
        self.dense[..., start:-1, :] = random(2, layers, 1, sizes.heads, tail, sizes.dim)
        self.begin(tail)
        for layer in range(layers):
            keys, values = self.dense[:, layer, 0, :, start:-1].transpose(1, 2)
            self.paged(layer, random(tail, sizes.query_heads, sizes.dim), keys, values)
        self.attention.end()

    def begin(self, tokens: int = 1) -> None:
        self.attention.begin([(self.context, tokens, True)], self.sizes.query_heads // self.sizes.heads)

    def paged(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.attention.attend(queries, keys, values, self.sizes.dim**-0.5, NO_ROPE, 0, 0)

    def sdpa(self, layer: int, queries: Tensor) -> Tensor:
        """A KV head's query heads are either `folded` into rows of one head, or left to `enable_gqa`."""
        rows = queries.view(1, self.sizes.heads, -1, self.sizes.dim) if self.folded else queries[:, :, None]
        with sdpa_kernel(self.backend):
            mixed = functional.scaled_dot_product_attention(rows, *self.dense[:, layer], enable_gqa=not self.folded)
        return mixed.reshape(queries.shape)

    def written_and_sdpa(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The dense cache never grows and needs no mask, which is its best case."""
        for cache, new in zip(self.dense[:, layer], (keys, values), strict=True):
            cache.index_copy_(2, self.place, new[:, :, None])
        return self.sdpa(layer, queries)


def attention_alone(sizes: Sizes, tokens: int, options: argparse.Namespace) -> tuple[list[str], SDPBackend, bool]:
    caches, device = Caches(sizes, COLD_LAYERS, tokens, options), options.device
    counts = sizes.query_heads, sizes.heads, sizes.heads
    new = [torch.randn(1, count, sizes.dim, device=device, dtype=torch.bfloat16) for count in counts]
    peers = {}

    def dense() -> list[Tensor]:
        return [caches.sdpa(layer, new[0]) for layer in range(COLD_LAYERS)]

    def paged() -> list[Tensor]:
        return [caches.paged(layer, *new) for layer in range(COLD_LAYERS)]

    def step(work: Callable[[], object]) -> object:
        caches.begin()
        result = work()
        caches.attention.end()
        caches.context.retract(1)
        return result

    for peer in product(SDPA, (False, True)):
        caches.backend, caches.folded = peer
        try:
            with warnings.catch_warnings(action="ignore"):
                dense()
        except RuntimeError:  # this back end does not take these shapes
            continue
        peers[peer] = seconds(graphed(dense, device), device, sizes.steps) / COLD_LAYERS
        log(f"{tokens} tokens, {peer[0].name}{', folded' * peer[1]}: {peers[peer] * 1e6:.1f} us")
    caches.backend, caches.folded = best = min(peers, key=peers.__getitem__)
    expected, actual = caches.written_and_sdpa(0, *new).float(), step(paged)[0].float()
    error = float((actual - expected).norm() / expected.norm())
    if not error < 0.03:
        raise SystemExit(
            f"Attention on pages is wrong: it differs from dense attention on the same numbers by {error:.1%}."
        )
    replay = partial(step, paged) if device == "cpu" else step(partial(graphed, paged, device))
    ours = seconds(replay, device, sizes.steps) / COLD_LAYERS
    read = sum((slot.exact or slot.sealed).data.nbytes for slot in caches.context.held) / COLD_LAYERS
    theirs = (
        f"{peers[best] * 1e6:.1f} us, {caches.dense.nbytes / COLD_LAYERS / peers[best] / 1e9:.0f} GB/s ({best[0].name})"
    )
    paging = f"{ours * 1e6:.1f} us, {read / ours / 1e9:.0f} GB/s ({caches.attention.backend})"
    return [f"attention, {tokens:,} tokens", theirs, paging, f"{peers[best] / ours:.2f}×"], *best


class Model:
    """Llama with random bf16 weights. A step takes the next token from the last, without leaving the device."""

    def __init__(self, sizes: Sizes, device: str) -> None:
        def matrix(rows: int, columns: int) -> Tensor:
            return torch.randn(rows, columns, device=device, dtype=torch.bfloat16).mul_(columns**-0.5)

        self.sizes, width = sizes, sizes.query_heads * sizes.dim
        shapes = (
            (width + 2 * sizes.heads * sizes.dim, width),
            (width, width),
            (2 * sizes.hidden, width),
            (width, sizes.hidden),
        )
        self.layers = [[matrix(*shape) for shape in shapes] for _ in range(sizes.layers)]
        self.embeddings, self.output = matrix(sizes.vocabulary, width), matrix(sizes.vocabulary, width)
        self.norm = partial(functional.rms_norm, normalized_shape=[width], weight=self.output.new_ones(width), eps=1e-5)
        self.frequencies = 500_000 ** -torch.arange(0, 1, 2 / sizes.dim, device=device).repeat(2)
        self.signs = torch.tensor([-1.0, 1.0], device=device).repeat_interleave(sizes.dim // 2)
        self.token, self.position = torch.zeros(1, dtype=torch.int64, device=device), torch.zeros(1, device=device)

    def step(self, attend: Attend) -> None:
        sizes, x, angles = self.sizes, self.embeddings[self.token], self.position * self.frequencies
        cosines, sines = angles.cos().bfloat16(), (angles.sin() * self.signs).bfloat16()
        for layer, (inward, outward, up, down) in enumerate(self.layers):
            heads = functional.linear(self.norm(x), inward).view(1, -1, sizes.dim)
            turned, values = heads.split([sizes.query_heads + sizes.heads, sizes.heads], 1)
            turned = torch.addcmul(turned * cosines, turned.roll(sizes.dim // 2, -1), sines)
            mixed = attend(layer, *turned.split([sizes.query_heads, sizes.heads], 1), values)
            x = torch.addmm(x, mixed.flatten(1), outward.T)
            gates, hidden = functional.linear(self.norm(x), up).chunk(2, -1)
            x = torch.addmm(x, functional.silu(gates) * hidden, down.T)
        self.token.copy_(functional.linear(self.norm(x), self.output).argmax(-1))
        self.position += 1


def whole_decoding(model: Model, caches: Caches) -> list[str]:
    """Both sides hand each token to the host. Ours also plans each step and seals its pages as they fill."""
    device, tokens = caches.device, caches.context.length + 1
    dense, paged = partial(model.step, caches.written_and_sdpa), partial(model.step, caches.paged)
    model.position.fill_(tokens)
    dense()
    dense = graphed(dense, device)
    caches.begin()
    paged()
    caches.attention.end()
    caches.begin()
    paged = graphed(paged, device)
    paged()
    caches.attention.end()

    def paged_step() -> int:
        caches.begin()
        paged()
        caches.attention.end(replayed=True)
        return int(model.token)

    steps = max(model.sizes.steps // 4, 1)  # a page in each round
    theirs, ours = seconds(lambda: (dense(), int(model.token)), device, steps), seconds(paged_step, device, steps)
    return [
        f"decoding, {tokens:,} tokens",
        f"{1 / theirs:.1f} tokens/s",
        f"{1 / ours:.1f} tokens/s",
        f"{theirs / ours:.2f}×",
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backend", choices=["triton", "torch"], help="by default Triton on CUDA")
    parser.add_argument("--pages", default="default", help="a page format")
    parser.add_argument("--tokens", type=int, nargs="+", help="context lengths: multiples of 256")
    parser.add_argument("--layers", type=int, help="fewer, for a smaller GPU")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    if any(tokens < 1 or tokens % 256 for tokens in options.tokens or ()):
        parser.error("context lengths are multiples of 256")
    is_tiny = options.device == "cpu"
    sizes = TINY if is_tiny else LLAMA_8B
    sizes = sizes._replace(layers=options.layers or sizes.layers)
    source, target = torch.zeros(2, 2**20 if is_tiny else 2**30, dtype=torch.uint8, device=options.device)
    copied = 2 * source.nbytes / seconds(partial(target.copy_, source), options.device, 10)
    print(f"{processor() if is_tiny else torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{sizes.layers} layers, {options.pages} pages. A plain copy reads and writes {copied / 1e9:.0f} GB/s.\n")
    model, rows = Model(sizes, options.device), []
    for tokens in options.tokens or sizes.lengths:
        row, *peer = attention_alone(sizes, tokens, options)
        caches = Caches(sizes, sizes.layers, tokens, options)
        caches.backend, caches.folded = peer
        rows += [row, whole_decoding(model, caches)]
        del caches
    print_table(["", "dense bf16", "pages", "speed"], rows)


if __name__ == "__main__":
    main()
