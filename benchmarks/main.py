"""The main job against stock llama.cpp and ik_llama.cpp: reading, first token, decoding, bytes and memory.

Every measurement is a new process. Ours are the `byheart` command's own figures.
"""

import argparse
import json
import os
import shutil
from collections import defaultdict
from contextlib import closing
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import fork
from benchmarks.common import (
    THREADS,
    articles,
    forget_cached,
    log,
    model_path,
    print_table,
    processor,
    questions,
    run_json,
    scratch_home,
)
from benchmarks.document import document, split_prompt
from benchmarks.limits import Limits
from benchmarks.peer import SETTINGS
from byheart.compare import plots
from byheart.compare.intervals import Estimate
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store

QUESTION = "Write a long and detailed summary of all that these notes say."  # 24 tokens in SmolLM2's template
EMPTY_QUESTION = "Write a long story about a lighthouse keeper."
DECODED = 48
SHORT = 512
Samples = dict[str, list[float]]


class Bench:
    def __init__(self, home: Path, model: str, data: Path, tokens: int, ik: Path | None) -> None:
        self.home, self.path, self.ik = home, model_path(model), ik
        self.samples: Samples = defaultdict(list)
        settings = load_settings(home, model=str(self.path), threads=THREADS)
        with closing(Runner(settings, Store(home, settings.quota))) as runner:
            text = document(runner, data, tokens)
            self.pack, self.question = split_prompt(runner, text, QUESTION)
            short = document(runner, data, SHORT - len(self.question))
            (home / "short.json").write_text(json.dumps([[*chain(*split_prompt(runner, short, QUESTION))], []]))
            (home / "short.md").write_text(short, "utf-8")
            layers, heads, size = runner.engine.shape  # type: ignore[attr-defined]
        self.answerable = next(q["question"] for q in questions(data) if q["file"] == articles(data)[0].name)
        self.f16_bytes = len(self.pack) * layers * heads * size * 2 * 2
        (home / "notes.md").write_text(text, "utf-8")
        (home / "prompt.json").write_text(json.dumps([self.pack, self.question]))

    def ours(self, *arguments: object) -> dict[str, Any]:
        return run_json("byheart", *arguments, "-m", self.path, "--threads", THREADS, "--json", home=self.home)

    def peer(self, mode: str, setting: str, tokens: int = 0, prompt: str = "prompt") -> dict[str, Any]:
        files = (self.home / f"{prompt}.json", self.home / f"{setting}.{'state' if prompt == 'prompt' else prompt}")
        return run_json("benchmarks.peer", mode, self.path, setting, THREADS, *files, tokens)

    def add(self, name: str, value: float) -> None:
        log(f"{name}: {value:.3f}")
        self.samples[name].append(value)

    def choose_settings(self, settings: list[str]) -> dict[str, str]:
        """The peer's best setting for each row, from a short trial of all of them at full depth."""
        trials = {}
        for setting in settings:
            trials[setting] = {**self.peer("trial", setting, 8), "empty": self.peer("empty", setting, 32)["decode"]}
            (self.home / f"{setting}.state").unlink()
            log(setting, trials[setting])
        best = {row: min(settings, key=lambda s, row=row: trials[s][row]) for row in ("read", "first")}
        best |= {row: max(settings, key=lambda s, row=row: trials[s][row]) for row in ("decode", "empty")}
        shorts = {setting: self.peer("read", setting, prompt="short")["read"] for setting in settings}
        best["short"] = min(settings, key=shorts.__getitem__)
        cost = {s: trials[s]["first"] + 15 / trials[s]["decode"] for s in settings}
        return {**best, "process": min(settings, key=cost.__getitem__)}

    def our_reading(self, file: str) -> float:
        """Seconds to the first token on an empty store: opening, tokenizing, storing and the question too."""
        shutil.rmtree(self.home / "segments", ignore_errors=True)
        result = self.ours("ask", QUESTION, "-f", self.home / file, "--max-tokens", 1)
        assert result["usage"]["cached_tokens"] == 0
        return result["timings"]["first_token_ms"] / 1000

    def read_short(self, best: dict[str, str]) -> None:
        self.add("our short", self.our_reading("short.md"))
        result = self.peer("read", best["short"], prompt="short")
        self.add("peer short", result["read"] + result["save"])
        if self.ik:
            self.add("ik short", fork.sweep(self.ik, self.path, SHORT, 1)["read"])

    def read(self, best: dict[str, str]) -> None:
        self.add("our read", self.our_reading("notes.md"))
        self.add("our bytes", self.ours("read", "notes", self.home / "notes.md")["bytes"])
        result = self.peer("read", best["read"])
        self.add("peer read", result["read"] + result["save"])
        self.add("peer reread", result["read"])
        for row, value in fork.sweep(self.ik, self.path, len(self.pack)).items() if self.ik else ():
            self.add(f"ik {row}", value)

    def answer(self, best: dict[str, str]) -> None:
        result = self.ours("ask", QUESTION, "-p", "notes", "--max-tokens", DECODED + 1, "--no-store")
        assert result["usage"]["cached_tokens"] == len(self.pack)
        assert result["usage"]["completion_tokens"] > 16
        self.add("our first", result["timings"]["first_token_ms"] / 1000)
        self.add("our decode", result["timings"]["tokens_per_second"])
        self.add("our searching peak", result["peak_bytes"])  # no words match, so sources are sought by meaning
        self.add("our peak", self.ours("ask", self.answerable, "-p", "notes", "--no-store")["peak_bytes"])
        results = {setting: self.peer("answer", setting, DECODED) for setting in {best["first"], best["decode"]}}
        self.add("peer first", results[best["first"]]["first"])
        self.add("peer decode", results[best["decode"]]["decode"])
        self.add("peer peak", min(result["peak_bytes"] for result in results.values()))

        result = self.ours("ask", EMPTY_QUESTION, "--max-tokens", DECODED + 1, "--no-store")
        self.add("our empty", result["timings"]["tokens_per_second"])
        self.add("peer empty", self.peer("empty", best["empty"], DECODED)["decode"])

        self.add("our process", self.ours("ask", QUESTION, "-p", "notes", "--max-tokens", 16)["seconds"])
        self.add("peer process", self.peer("process", best["process"], 16)["seconds"])

        forget_cached([*(self.home / "segments").iterdir(), self.home / f"{best['first']}.state"])
        result = self.ours("ask", QUESTION, "-p", "notes", "--max-tokens", 1)
        self.add("our cold", result["timings"]["first_token_ms"] / 1000)
        self.add("peer cold", self.peer("answer", best["first"], 1)["first"])

    def report(self, best: dict[str, str], plot: Path | None) -> None:
        m = {name: median(values) for name, values in self.samples.items()}
        size, limits = m["our bytes"], Limits.measure()
        limit = {}
        if limits:
            limit = {"read": limits.reading_seconds(self.path, len(self.pack))}
            limit["short"] = limits.reading_seconds(self.path, SHORT)
            limit["decode"], limit["empty"] = (limits.tokens_per_second(self.path, pages) for pages in (size, 0))

        def timing(label: str, row: str, theirs: str, target: str, setting: str = "") -> list[str]:
            is_rate = row in ("decode", "empty")
            shown = ("{:.1f}/s" if is_rate else "{:.2f} s").format
            ratio = m[f"our {row}"] / m[theirs] if is_rate else m[theirs] / m[f"our {row}"]
            peer = f"{shown(m[theirs])} ({setting or best[row]})"
            return [
                label,
                shown(m[f"our {row}"]),
                peer,
                f"{ratio:.2f}×",
                target,
                shown(limit[row]) if row in limit else "",
            ]

        def megabytes(count: float) -> str:
            return f"{count / 1e6:.0f} MB"

        def memory(label: str, peak: float) -> list[str]:
            beyond = f"weights, pages and {megabytes(peak - self.path.stat().st_size - size)}"
            return [label, megabytes(peak), megabytes(m["peer peak"]), beyond, "150 MB", ""]

        print(f"{self.path.name}, {len(self.pack):,} tokens, a question of {len(self.question)}; {processor()}")
        print(f"Limits: {limits or 'not measured'}\n")
        f16 = self.f16_bytes
        rows = [
            timing("decoding at depth, tokens", "decode", "peer decode", "2.5×"),
            ["the same, of our speed when empty", "", "", f"{m['our decode'] / m['our empty']:.2f}", "0.75", ""],
            timing("first token, against restoring", "first", "peer first", "4×"),
            timing("first token, against re-reading", "first", "peer reread", "200×", best["read"]),
            timing("first token, cold disk cache", "cold", "peer cold", "", best["first"]),
            timing("first reading, with storing", "read", "peer read", "3.5×"),
            timing(f"the same, {SHORT} tokens", "short", "peer short", "2×"),
            timing("decoding on an empty context, tokens", "empty", "peer empty", "0.95×"),
            ["bytes on disk", megabytes(size), f"{megabytes(f16)} (f16)", f"{size / f16:.3f}", "0.31", ""],
            memory("peak memory while answering", m["our peak"]),
            memory("the same, when sources are sought by meaning", m["our searching peak"]),
            timing("whole process, 16 tokens out", "process", "peer process", "1×"),
        ]
        if self.ik:
            rows += [
                timing("decoding at depth, tokens", "decode", "ik decode", "2.5×", "ik_llama.cpp"),
                timing("first reading", "read", "ik read", "1.3×", "ik_llama.cpp"),
                timing(f"the same, {SHORT} tokens", "short", "ik short", "1×", "ik_llama.cpp"),
            ]
        print_table(["", "byheart", "peer", "ratio", "target", "this machine's limit"], rows)
        if plot:
            plot.write_text(self.plot(m), "utf-8")

    def plot(self, m: dict[str, float]) -> str:
        gains = {
            "first token, against a saved state": m["peer first"] / m["our first"],
            "decoding": m["our decode"] / m["peer decode"],
            "first reading": m["peer read"] / m["our read"],
            "bytes on disk, against float16": self.f16_bytes / m["our bytes"],
        }
        bars = [(f"{label}: {gain:.1f}×", Estimate(gain, 1, gain)) for label, gain in gains.items()]
        title = f"byheart against llama.cpp, with {len(self.pack):,} tokens of context"
        return plots.ranges(title, plots.Axis("times faster, or smaller; llama.cpp is 1"), bars)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--tokens", type=int, default=7680)
    parser.add_argument("--reads", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-sweep-bench")
    parser.add_argument("--plot", type=Path, help="where to draw the ratios, such as docs/speed.svg")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS, help="the peer's, to try")
    arguments = parser.parse_args()
    os.environ["BYHEART_DRAFTS"] = "false"  # benchmarks.drafts measures those
    with scratch_home() as home:
        bench = Bench(home, arguments.model, arguments.data, arguments.tokens, arguments.ik)
        best = bench.choose_settings(arguments.settings)
        for _ in range(arguments.repeats):
            bench.read_short(best)
        for _ in range(arguments.reads):
            bench.read(best)
        for setting in {best["first"], best["decode"], best["process"]} - {best["read"]}:
            log(setting, bench.peer("read", setting))
        for _ in range(arguments.repeats):
            bench.answer(best)
        bench.report(best, arguments.plot)


if __name__ == "__main__":
    main()
