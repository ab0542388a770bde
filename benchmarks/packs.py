"""Large packs against ordinary retrieval: the same passages pasted as text into stock llama.cpp.

benchmarks/search.py measures what needs no language model.
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from typing import Any

import byheart
from benchmarks import common
from benchmarks.peer import SETTINGS
from byheart.jobs.compare.intervals import evenly
from byheart.jobs.compare.suites.scoring import ANSWER_TOKENS, contains
from byheart.packs import PackStore
from byheart.packs.search.ranking import search
from byheart.protocol import Request
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store

Question = dict[str, Any]
Row = list[str]
PEER_PASSAGES = 4  # for the time to the first token
TIMED = 8


class Bench:
    def __init__(self, home: Path, arguments: argparse.Namespace) -> None:
        self.home, self.arguments = home, arguments
        self.path = common.model_path(arguments.model)
        self.questions = evenly(common.questions(arguments.data), arguments.questions)

    def load(self, **settings: Any) -> byheart.Model:
        return byheart.load(self.path, home=self.home, threads=self.arguments.threads, **settings)

    def make(self, name: str, *folders: str) -> None:
        with self.load() as model:
            pack = model.read(name, [self.arguments.data / folder for folder in folders])
        common.log(f"{name}: {pack.tokens:,} tokens in {pack.passages:,} passages")

    def answers(self, pack: str, questions: Sequence[str], most: int, **settings: Any) -> list[str]:
        with self.load(**settings) as model, ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda question: model.ask(question, packs=pack, max_tokens=most).text, questions))

    def score(self, pack: str) -> list[bool]:
        answers = self.answers(pack, [q["question"] for q in self.questions], ANSWER_TOKENS)
        return [contains(answer, q["answers"]) for answer, q in zip(answers, self.questions, strict=True)]

    def peer(self, setting: str, questions: Sequence[Question], most: int, **settings: Any) -> dict[str, Any]:
        """The peer gets byheart's own prompt, passages and all, as plain tokens."""
        ours = load_settings(self.home, model=str(self.path), threads=self.arguments.threads, **settings)
        with closing(Runner(ours, Store(self.home, ours.quota))) as runner:
            packs = [PackStore(self.home).open("xquad")]
            requests = [Request([{"role": "user", "content": q["question"]}], packs=packs) for q in questions]
            (file := self.home / "prompts.json").write_text(
                json.dumps([runner.prompter.build(r).tokens for r in requests])
            )
            result = common.run_json("benchmarks.peer", "each", self.path, setting, ours.threads, file, most)
            texts = [b"".join(map(runner.engine.tokenizer.piece, tokens)) for tokens in result["answers"]]
        return {**result, "answers": [text.decode(errors="replace") for text in texts]}

    def accuracy(self) -> Iterator[Row]:
        ours = self.score("xquad")
        yield [f"right, of {len(ours)} questions", f"{mean(ours):.1%}", "55%"]
        if self.arguments.bulk:
            yield ["right with WikiText added, against without", common.paired(self.score("bulk"), ours), "-3"]
        if sample := evenly(range(len(ours)), self.arguments.peer_questions):
            questions = [self.questions[i] for i in sample]
            answers = self.peer("flash-f16", questions, ANSWER_TOKENS)["answers"]
            theirs = [contains(answer, q["answers"]) for answer, q in zip(answers, questions, strict=True)]
            yield ["right, against the peer", common.paired([ours[i] for i in sample], theirs), "-2"]

    def speed(self) -> Iterator[Row]:
        questions = evenly(self.questions, TIMED)
        trials = {s: self.peer(s, questions[:1], 1, passages=PEER_PASSAGES)["first"][0] for s in SETTINGS}
        best = min(trials, key=trials.__getitem__)
        names = ["xquad", "bulk"] if self.arguments.bulk else ["xquad"]
        for name in names:
            self.answers(name, [q["question"] for q in questions], 1)  # so that their passages are read
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
        for question in questions:
            for name in names:
                options = (
                    "-p",
                    name,
                    "-m",
                    self.path,
                    "--threads",
                    self.arguments.threads,
                    "--max-tokens",
                    1,
                    "--json",
                )
                runs[name].append(common.run_json("byheart", "ask", question["question"], *options, home=self.home))
        theirs = median(self.peer(best, questions, 1, passages=PEER_PASSAGES)["first"])
        with self.load() as model:
            model.ask("Which question loads the embedding model?", packs="xquad", max_tokens=1)
            asked = [model.ask(q["question"], packs="xquad", max_tokens=1) for q in questions]
        first = {name: median(run["timings"]["first_token_ms"] for run in runs[name]) / 1000 for name in names}
        waits = {
            "a new process": first["xquad"],
            "a running one": median(a.timings.first_token_ms for a in asked) / 1000,
        }
        for where, ours in waits.items():
            yield [
                f"first token, in {where}",
                f"{ours:.2f} s against {theirs:.2f} s ({best}): {theirs / ours:.1f}×",
                "8×",
            ]
        if self.arguments.bulk:
            small, large = (median(run["peak_bytes"] for run in runs[name]) / 1e6 for name in names)
            yield ["first token with WikiText added", f"{first['bulk'] / first['xquad']:.2f}× the small pack's", "1.3×"]
            yield ["peak memory with WikiText added", f"{large - small:+.0f} MB", "+100 MB"]

    def pairs(self) -> Iterator[Row]:
        """Two questions on different articles, asked as one, where search finds both their passages."""
        pack, draw = PackStore(self.home).open("xquad"), random.Random(0)
        pairs: dict[str, list[Question]] = {}
        while len(pairs) < self.arguments.pairs:
            two = draw.sample(self.questions, 2)
            text = f"Answer both questions. 1. {two[0]['question']} 2. {two[1]['question']}"
            found = [hit.passage for hit in search([pack], text, 2)]
            covered = (
                any(p.file == q["file"] and p.first_line <= q["line"] <= p.last_line for p in found) for q in two
            )
            if two[0]["file"] != two[1]["file"] and all(covered):
                pairs[text] = two
        halves, wholes = [], []
        for together in (False, True):
            answers = self.answers("xquad", list(pairs), 2 * ANSWER_TOKENS, passages=2, together=together, store=False)
            right = [
                [contains(answer, q["answers"]) for q in two]
                for answer, two in zip(answers, pairs.values(), strict=True)
            ]
            halves.append([one for two in right for one in two])
            wholes.append([all(two) for two in right])
        yield ["two-passage questions, both right: apart against together", common.paired(*wholes), "-3"]
        yield ["the same, each half scored alone", common.paired(*halves), "-3"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/ and wikitext/")
    parser.add_argument(
        "--parts", nargs="+", choices=["accuracy", "speed", "pairs"], default=["accuracy", "speed", "pairs"]
    )
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--questions", type=int, default=612)
    parser.add_argument("--peer-questions", type=int, default=612, help="how many of those the peer answers")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--no-bulk", dest="bulk", action="store_false", help="leave out the rows with WikiText")
    parser.add_argument("--threads", type=int, default=common.THREADS)
    parser.add_argument("--home", type=Path, help="a folder that keeps the packs and their pages between runs")
    arguments = parser.parse_args()
    with common.scratch_home(arguments.home) as home:
        bench = Bench(home, arguments)
        bench.make("xquad", "xquad/articles")
        if arguments.bulk:
            bench.make("bulk", "xquad/articles", "wikitext")
        print(f"{bench.path.name}; {common.processor()}\n")
        common.print_table(
            ["", "measured", "target"], (row for part in arguments.parts for row in getattr(bench, part)())
        )


if __name__ == "__main__":
    main()
