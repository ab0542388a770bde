"""The qa suite: the user's questions on long documents, scored by match and F1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from byheart.chat.prompt import CUE
from byheart.errors import InputError
from byheart.jobs.compare import intervals
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import GradedAnswer, Row
from byheart.jobs.compare.subject import Subject, Suite, about
from byheart.jobs.compare.suites import scoring
from byheart.jobs.compare.suites.questions import Question

TEMPLATE_TOKENS = 96  # for the chat template and the words around the document and the question
BRIEFLY = "\nAnswer in a few words."


@dataclass
class Qa(Suite):
    questions: Sequence[Question]
    samples: int | None = None  # how many of them are asked; the documents of the others are still joined
    max_tokens: int = scoring.ANSWER_TOKENS
    name = "qa"

    @property
    def asked(self) -> list[Question]:
        return intervals.evenly(self.questions, self.samples or len(self.questions))

    def plan(self, subject: Subject, asked: Sequence[int]) -> list[int]:
        """Check that the questions fit. With no length asked for, each document is read whole and alone."""
        super().plan(subject, asked)
        size, longest = max((subject.count(question.text), question.source) for question in self.asked)
        budget = subject.window - size - self.max_tokens - TEMPLATE_TOKENS
        if budget < 1:
            raise InputError(
                f"{longest}: The question and its answer fill the window of {subject.name}, which holds "
                f"{subject.window:,} tokens. Shorten it, or lower --max-tokens."
            )
        for document, source in () if asked else {q.document: q.source for q in self.asked}.items():
            if (tokens := subject.count(document)) > budget:
                raise InputError(
                    f"{source}: The document has {tokens:,} tokens, and the window of {subject.name} has room for "
                    f"{budget:,}. Add --context {budget} to cut out the middle of long documents."
                )
        return sorted({min(length, budget) for length in asked})

    def rows(self, subject: Subject) -> Iterator[Row]:
        lengths: Sequence[int | None] = subject.lengths
        for length in lengths or [None]:
            texts = self.texts(subject, length)
            questions = [question for _, asked in texts for question in asked]
            reference: list[str] = []
            for pages in subject.pages:
                subject.use(pages)
                answers = []
                for number, (text, asked) in enumerate(texts, 1):
                    subject.announce(pages, length, f"text {number} of {len(texts)}")
                    answers += subject.ask(
                        [about(text, CUE + q.text + BRIEFLY, max_tokens=self.max_tokens) for q in asked]
                    )
                    subject.forget()
                ours = [answer.text for answer in answers]
                tokens = Interval(float(np.mean([answer.usage.prompt_tokens for answer in answers])), n=len(ours))
                said = [
                    GradedAnswer(q.text, a, scoring.contains(a, q.answers))
                    for q, a in zip(questions, ours, strict=True)
                ]
                measures = {"tokens_in": tokens, **_measures(questions, ours, reference)}
                yield Row(subject.name, pages, length, measures, answers=said)
                reference = reference or ours

    def texts(self, subject: Subject, length: int | None) -> list[tuple[str, list[Question]]]:
        """Pair each text with its questions. Files are joined up to `length`, and longer documents are cut."""
        documents = {question.document: question.joinable for question in self.questions}
        asked: dict[str, list[Question]] = {}
        for question in self.asked:
            asked.setdefault(question.document, []).append(question)
        groups = [[document] for document, joinable in documents.items() if not (joinable and length)]
        budget = 0
        for document, joinable in documents.items():
            if joinable and length:
                if (size := subject.count(document + "\n\n")) > budget:
                    groups.append([])
                    budget = length
                groups[-1].append(document)
                budget -= size
        texts = []
        for group in groups:
            if questions := [question for document in group for question in asked.get(document, [])]:
                text = "\n\n".join(group)
                too_long = length and subject.count(text) > length
                texts.append((subject.cut(text, length, _ends) if length and too_long else text, questions))
        return texts


def _ends(text: str, size: int) -> str:
    """Keep `size` characters from the two ends of a text, as LongBench does."""
    return text[: size - size // 2] + text[len(text) - size // 2 :]


def _measures(questions: list[Question], ours: list[str], reference: list[str]) -> dict[str, Interval]:
    mine, theirs = ([(a, q.answers) for a, q in zip(each, questions, strict=False)] for each in (ours, reference))
    f1 = [scoring.f1(*pair) for pair in mine]
    measures = scoring.accuracy([scoring.contains(*p) for p in mine], [scoring.contains(*p) for p in theirs])
    measures["equal"] = intervals.share([scoring.equals(*pair) for pair in mine])
    measures["f1"] = intervals.mean(f1, least=0, most=1)
    if reference:
        measures["f1_change"] = intervals.mean(np.subtract(f1, [scoring.f1(*p) for p in theirs]), least=-1, most=1)
    return measures
