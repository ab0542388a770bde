"""ik_llama.cpp, a fork with CPU kernels of its own, through its llama-sweep-bench."""

import json
import subprocess
from pathlib import Path
from tempfile import gettempdir

from benchmarks.common import THREADS
from benchmarks.peer import BATCH

SETTING = "-ctk q8_0 -ctv q8_0 -rtr"  # its fastest; flash attention is its default


def sweep(program: Path, model: Path, tokens: int, decoded: int = 16) -> dict[str, float]:
    """The seconds that reading `tokens` takes, with no saving, and then the tokens decoded in a second."""
    whole = -(-tokens // BATCH) * BATCH
    sizes = ["-c", whole + BATCH, "-ub", BATCH, "-n", decoded, "-t", THREADS]
    command = [
        program.absolute(),
        "-m",
        model,
        *SETTING.split(),
        *map(str, sizes),
        "--warmup-batch",
        "--output-format",
        "jsonl",
    ]
    # It leaves a log in its working folder.
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True, text=True, cwd=gettempdir()
    )
    *reads, last = (json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"n_kv_max"'))
    return {"read": sum(row["t_pp"] for row in reads) * tokens / whole, "decode": last["speed_tg"]}
