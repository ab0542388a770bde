"""ik_llama.cpp, a fork with CPU kernels of its own, through its llama-sweep-bench."""

import json
import subprocess
from pathlib import Path
from tempfile import gettempdir

from benchmarks.common import THREADS
from benchmarks.peer import BATCH, Cost

SETTING = "-ctk q8_0 -ctv q8_0 -rtr"  # its fastest; flash attention and fused experts are its defaults


def sweep(program: Path, model: Path, tokens: int, decoded: int = 16) -> tuple[dict[str, float], list[Cost]]:
    """The seconds that reading `tokens` takes, with no saving, and the tokens decoded in a second after them.

    Decoding is the better of its last two depths, so that one slow moment does not count against it. Each depth's own
    costs come second.
    """
    whole = -(-tokens // BATCH) * BATCH
    rows = _rows(program, model, whole + BATCH, BATCH, decoded)
    read = sum(row["t_pp"] for row in rows[:-1]) * tokens / whole
    costs = [Cost(int(row["n_kv"]), 1 / row["speed_pp"], 1 / row["speed_tg"]) for row in rows]
    return {"read": read, "decode": max(row["speed_tg"] for row in rows[-2:])}, costs


def short(program: Path, model: Path, tokens: int, decoded: int) -> dict[str, float]:
    """The seconds that reading a short prompt takes, and the tokens decoded in a second on an empty context."""
    rows = _rows(program, model, 2 * max(tokens, decoded), tokens, decoded)[:2]  # the first is at times slower
    return {"read": min(row["t_pp"] for row in rows), "decode": max(row["speed_tg"] for row in rows)}


def _rows(program: Path, model: Path, window: int, batch: int, decoded: int) -> list[dict[str, float]]:
    """At each depth it decodes, and then reads a batch."""
    sizes = ["-c", window, "-ub", batch, "-n", decoded, "-t", THREADS]
    command = [program.absolute(), "-m", model, *SETTING.split(), *map(str, sizes), "--output-format", "jsonl"]
    # It leaves a log in its working folder. It also rounds its window up, and fails on a last batch that does not fit.
    done = subprocess.run(
        [*command, "--warmup-batch"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=gettempdir(),
    )
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"n_kv_max"')]
    if len(rows) < window // batch:
        raise SystemExit(f"{program} failed: {done.stdout[-500:]}")
    return rows
