"""What the benchmarks share."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from byheart import models
from byheart.files import private_folder
from byheart.jobs.compare import intervals, results
from byheart.jobs.compare.tables import MEASURES
from byheart.pages import choose_kernels
from byheart.settings import load_settings

THREADS = 2
# A child's peak memory starts from its parent's, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def paired(ours: Sequence[bool], theirs: Sequence[bool]) -> str:
    """Format two accuracies on the same questions, and their difference in points with its interval."""
    change, interval = MEASURES["right_change"].cell(intervals.share_difference(ours, theirs))
    return f"{mean(ours):.1%} against {mean(theirs):.1%} of {len(ours)}: {change} ({interval})"


def kernels() -> str:
    return choose_kernels(load_settings().kernels)


def processor() -> str:
    return results.processor(kernels())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def log(*message: object) -> None:
    print(*message, file=sys.stderr, flush=True)


def model_path(name: str) -> Path:
    return models.resolve(name, load_settings().home, progress=log)


@contextmanager
def scratch_home(kept: Path | None = None) -> Iterator[Path]:
    """A home that shares the user's converted models and their self-checks: an empty one, unless one is `kept`."""
    with TemporaryDirectory(prefix="byheart-benchmark-") as folder:
        home = kept or Path(folder)
        if not (home / "models").exists():
            home.mkdir(parents=True, exist_ok=True)
            (home / "models").symlink_to(private_folder(load_settings().home / "models"), target_is_directory=True)
        yield home


def run_json(module: str, *arguments: object, home: Path | None = None) -> dict[str, Any]:
    """Run a module in a new process. Adds its `seconds` and `peak_bytes` to the JSON that it prints."""
    environment = {**os.environ, "BYHEART_HOME": str(home or "")}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(
        [sys.executable, "-c", _WATCHER, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    output, seconds, peak = done.stdout.rsplit(maxsplit=2)
    unit = 1 if sys.platform == "darwin" else 1024
    return {**json.loads(output), "seconds": float(seconds), "peak_bytes": int(peak) * unit}


def forget_cached(paths: Iterable[Path]) -> None:
    """Drop files from the operating system's cache (Linux)."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def articles(data: Path) -> list[Path]:
    return sorted((data / "xquad" / "articles").glob("*.md"))


def questions(data: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (data / "xquad" / "questions.jsonl").read_text("utf-8").splitlines()]
