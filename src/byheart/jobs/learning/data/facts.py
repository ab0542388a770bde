"""Splits documents into facts: sentences, list items and table rows, each with the topic that it is about."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from byheart.packs import Document
from byheart.packs.chunking import SENTENCE_BREAKS, cut
from byheart.packs.search.words import refers_back, terms

MAX_CHARACTERS = 240  # A fact is learned as one answer, so a longer sentence is cut at a clause.
_BREAK = re.compile("|".join(pattern.pattern for pattern in SENTENCE_BREAKS))
_BULLET = re.compile(r"^(?:[-*•>]|\d{1,3}[.)]) +")
_CAPITALS = re.compile(r"\b[A-ZÀ-Þ][\w-]+(?: [A-ZÀ-Þ][\w-]+)*")
_STOP_WORDS = re.compile(
    r"(?i)all|after|against|any\w*|because|before|both|each|every\w*|however|just|may|must|never|not?|once|only|since"
    r"|still|though|through|under|until|up|very|while|within|without"
)
_MAX_TOPIC_CHARACTERS = 80


@dataclass(frozen=True)
class Fact:
    file: str
    line: int
    topic: str
    text: str
    context: str = ""  # the sentence before, where this one refers to it; else its section's headings
    questions: list[str] = field(default_factory=list)  # to train on
    held_out: str = ""  # the quiz's question
    gold: str = ""  # the words of `text` that answer it
    place: str = ""  # such as "page 3" or "line 12"

    @property
    def key(self) -> tuple[str, str]:
        return self.topic, self.text


def facts_of(document: Document) -> Iterator[Fact]:
    subject = _subject(document)
    for passage in cut(document):
        trail, _, header = passage.heading.partition("\n")
        title, _, section = ("" if document.file.endswith(trail) else trail).partition(" > ")
        topic = _named_in(title) or subject
        before = ""
        for start, sentence in _sentences(passage.text):
            if not sentence.startswith("|"):
                header = ""
            elif not header:
                header = sentence
                continue
            text = _row(header, sentence) if header else _BULLET.sub("", sentence)
            offset = passage.text.count("\n", 0, start)
            line = min(passage.first_line + offset, passage.last_line)
            for number, clause in enumerate(_clauses(text)):
                if len(terms(clause)) > 1:
                    depends = number or refers_back(" ".join(clause.split()[:3]))
                    context = before if depends and before else section
                    yield Fact(document.file, line, topic, clause, context, place=passage.place_of(offset))
                    before = clause


def names(text: str) -> list[str]:
    """Find the runs of capitalised words, leaving out words that only start a sentence."""
    found = []
    for match in _CAPITALS.finditer(text):
        name, (first, _, rest) = match[0], match[0].partition(" ")
        if not re.search(r"[\w,;] $", text[max(0, match.start() - 2) : match.start()]):
            name = name if rest and terms(first) else rest
        if name:
            found.append(name)
    return found


def spans(fact: Fact) -> list[str]:
    """List the parts of a fact that a question could ask for: numbers, then names, then the rest from the end."""
    runs: list[list[re.Match[str]]] = [[]]
    for word in re.finditer(r"\w+(?:[-'’.,:/]\w+)*|\S", fact.text):
        is_content = bool(terms(word[0])) and word[0] not in fact.topic.split() and not _STOP_WORDS.fullmatch(word[0])
        last = runs[-1][-1][0] if runs[-1] else ""
        if last and (not is_content or word[0][0].isdigit() or word[0][0].isupper() != last[0].isupper()):
            runs.append([])
        if is_content:
            runs[-1].append(word)
    ranked = sorted(
        filter(None, runs),
        key=lambda run: (not run[0][0][0].isdigit(), not (run[0][0][0].isupper() and run[0].start()), -run[0].start()),
    )
    return list(dict.fromkeys(fact.text[run[0].start() : run[-1].end()] for run in ranked))


def stems(text: str) -> set[str]:
    """Stem the content words of a text, so that the forms of a word mostly agree."""
    words = text.split()
    pieces = (" ".join(words[at : at + 16]) for at in range(0, len(words), 16))  # `terms` is for short queries
    return {word.removesuffix("s")[:5] if word.isalpha() else word for piece in pieces for word in terms(piece)}


def _named_in(title: str) -> str:
    """Extract a title's subject: Harrow Mill, from "A guide to Harrow Mill"."""
    name = re.fullmatch(rf".+ (?:at|about|for|on|to) (?:the )?({_CAPITALS.pattern})", title)
    return (name[1] if name else title)[:_MAX_TOPIC_CHARACTERS]


def _subject(document: Document) -> str:
    """Choose the topic for text under no title: the name that the document uses most, or else its file's name."""
    text = document.text[:100_000]
    found = (re.sub(r"^(?:The|An?) ", "", name) for name in _CAPITALS.findall(text))
    counts = Counter(name for name in found if terms(name.partition(" ")[0]))
    named = set(names(text))
    # A word that only starts sentences is a name if it recurs, and never in lower case.
    likely = (
        name for name, count in counts.most_common(20) if name in named or (count > 1 and name.lower() not in text)
    )
    return next(likely, re.sub(r"[-_]+", " ", PurePath(document.file).stem))[:_MAX_TOPIC_CHARACTERS]


def _sentences(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    for end in [*(match.end() for match in _BREAK.finditer(text)), len(text)]:
        in_row = text[start:end].lstrip().startswith("|") and "\n" not in text[start:end] and end < len(text)
        if not in_row:
            if sentence := " ".join(text[start:end].split()):
                yield start, sentence
            start = end


def _row(header: str, row: str) -> str:
    """Write a table's row as a sentence, with its columns' names."""
    columns, cells = (
        [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:]] for line in (header, row)
    )
    pairs = zip(columns + [""] * len(cells), cells, strict=False)
    return "; ".join(f"{column}: {cell}".lstrip(": ") for column, cell in pairs if re.search(r"\w", cell)) + "."


def _clauses(text: str) -> Iterator[str]:
    while len(text) > MAX_CHARACTERS:
        middle = min(len(text) // 2, MAX_CHARACTERS * 2 // 3)
        places = (text.find(mark, middle - MAX_CHARACTERS // 4, MAX_CHARACTERS) for mark in ("; ", ", ", "，"))
        end = next((at for at in (*places, text.rfind(" ", 1, middle)) if at > 0), middle) + 1
        yield text[:end].strip()
        text = text[end:].strip()
    yield text
