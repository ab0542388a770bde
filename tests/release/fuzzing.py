"""Damaged input gives our parsers a result or one of our own errors, soon, quietly and in little memory.

FUZZ_SCALE=100 tries a hundred times as many cases. A case depends only on its test's name and its number.
"""

import functools
import os
import shutil
import signal
import traceback
import tracemalloc
import warnings
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest

from byheart.errors import ByheartError

SEEDS = Path(__file__).with_name("0.1.0")
SCALE = float(os.environ.get("FUZZ_SCALE", 1))
MOST_SECONDS, MOST_BYTES = 10, 50_000_000  # of one case: processor time, and what Python and NumPy allocate


@functools.cache
def seed(pattern):
    return min(SEEDS.glob(pattern)).read_bytes()


def written(data, name="damaged"):
    """A new file each time, since some readers remember one by its inode and times."""
    Path("new").write_bytes(data)
    return Path("new").replace(name)


class Hung(BaseException):
    """No parser's `except` takes this for damage."""


@contextmanager
def limits():
    def stop(*_):
        raise Hung

    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        assert peak < MOST_BYTES


def fuzzed(cases):
    """Makes a test of a function that damages one input and parses it, in a copy of the fixtures."""

    def make_test(parse):
        @pytest.mark.skipif(not hasattr(signal, "SIGPROF"), reason="needs a timer of processor time")
        def test(tmp_path, monkeypatch):
            monkeypatch.chdir(shutil.copytree(SEEDS, tmp_path / "fixtures"))
            _try(parse, round(cases * SCALE))

        return test

    return make_test


def _try(parse, cases):
    faults, results = {}, 0
    for case in range(cases):
        try:
            with limits():
                parse(Random(f"{parse.__name__} {case}"))
            results += 1
        except ByheartError:
            pass
        except (Exception, Hung) as error:
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:7]]
            faults.setdefault(f"{type(error).__name__} at {' > '.join(places)}", f"case {case}: {error!s:.100}")
    assert not faults, "\n".join(f"{place} ({example})" for place, example in faults.items())
    assert results, "no case got past the first checks"
