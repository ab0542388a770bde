"""Loading llama.cpp's shared libraries, with the CUDA runtime that pip installed if they need one."""

import ctypes
import functools
import importlib
import importlib.util
import os
from contextlib import suppress
from pathlib import Path

from byheart.errors import ModelError

# In the order in which they depend on each other. CUDA 12's wheels have a folder each, and CUDA 13's share one.
_CUDA_FILES = (
    "*/lib/libcudart.so.*",
    "*/lib/libcublasLt.so.*",
    "*/lib/libcublas.so.*",
    "*/lib/libnccl.so.*",
    "*/bin/**/cudart64_*.dll",
    "*/bin/**/cublasLt64_*.dll",
    "*/bin/**/cublas64_*.dll",
)


@functools.cache
def import_llama() -> None:
    """Load llama.cpp and the CUDA libraries that it needs. Call this before anything imports llama_cpp."""
    if any(any(folder.glob("lib/*ggml-cuda*")) for folder in _folders("llama_cpp")):
        for file in [file for pattern in _CUDA_FILES for folder in _folders("nvidia") for file in folder.glob(pattern)]:
            # The loader does not search pip's folders, but it accepts a library of the right name that is loaded.
            with suppress(OSError):
                ctypes.CDLL(os.fspath(file))
    try:
        importlib.import_module("llama_cpp")
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(
            f"Cannot load llama.cpp: {error}. Reinstall llama-cpp-python; for a GPU build, see docs/reference/gpu.md."
        ) from error


def _folders(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
