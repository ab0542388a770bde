"""Which way of attaching a pack answers best, by its size: all its text, its best passages, or both."""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

import byheart
from benchmarks.common import THREADS, articles, print_table, processor, questions, scratch_home
from byheart.jobs.compare.intervals import evenly

AT_ONCE = 12  # questions that decode together
ANSWER_TOKENS = 40


def right(model: byheart.Model, asked: list[dict], **options: object) -> int:
    count = 0
    for start in range(0, len(asked), AT_ONCE):
        batch = asked[start : start + AT_ONCE]
        streams = [model.stream(q["question"], max_tokens=ANSWER_TOKENS, reasoning=False, **options) for q in batch]
        for question, stream in zip(batch, streams, strict=True):
            count += any(gold.casefold() in stream.answer.text.casefold() for gold in question["answers"])
    return count


def measure(model: byheart.Model, data: Path, size: int, packs: int, count: int) -> list[object]:
    """`packs` packs of `size` articles each, with `count` questions among them."""
    totals, tokens, asked_in_all = [0, 0, 0], 0, 0
    for number in range(packs):
        files = articles(data)[number * size : (number + 1) * size]
        asked = evenly([q for q in questions(data) if q["file"] in {file.name for file in files}], count // packs)
        # One pack is attached in one way, so for both, its text comes as attached files too.
        pack = model.read(f"{size} {number}", files, whole=True)
        with patch("byheart.chat.prompt.SHORT_PACK", 0):
            totals[0] += right(model, asked, packs=[pack])
            totals[1] += right(model, asked, packs=[pack], whole=True)
            totals[2] += right(model, asked, packs=[pack], texts={f.name: f.read_text("utf-8") for f in files})
        tokens, asked_in_all = tokens + pack.tokens, asked_in_all + len(asked)
        print(size, number, totals, file=sys.stderr, flush=True)
    return [f"{tokens // packs:,}", asked_in_all, *totals]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/")
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--sizes", nargs="+", default=["1x8", "3x2", "8x1"], help="ARTICLESxPACKS")
    parser.add_argument("--questions", type=int, default=96, help="for each size")
    arguments = parser.parse_args()
    print(f"{arguments.model}; {processor()}\n")
    sizes = [map(int, size.split("x")) for size in arguments.sizes]
    with scratch_home() as home, byheart.load(arguments.model, home=home, threads=THREADS) as model:
        rows = (measure(model, arguments.data, size, packs, arguments.questions) for size, packs in sizes)
        print_table(["tokens a pack", "questions", "passages", "whole", "both"], rows)


if __name__ == "__main__":
    main()
