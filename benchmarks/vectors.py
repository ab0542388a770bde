"""What the vectors of passages cost and find, by meaning alone, in English and across languages."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks import common
from byheart.packs import Document, PackStore, embed, read_paths
from byheart.packs.search.multilingual import (
    MULTILINGUAL,
    centred,
    embed_foreign_passages,
    embed_multilingual,
    rerank_multilingual,
)
from byheart.packs.search.similarity import similarities

BULK_CHARACTERS = 100_000
RERANKED = 6
LANGUAGES = ("ar", "de", "el", "es", "hi", "ro", "ru", "th", "tr", "vi", "zh")
TRANSLATED_EVERY = 3  # of the English questions


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def accuracy(scores, gold):
    """How often a passage with the gold line comes first, and among the first four."""
    above = (scores > np.where(gold, scores, -np.inf).max(axis=1, keepdims=True)).sum(axis=1)
    return f"{np.mean(above < 1):.1%}; {np.mean(above < 4):.1%}"


def reranked(question, cosines, texts):
    best = np.argsort(-cosines)[:RERANKED]
    scores = cosines.copy()
    scores[best] = 2 + rerank_multilingual(question, [texts[number] for number in best])
    return scores


def questions_by_id(xquad: Path, language: str) -> dict[str, str]:
    articles = json.loads((xquad / f"xquad.{language}.json").read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return {each["id"]: each["question"].strip() for paragraph in paragraphs for each in paragraph["qas"]}


def translations(xquad: Path, english: Sequence[str]) -> Iterator[str]:
    """XQuAD's own translation of each question, into each of its languages in turn."""
    ids = {question: name for name, question in questions_by_id(xquad, "en").items()}
    languages = [questions_by_id(xquad, language) for language in LANGUAGES]
    for question, language in zip(english, cycle(languages)):
        yield language[ids[question.strip()]]


def rows(data, xquad, pack_store):
    documents, _ = read_paths([data / "xquad" / "articles"])
    bulk = (data / "wikitext" / "valid.txt").read_text("utf-8")[:BULK_CHARACTERS]
    documents.append(Document.from_text("bulk.txt", bulk))
    pack_store.save("first", [Document.from_text("a", "Loading the models is not indexing.")])
    MULTILINGUAL.get(download=True)

    pack, seconds = timed(pack_store.save, "pack", documents)
    passages = list(pack.passages())
    texts = [passage.content for passage in passages]
    (whole, whole_seconds), (second, second_seconds) = timed(embed, texts), timed(embed_foreign_passages, texts)
    for name, spent in ("indexing", seconds), ("embedding whole", whole_seconds), ("multilingual", second_seconds):
        yield (
            f"{name}, in processor seconds a megabyte",
            f"{spent / pack.characters * 1e6:.1f} ({spent / seconds:.1f}×)",
        )

    questions = common.questions(data)
    gold = np.array(
        [[p.file == q["file"] and p.first_line <= q["line"] <= p.last_line for p in passages] for q in questions]
    )
    asked = [each["question"] for each in questions]
    yield f"{len(asked)} English questions", accuracy(np.array([similarities([pack], q) for q in asked]), gold)
    yield "the same, with passages embedded whole", accuracy(embed(asked) @ whole.T, gold)

    asked, right = list(translations(xquad, asked[::TRANSLATED_EVERY])), gold[::TRANSLATED_EVERY]
    cosines = np.array([similarities([pack], question) for question in asked])
    better = np.array([reranked(*each, texts) for each in zip(asked, cosines, strict=True)])
    direct = np.array([centred(vector) for vector in embed_multilingual(asked)])
    yield f"{len(asked)} translated questions", accuracy(cosines, right)
    yield "the same, reranked", accuracy(better, right)
    yield "the same, by the English model alone", accuracy(embed(asked) @ whole.T, right)
    yield "the same, by a second set of vectors", accuracy(direct @ second.T, right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad/ and wikitext/")
    parser.add_argument("xquad", type=Path, help="a checkout of google-deepmind/xquad, which has the translations")
    arguments = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as home:
        common.print_table(["", "measured"], rows(arguments.data, arguments.xquad, PackStore(Path(home))))


if __name__ == "__main__":
    main()
