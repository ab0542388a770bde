"""This machine's memory bandwidth and integer multiply rates (x86)."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import THREADS, kernels

NATIVE = Path(__file__).parents[1] / "native"


@dataclass(frozen=True)
class Limits:
    bandwidth: float  # bytes a second
    shorts: float  # 16-bit multiplications a second, which wide weights take
    bytes: float  # 8-bit ones, which attention and the other weights take

    @classmethod
    def measure(cls) -> "Limits | None":
        name = kernels().upper()
        if not name.startswith("AVX"):
            return None
        (flags,) = re.findall(rf"add_kernels\({name}(.*)\)", (NATIVE / "CMakeLists.txt").read_text())
        with TemporaryDirectory() as folder:
            options = ["-std=c++17", "-O3", "-pthread", f"-I{NATIVE}", f"-DBYHEART_{name}", *flags.split()]
            subprocess.run(["c++", *options, Path(__file__).with_suffix(".cpp"), "-o", f"{folder}/limits"], check=True)
            return cls(*map(float, subprocess.check_output([f"{folder}/limits", str(THREADS)]).split()))

    def __str__(self) -> str:
        rates = f"{self.shorts / 1e9:.0f} G 16-bit and {self.bytes / 1e9:.0f} G 8-bit multiplications a second"
        return f"{self.bandwidth / 1e9:.0f} GB/s, {rates}"
