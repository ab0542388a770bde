"""Whether page settings earn their bits: KL beside llama.cpp's quantised caches, then passkeys and XQuAD.

Each part adds its rows to one JSON file, so parts can be run apart. The tables and the plot show all that the file
has for this model and length, and `--parts` with no names only shows that again.
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks import common
from benchmarks.peer import SETTINGS, TYPES, Peer
from byheart.engines.registry import open_engine
from byheart.jobs.compare import plots, report
from byheart.jobs.compare.forcing import Divergence, split
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import Row, Run, processor
from byheart.jobs.compare.runner import compare
from byheart.jobs.compare.subject import Suite, Watcher
from byheart.jobs.compare.suites.fidelity import Fidelity
from byheart.jobs.compare.suites.qa import Qa
from byheart.jobs.compare.suites.questions import read_questions
from byheart.jobs.compare.suites.tasks import Tasks
from byheart.jobs.compare.tables import Table
from byheart.models.header import BLOCKS
from byheart.pages import PageFormat
from byheart.settings import load_settings

PARTS = ["kl", "peer", "passkeys", "xquad"]
TARGETS = {"quality": (0.001, 6.0), "default": (0.002, 4.8), "small": (0.01, 3.6)}  # KL, and bits a value
UNIFORM = ["k3v3", "k4v3", "k4v4", "k5v4", "k6v5", "k8v8"]
MOST_POINTS_LOST = 3
PEER = "llama.cpp "
ROWS = TypeAdapter(list[Row])


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.settings = load_settings(threads=arguments.threads)
        # Products with quantised weights round their inputs, which magnifies any small change to a KL near 0.001.
        self.precise = f"{arguments.model}:{arguments.weights}"
        text = arguments.text or arguments.data / "wikitext" / "test.txt"
        self.fidelity = Fidelity(arguments.scored, text=text.read_text("utf-8-sig"))
        self.scoring = f"{arguments.scored} tokens of {text.name}"

    def kl(self) -> Iterator[Row]:
        return self._suite(self.fidelity, self.precise, self.arguments.pages, self.scoring)

    def peer(self) -> Iterator[Row]:
        length, path = self.arguments.tokens, common.model_path(self.precise)
        with closing(open_engine(self.settings.model_copy(update={"model": self.precise}))) as engine:
            tokens = self.fidelity.tokens(engine, length)
        context, (question, answer) = split(tokens, self.arguments.scored)

        def logits(setting: str) -> np.ndarray:
            common.log(PEER + setting)
            peer = Peer(path, setting, self.arguments.threads, len(tokens))
            peer.feed(context)
            return np.array([peer.feed([token]) for token in [*question, *answer[:-1]]])

        reference = logits(self.arguments.peer_reference)
        for setting in self.arguments.peer_settings:
            flash, cache = setting.split("-")
            blocks = [BLOCKS[TYPES[kind]] for kind in (cache, cache if flash == "flash" else "f16")]
            bits = Interval(float(np.mean([8 * size / values for values, size in blocks])))
            measures = Divergence.of(reference, logits(setting), answer).estimates()
            name = PEER + setting.removeprefix("flash-")
            yield Row(self.precise, name, length, {"bits": bits, "bits_with_recent": bits, **measures}, self.scoring)

    def passkeys(self) -> Iterator[Row]:
        suite = Tasks(self.arguments.passkeys, kinds=("passkeys",))
        return self._suite(suite, self.arguments.model, self.arguments.answering)

    def xquad(self) -> Iterator[Row]:
        suite = Qa(read_questions(self.arguments.data / "xquad" / "questions.jsonl"), self.arguments.questions)
        return self._suite(suite, self.arguments.model, self.arguments.answering, "XQuAD")

    def _suite(self, suite: Suite, model: str, pages: Sequence[str], task: str = "") -> Iterator[Row]:
        run, length = Run.begin(suite.name, {}), self.arguments.tokens
        compare(run, suite, self.settings, [model], pages, [length], Watcher(common.log))
        for skipped in run.skipped:
            common.log(skipped)
        return (replace(row, task=task or row.task, context=length, answers=[]) for row in run.rows)


def plot(rows: Sequence[Row], title: str) -> str:
    groups: dict[str, list[plots.Point]] = {"byheart": [], "byheart, uniform widths": [], "llama.cpp": []}
    for row in rows:
        if "kl" in row.measures and row.measures["kl"].value > 0:
            theirs = row.pages.startswith(PEER)
            group = (
                "llama.cpp" if theirs else "byheart" + ", uniform widths" * (not PageFormat.parse(row.pages).profile)
            )
            bits = row.measures["bits_with_recent"].value
            groups[group].append(plots.Point(bits, row.measures["kl"], row.pages.removeprefix(PEER)))
    names = {"llama.cpp": "llama.cpp's caches, from its own f16 cache"}
    series = [plots.Series(names.get(name, name), points, joined=False) for name, points in groups.items() if points]
    return plots.curves(title, report.BITS, report.KL, series)


def verdicts(rows: Sequence[Row]) -> Iterator[list[str]]:
    for row in rows:
        if row.pages in TARGETS and "kl" in row.measures:
            kl, bits = row.measures["kl"].value, row.measures["bits_with_recent"].value
            most_kl, most_bits = TARGETS[row.pages]
            missed = ", missed" * (kl > most_kl or bits > most_bits)
            yield [row.pages, f"KL {kl:.4f} at {bits:.2f} bits", f"{most_kl} at {most_bits}{missed}"]
        if "right_change" in row.measures and not row.depth:
            points = 100 * row.measures["right_change"].value
            missed = ", missed" * (points < -MOST_POINTS_LOST)
            yield [f"{row.pages}, {row.task}", f"{points:+.1f} points", f"-{MOST_POINTS_LOST}{missed}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/ and wikitext/")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--weights", default="f32", help="their type, for the parts that measure KL")
    parser.add_argument("--tokens", type=int, default=7680)
    parser.add_argument("--text", type=Path, help="for KL, in place of WikiText's test split")
    parser.add_argument("--scored", type=int, default=512, help="how many tokens KL is taken over")
    parser.add_argument("--pages", nargs="+", default=[*TARGETS, *UNIFORM], help="the settings whose KL is measured")
    parser.add_argument("--peer-reference", choices=SETTINGS, default="plain-f16")
    parser.add_argument("--peer-settings", nargs="+", choices=SETTINGS, default=["flash-q8_0", "flash-q4_0"])
    parser.add_argument("--answering", nargs="+", default=["small"], help="the settings for passkeys and XQuAD")
    parser.add_argument("--passkeys", type=int, default=80, help="up to 40 share one reading")
    parser.add_argument("--questions", type=int, default=612)
    parser.add_argument("--threads", type=int, default=common.THREADS)
    parser.add_argument("--results", type=Path, default=Path("build/formats.json"))
    parser.add_argument("--plot", type=Path, help="where to draw quality against bits, such as docs/quality.svg")
    arguments = parser.parse_args()
    bench, file = Bench(arguments), arguments.results
    file.parent.mkdir(parents=True, exist_ok=True)
    known = ROWS.validate_json(file.read_bytes()) if file.exists() else []
    kept = {(row.model, row.context, row.task, row.pages): row for row in known}
    for part in arguments.parts:
        for row in getattr(bench, part)():
            kept[row.model, row.context, row.task, row.pages] = row
            file.write_bytes(ROWS.dump_json(list(kept.values()), indent=2))

    rows = [row for row in kept.values() if row.context == arguments.tokens]
    scored = [row for row in rows if (row.model, row.task) == (bench.precise, bench.scoring)]
    answered = [row for row in rows if row.model == arguments.model and "right" in row.measures]
    print(processor(), end="\n\n")
    for table in map(Table.of, filter(None, (scored, answered))):
        common.print_table(table.headings, table.plain())
        print()
    common.print_table(["", "measured", "target"], verdicts(scored + answered))
    if arguments.plot and scored:
        title = f"Quality against bits: {arguments.model} at {arguments.tokens:,} tokens"
        arguments.plot.write_text(plot(scored, title), "utf-8")


if __name__ == "__main__":
    main()
