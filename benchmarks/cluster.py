"""`byheart packs warm --ray` on two one-thread workers, against one worker and against no cluster.

python -m benchmarks.cluster DATA
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.common import articles, log, print_table, processor, scratch_home
from benchmarks.loopback import add_node, local_cluster
from byheart.app.host import Host
from byheart.jobs.cluster import job
from byheart.packs import Document
from byheart.settings import load_settings

PACK = "articles"
WINDOW = 512  # so that the pack is cut into passages at any size


def measure(host: Host, address: str | None) -> tuple[int, float, float, float]:
    """The tokens read, the seconds in all, the seconds to the first passage, and the tokens a second after it."""
    marks: list[tuple[float, int]] = []

    def report(_stage: str, done: int, _total: int) -> None:
        marks.append((time.perf_counter(), done))

    host.store.prune(0, one_offs=True)
    started = time.perf_counter()
    (pack,) = job.warm(host, address, [PACK], None, report) if address else host.warm([PACK], None, report)
    seconds = time.perf_counter() - started
    assert pack.read_tokens > 0.95 * pack.tokens and not pack.whole
    # A worker that starts with the first is half through a passage by then, so the rate starts at the second's end.
    (first, _), (begin, before), (end, after) = marks[0], marks[1], marks[-1]
    return pack.read_tokens, seconds, first - started, (after - before) / (end - begin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--characters", type=int, default=60_000, help="of the articles: about 4 a token")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    text = "\n".join(path.read_text("utf-8") for path in articles(options.data))[: options.characters]
    runs: dict[str, list[tuple[int, float, float, float]]] = defaultdict(list)
    with (
        scratch_home() as home,
        local_cluster() as machines,
        Host(load_settings(home, model=options.model, threads=1, context=WINDOW), log) as host,
        host.runner(),  # the driver's own loading is no part of any row
    ):
        host.pack_store.save(PACK, [Document.from_text("articles.md", text)])
        add_node(machines, BYHEART_HOME=home)
        for _ in range(options.repeats):
            runs["no cluster, one thread"].append(measure(host, None))
            runs["one worker"].append(measure(host, machines.address))
            second = add_node(machines, BYHEART_HOME=home)
            runs["two workers"].append(measure(host, machines.address))
            machines.remove_node(second)
    rows = {name: [median(column) for column in zip(*each, strict=True)] for name, each in runs.items()}
    tokens, one_seconds, _, one_rate = rows["one worker"]
    print(f"{processor()}; {options.model}, {tokens:,.0f} tokens. The target for two workers is 1.7×.\n")
    print_table(
        ["", "in all", "against one worker", "start-up, to the first passage", "tokens/s after", "against one worker"],
        (
            [name, f"{s:.1f} s", f"{one_seconds / s:.2f}×", f"{start:.1f} s", f"{rate:.0f}", f"{rate / one_rate:.2f}×"]
            for name, (_, s, start, rate) in rows.items()
        ),
    )


if __name__ == "__main__":
    main()
