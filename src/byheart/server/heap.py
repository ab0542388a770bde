"""Keeping the memory of a process flat over days of requests."""

import ctypes
import gc
import os
import platform

GC_THRESHOLD = 2000  # Python's own default, since 3.13
ARENAS = 1  # the kernels' threads allocate little, and Python's run one at a time
_M_ARENA_MAX = -8  # of glibc's mallopt


def keep_flat() -> None:
    """Tune the garbage collector and malloc for a long life. Call this before any thread starts."""
    # A command hardly collects garbage, since it soon ends. In a server each request's cycles would pile up.
    gc.set_threshold(GC_THRESHOLD)
    # glibc gives threads up to eight heaps a core, and each stays as large as it has ever been.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, ARENAS)
