"""The main job against stock llama.cpp and ik_llama.cpp: reading, first token, decoding, bytes and memory.

Every measurement is a new process. Ours are the `byheart` command's own figures.
"""

import argparse
import json
import os
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import ik
from benchmarks.common import (
    THREADS,
    articles,
    forget_cached,
    log,
    model_path,
    processor,
    questions,
    run_json,
    scratch_home,
)
from benchmarks.document import document, split_prompt
from benchmarks.limits import Limits
from benchmarks.peer import SETTINGS, Cost
from benchmarks.report import plot, plot_costs, print_case
from byheart.jobs.compare.intervals import evenly
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store

QUESTION = "Write a long and detailed summary of all that these notes say, with the names and the dates in them."
SHORT_QUESTION = "Why?"  # for the first reading, which must store no part of QUESTION
EMPTY_QUESTION = "Write a long story about a lighthouse keeper."
DECODED = 32


class Samples:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float) -> None:
        log(f"{name}: {value:.3f}")
        self._values[name].append(value)

    def medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self._values.items()}


@dataclass
class Ours:
    """The `byheart` command with one page format, in a home of its own."""

    model: Path
    pages: str
    home: Path
    samples: Samples = field(default_factory=Samples)

    def run(self, *arguments: object) -> dict[str, Any]:
        options = ("-m", self.model, "--pages", self.pages, "--threads", THREADS, "--json")
        return run_json("byheart", *arguments, *options, home=self.home)

    def add_wait(self, row: str, result: dict[str, Any]) -> None:
        self.samples.add(f"our {row}", result["timings"]["first_token_ms"] / 1000)

    def read(self, notes: Path) -> None:
        """The time to the first token on an empty store: opening, tokenizing, storing and the question too."""
        result = self.run("ask", SHORT_QUESTION, "-f", notes, "--max-tokens", 1)
        assert result["usage"]["cached_tokens"] == 0
        self.add_wait("read", result)
        self.samples.add("our bytes", self.run("read", "notes", notes, "--whole")["bytes"])

    def answer(self, stored: int) -> None:
        asking = ("ask", QUESTION, "-p", "notes", "--whole", "--no-store", "--max-tokens")
        result = self.run(*asking, DECODED + 1)
        assert result["usage"]["cached_tokens"] == stored
        if result["usage"]["completion_tokens"] <= DECODED // 2:
            raise SystemExit("The answer is too short to time its decoding. Try a longer text, with --tokens.")
        self.add_wait("first", result)
        self.samples.add("our decode", result["timings"]["tokens_per_second"])
        self.samples.add("our peak", result["peak_bytes"])
        forget_cached((self.home / "segments").iterdir())
        self.add_wait("cold", self.run(*asking, 1))

    def empty(self) -> None:
        result = self.run("ask", EMPTY_QUESTION, "--max-tokens", DECODED + 1, "--no-store")
        self.samples.add("our empty", result["timings"]["tokens_per_second"])

    def read_articles(self, data: Path) -> None:
        self.run("read", "articles", *articles(data))
        self.run("ask", "Who founded the city?", "-p", "articles", "--max-tokens", 1)  # stores the system prompt

    def passage(self, question: str) -> int:
        """Ask twice, so that the passages are new and then stored. Returns the prompt's length."""
        for row in ("new passage", "passage"):
            result = self.run("ask", question, "-p", "articles", "--max-tokens", 1)
            self.add_wait(row, result)
        return int(result["usage"]["prompt_tokens"])


