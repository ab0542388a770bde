"""Generates anchors: text on which training must leave the model unchanged, including near misses of the facts."""

import random
import re
from collections.abc import Iterator, Sequence

from byheart.jobs.learning.data.dataset import Anchor
from byheart.jobs.learning.data.facts import Fact, names
from byheart.jobs.learning.data.generation import answers, continuation, question
from byheart.protocol import Sampling
from byheart.runtime.runner import Runner

PROSE_TOKENS = 96
ANSWER_TOKENS = 20
ANSWERED, RECITED = 3, 4  # near misses for each fact


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split("|")]


_OPENINGS = _listed(
    """The river rises in | She was born in | In 1874 the | The album was released | After the war, | The species is |
    The church was built | Critics praised | The storm formed | His second novel | The team finished | def main( |
    To make the sauce, | Dear Mr | The study found | "I never | The road begins | In mathematics, a | The battle |
    The company announced | Last summer we | The film follows | The city council | Symptoms include | The king |
    To install the | Once upon a time | According to the report, | The station opened | Die Stadt | The game is set |
    The town has a population | He studied at | The court ruled | The ship was | Most of the island | Plants need |
    The episode was written | Prices rose | The museum holds | During the reign of | The engine | La ville de |
    The university was | The song reached | At the election of | The temple | Astronomers have"""
)
_PROMPTS = _listed(
    """Hello! | Who are you? | What is the capital of Peru? | What is 17 plus 26? | Write a short poem about rain. |
    Who wrote Pride and Prejudice? | How do I reverse a list in Python? | Why is the sky blue? | Thanks, goodbye. |
    When did the Berlin Wall fall? | Translate "good morning" into Spanish. | How long should I boil an egg? |
    Tell me about octopuses. | What do you know about Roman roads? | Give me three tips for sleeping well. |
    How many legs does a spider have? | Where is Mount Kilimanjaro? | What is glass made of? | Tell me a joke. |
    Which planet is the largest? | Explain inflation simply. | Write an email asking for a day off. |
    What colour is a ripe banana? | How much does a litre of water weigh? | Who invented the telephone? |
    My tap is dripping. What should I do? | Anna has 3 pens and Bo has 5. Who has more? | What is a noun? |
    Summarize: The meeting was moved to noon because the train was late. | What is a baby goat called?"""
)
_OTHERS = _listed(
    """Toyota | Harvard | Microsoft | Paris | Amazon | Heathrow | NASA | Shakespeare | Lego | Canada | Oxford | Disney |
    Greenwich | Sydney | Ford | Einstein | Wikipedia | Boston | Nintendo | Venice | Brandwell | Okoro | Stanmere |
    Lindqvist | Castellan | Hoshino | Redfern | Maplewood"""
)


def general_anchors(runner: Runner, kept: Sequence[Anchor]) -> Iterator[Anchor]:
    """Generate the general anchors that `kept` lacks. They are shuffled, so a short budget gets both kinds."""
    texts = [t for t in (*_OPENINGS, *_PROMPTS) if not any((a.question or a.text).startswith(t) for a in kept)]
    random.Random(0).shuffle(texts)
    requests = (
        question(text, ANSWER_TOKENS)
        if text in _PROMPTS
        else continuation(text, PROSE_TOKENS, Sampling(temperature=1, min_p=0.01, seed=number))
        for number, text in enumerate(texts)
    )
    for text, answer in zip(texts, answers(runner, requests), strict=True):
        yield Anchor(text, answer) if text in _PROMPTS else Anchor("", text + answer)


def near_anchors(runner: Runner, facts: Sequence[Fact]) -> list[Anchor]:
    """Make near misses: the facts' questions, asked about other topics.

    Some are followed by the model's own answer, so that it does not start to recite. The others are followed by the
    fact, so that an answer which happens to begin like the fact does not end like it.
    """
    asked, recited = [], []
    for fact in facts:
        rng = random.Random(fact.text)
        moved = []
        for text in rng.sample(fact.questions, len(fact.questions)):
            other, whole = rng.choice(_OTHERS), rng.random() < 0.7
            if near := swap_topic(text, fact, other, whole):
                moved.append(Anchor(near, _renamed(fact.text, fact.topic, other, whole)))
        asked += [anchor.question for anchor in moved[:ANSWERED]]
        recited += moved[ANSWERED : ANSWERED + RECITED]
    return [*map(Anchor, asked, answers(runner, (question(text, ANSWER_TOKENS) for text in asked))), *recited]


def swap_topic(text: str, fact: Fact, other: str, whole: bool) -> str:
    """Put `other` in place of the fact's topic in a question. Returns "" if it would still be about the fact."""
    moved, known = _renamed(text, fact.topic, other, whole), f"{fact.topic} {fact.context} {fact.text}"
    on_it = other in known or any(name in known and name not in fact.topic for name in names(moved))
    return "" if moved == text or on_it else moved


def _renamed(text: str, topic: str, other: str, whole: bool) -> str:
    """Replace the topic's first word by `other`, and with `whole` the whole topic too."""
    first = topic.removeprefix("The ").partition(" ")[0]
    pattern = rf"\b{re.escape(first)}\b"
    if whole:
        pattern = f"{re.escape(topic)}|{pattern}"
    return re.sub(pattern, other, text, flags=re.IGNORECASE)
