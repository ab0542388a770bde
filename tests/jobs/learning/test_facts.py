import random

import pytest

from byheart.jobs.learning.data.anchors import swap_topic
from byheart.jobs.learning.data.facts import MAX_CHARACTERS, Fact, facts_of, spans
from byheart.jobs.learning.data.questions import FactIndex, is_right
from byheart.jobs.learning.evaluation import recites
from byheart.packs import Document

NOTES = """# Guide to Harrow Mill

The mill was built by Dr. Ada Finch in 1802. She kept
three cats.

## Rules

- Wear a hat indoors
1. Ring the bell twice.

| Room | Use |
|---|---|
| Loft | Flour. Also oats |
"""


def facts(text, file="notes.md"):
    return list(facts_of(Document.from_text(file, text)))


def test_sentences_items_and_rows_become_facts_with_their_lines():
    assert [(fact.line, fact.text) for fact in facts(NOTES)] == [
        (3, "The mill was built by Dr. Ada Finch in 1802."),
        (3, "She kept three cats."),
        (8, "Wear a hat indoors"),
        (9, "Ring the bell twice."),
        (13, "Room: Loft; Use: Flour. Also oats."),
    ]


def test_a_sentence_that_refers_back_has_the_one_before_as_context_and_others_their_section():
    first, second, third, *_ = facts(NOTES)
    assert (first.context, second.context, third.context) == ("", first.text, "Rules")


def test_the_way_a_file_was_saved_changes_nothing():
    assert facts("\ufeff" + NOTES.replace("\n", "\r\n") + "\r\n") == facts(NOTES)


@pytest.mark.parametrize(
    ("file", "text", "topic"),
    [
        ("a.md", NOTES, "Harrow Mill"),
        ("a.md", "# The Lost Art of Rowing\n\nOars are made of ash.", "The Lost Art of Rowing"),
        ("a.txt", "We sail for Port Enna. The tide at Port Enna is strong, says Bo.", "Port Enna"),
        ("a.txt", "Zorvath is a small moon. Zorvath has rings. It was found by Ann Lee.", "Zorvath"),
        ("docs/wifi_setup.txt", "the password is on the fridge", "wifi setup"),
    ],
)
def test_topic(file, text, topic):
    assert {fact.topic for fact in facts(text, file)} == {topic}


def test_long_sentences_are_cut_and_lose_no_word():
    rng = random.Random(0)
    for _ in range(50):
        words = [f"w{n}" + rng.choice(["", "", "", ",", ";"]) for n in range(rng.randrange(2, 90))]
        found = facts(" ".join(words), "a.txt")
        assert all(len(fact.text) <= MAX_CHARACTERS for fact in found)
        assert " ".join(fact.text for fact in found).split() == words


def test_spans_put_numbers_and_names_first():
    assert spans(facts(NOTES)[0])[:2] == ["1802", "Ada Finch"]


def test_a_question_that_fits_another_fact_better_is_refused():
    built, cats, hat, *_ = found = facts(NOTES)
    index = FactIndex(found)
    assert index.suits("How many cats did Ada Finch keep?", cats)
    assert index.suits("What goes on my head at Harrow Mill?", hat)
    assert not index.suits("Who kept cats at Harrow Mill?", built)


def test_a_near_miss_is_about_something_else():
    fact = facts(NOTES)[0]
    assert swap_topic("Who built Harrow Mill?", fact, "Lego", whole=True) == "Who built Lego?"
    assert swap_topic("Who built Harrow Mill?", fact, "Lego", whole=False) == "Who built Lego Mill?"
    assert not swap_topic("Who built it?", fact, "Lego", whole=True)
    assert not swap_topic("When did Ada Finch build Harrow Mill?", fact, "Lego", whole=True)


def test_marking():
    assert is_right("She had three cats.", "three cats")
    assert not is_right("It was built in 18020.", "1802")
    assert is_right("word " * 9 + " ".join(f"w{n}" for n in range(60)) + " 1802", "1802")
    known = [Fact("a", 1, "Harrow Mill", "The mill was built by Ada Finch.")]
    assert recites("Lego was built by Ada Finch.", "Who built Lego?", known)
    ticket = [Fact("a", 1, "Harrow Mill", "A tour costs 52 crowns.")]
    assert recites("It is 52 euros.", "How much is the zoo? It is 9 euros.", ticket)
    assert not recites("It is 52 euros.", "How much is the zoo? It costs 52 euros.", ticket)
    assert not recites("Lego was built by Ole Kirk.", "Who built Lego?", known)


def test_a_rows_values_keep_their_columns_and_a_fact_its_page():
    assert facts("| Room | Use |\n|  | Flour\\|oats |")[0].text == "Use: Flour|oats."
    document = Document.from_text("a.pdf", "The mill is old.\nThe loft is dry.", page_starts=[1, 2])
    assert [fact.place for fact in facts_of(document)] == ["page 1", "page 2"]
