"""llama.cpp's own quantiser. It runs in a child process, since a call of many minutes cannot be interrupted."""

import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from byheart.errors import ModelError
from byheart.libraries import import_llama

_BUFFER_BYTES = 256 * 2**20


def quantize(source: Path, target: Path, weights: str, progress: Callable[[int, int], None]) -> None:
    """Write the GGUF file `source` as `target`, with a type such as "q4_k_m". `progress` counts tensors."""
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), weights]
    last = ""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace") as child:
        assert child.stderr
        try:
            for line in child.stderr:
                last = line.strip() or last
                if count := re.match(r"\[ *(\d+)/ *(\d+)\]", line):
                    progress(int(count[1]), int(count[2]))
        except BaseException:
            child.kill()
            raise
    if child.returncode:
        raise ModelError(f"llama.cpp cannot quantise the model as {weights} ({last}). Check the disk, or use q8_0.")


def _main(source: str, target: str, weights: str) -> int:
    import_llama()
    import llama_cpp as llama

    llama.llama_log_set(llama.llama_log_callback(), None)  # its own logger, which writes to standard error
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{weights.upper()}")
    params.max_buf_size = _BUFFER_BYTES
    return int(llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
