"""Compiles a step's kernels for a GPU that need not be there, and prints what they are made of as JSON.

python -m tests.engines.device.ahead_of_time CAPABILITY,PAGES,DIM,TOKENS,CAP...

It is a program because Triton chooses between compiling and interpreting once, as it is imported.
"""

import collections
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from byheart.engines.transformers.device import DeviceAttention, DeviceContext, launch
from byheart.pages import PageFormat, Rope

KERNELS = {name: getattr(launch, name) for name in ("append", "sweep", "merge")}
H100 = 132  # processors


class Compiling:
    """Stands in for a kernel, which is then specialised on the arguments that the product gives it, and not run."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def compile_only(*given, **options):
            self.report = describe(self.kernel.warmup(*given, grid=grid, **options))

        return compile_only


def describe(kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        text = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name], text=True
        )
    instructions = re.findall(r"/\*[0-9a-f]+\*/\s+(?:@\S+ )?(\w+)", text)
    blocks = [collections.Counter(block.split()) for block in " ".join(instructions).split("BRA")]
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", text).groups())
    # Only a compressed page's block has fused multiply-adds of float16 pairs.
    busiest = max(blocks, key=lambda block: block["HFMA2"])
    return {
        "registers": registers,
        "stack": stack,
        "flushes": bool(re.search(r"HFMA2\S*\.F[TM]Z", text)),
        "shared": kernel.metadata.shared,
        "page": dict(busiest.most_common()),
    }


def compile_step(capability, pages, dim, tokens, cap):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability, get_current_stream=int, get_current_target=lambda: target
        )
    )
    stand_ins = {name: Compiling(kernel) for name, kernel in KERNELS.items()}
    vars(launch).update(stand_ins)
    attention = DeviceAttention("cpu", "triton")
    attention._backend._processors = H100
    context = DeviceContext((1, 8, dim), PageFormat.parse(pages.replace("mixed", "default").replace("+", ",")), "cpu")
    context.is_mixed = "mixed" in pages
    attention.begin([(context, tokens, tokens == 1)], 4)
    tensors = (torch.zeros(tokens, heads, dim, dtype=torch.bfloat16) for heads in (32, 8, 8))
    attention.attend(*tensors, dim**-0.5, Rope([], False), float(cap), 0)
    return {name: stand_in.report for name, stand_in in stand_ins.items()}


if __name__ == "__main__":
    cases = {case: [int(word) if word.isdigit() else word for word in case.split(",")] for case in sys.argv[1:]}
    print(json.dumps({case: compile_step(*words) for case, words in cases.items()}))