class Bench:
    """Takes turns between ours and the peers, so that a slow spell of the machine falls on all of them."""

    def __init__(self, ours: list[Ours], data: Path, tokens: int, ik_program: Path | None) -> None:
        self.ours, self.data, self.ik = ours, data, ik_program
        self.home, self.path = ours[0].home, ours[0].model
        self.samples = Samples()
        settings = load_settings(self.home, model=str(self.path), threads=THREADS)
        with closing(Runner(settings, Store(self.home, settings.quota))) as runner:
            text = document(runner, data, tokens)
            self.pack, self.question = split_prompt(runner, text, QUESTION)
            numbers = runner.engine.layout.numbers  # type: ignore[attr-defined]
        self.samples.add("weight bytes", self.path.stat().st_size)
        self.samples.add("stock bytes", len(self.pack) * numbers * 2)
        (self.home / "notes.md").write_text(text, "utf-8")
        (self.home / "prompt.json").write_text(json.dumps([self.pack, self.question]))
        self.costs: dict[str, list[Cost]] = {}

    def stock(self, mode: str, setting: str, tokens: int) -> dict[str, Any]:
        files = (self.home / "prompt.json", self.home / f"{setting}.state")
        return run_json("benchmarks.peer", mode, self.path, setting, THREADS, *files, tokens)

    def choose_settings(self, settings: list[str]) -> dict[str, str]:
        """Stock's best setting for each row, from a short trial of all of them at full depth."""
        trials = {}
        for setting in settings:
            trials[setting] = self.stock("trial", setting, 6)
            log(setting, trials[setting])
        best = {row: min(settings, key=lambda s, row=row: trials[s][row]) for row in ("read", "first", "short")}
        return best | {row: max(settings, key=lambda s, row=row: trials[s][row]) for row in ("decode", "empty")}

    def read(self, best: dict[str, str]) -> None:
        for ours in self.ours:
            ours.read(self.home / "notes.md")
        self.samples.add("stock read", self.stock("read", best["read"], 512)["read"])
        if self.ik:
            whole, self.costs["ik_llama.cpp"] = ik.sweep(self.ik, self.path, len(self.pack))
            for row, value in whole.items():
                self.samples.add(f"ik {row}", value)

    def depths(self, best: dict[str, str]) -> None:
        """What a token costs at several depths. Stock takes its best setting for prefill, and its best for decoding."""
        ours = run_json("benchmarks.depth", self.path, self.ours[0].pages, self.home / "prompt.json", home=self.home)
        for name, costs in ours["costs"].items():
            self.costs[name] = [Cost(*cost) for cost in costs]
        stock = {setting: self.stock("depths", setting, 0)["costs"] for setting in {best["read"], best["decode"]}}
        pairs = zip(stock[best["read"]], stock[best["decode"]], strict=True)
        self.costs["llama.cpp"] = [Cost(depth, prefill, decoding) for (depth, prefill, _), (_, _, decoding) in pairs]

    def answer(self, best: dict[str, str]) -> None:
        for ours in self.ours:
            ours.answer(len(self.pack))
        results = {setting: self.stock("answer", setting, DECODED // 2) for setting in {best["first"], best["decode"]}}
        self.samples.add("stock first", results[best["first"]]["first"])
        self.samples.add("stock decode", results[best["decode"]]["decode"])
        self.samples.add("stock peak", min(result["peak_bytes"] for result in results.values()))
        forget_cached([self.home / f"{best['first']}.state"])
        self.samples.add("stock cold", self.stock("answer", best["first"], 1)["first"])

    def empty(self, best: dict[str, str]) -> None:
        for ours in self.ours:
            ours.empty()
        self.samples.add("stock empty", self.stock("empty", best["empty"], DECODED)["decode"])
        if self.ik:
            self.samples.add("ik empty", ik.short(self.ik, self.path, DECODED, DECODED)["decode"])

    def passages(self, best: dict[str, str], count: int) -> None:
        """The default way of asking a long pack. The peers read a prompt of as many tokens, and search nothing."""
        for ours in self.ours:
            ours.read_articles(self.data)
        for question in evenly(questions(self.data), count):
            tokens = max(ours.passage(question["question"]) for ours in self.ours)
            self.samples.add("stock passage", self.stock("short", best["short"], tokens)["read"])
            if self.ik:
                self.samples.add("ik passage", ik.short(self.ik, self.path, tokens, 1)["read"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/ and wikitext/")
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--pages", nargs="+", default=["default"], help="our page formats, each of which is a case")
    parser.add_argument("--repeats", type=int, default=3, help="of all but the reading")
    parser.add_argument("--parts", nargs="*", choices=["empty", "passages"], default=["empty", "passages"])
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-sweep-bench")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS, help="stock's, to try")
    parser.add_argument("--keep", type=Path, help="a JSON Lines file to add each case's medians to")
    parser.add_argument("--plot", type=Path, help="where to draw the kept cases, such as docs/speed.svg")
    parser.add_argument("--depths", type=Path, help="a folder for plots of a token's cost against its depth")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1.")
    os.environ["BYHEART_DRAFTS"] = "false"  # benchmarks.drafts measures those
    path, name = model_path(arguments.model), Path(arguments.model).name
    with ExitStack() as homes:
        ours = [Ours(path, pages, homes.enter_context(scratch_home())) for pages in arguments.pages]
        bench = Bench(ours, arguments.data, arguments.tokens, arguments.ik)
        best = bench.choose_settings(arguments.settings)
        bench.read(best)
        for _ in range(arguments.repeats):
            bench.answer(best)
            if "empty" in arguments.parts:
                bench.empty(best)
        if "passages" in arguments.parts:
            bench.passages(best, arguments.repeats)
        if arguments.depths:
            bench.depths(best)
    shared = {"model": name, "tokens": len(bench.pack), "question": len(bench.question), "settings": best}
    cases = [shared | {"pages": each.pages} | bench.samples.medians() | each.samples.medians() for each in ours]
    print(f"{processor()}; {Limits.measure() or 'limits not measured'}")
    for case in cases:
        print_case(case)
    if arguments.depths:
        log(bench.costs)
        for work in ("prefill", "decoding"):
            (arguments.depths / f"depth-{work}.svg").write_text(plot_costs(bench.costs, name, work), "utf-8")
    if arguments.keep:
        with arguments.keep.open("a") as file:
            file.writelines(json.dumps(case) + "\n" for case in cases)
        cases = [json.loads(line) for line in arguments.keep.read_text().splitlines()]
    if arguments.plot:
        arguments.plot.write_text(plot(cases), "utf-8")


if __name__ == "__main__":
    main()
