"""Writes a mixture-of-experts model with random Q4_K_M weights, for `benchmarks.main --model FILE`.

It has 8 layers of 64 experts, of which a token takes 8, and about 500 MB: more than a processor's caches hold.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from byheart.models.importer.quantizer import quantize
from tests import tiny


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    target = parser.parse_args().file
    with TemporaryDirectory() as folder:
        source = tiny.gguf(Path(folder) / "moe.gguf", layers=8, heads=16, kv_heads=4, head_size=64, experts=(64, 8))
        quantize(source, target, "q4_k_m", lambda *_: None)


if __name__ == "__main__":
    main()
