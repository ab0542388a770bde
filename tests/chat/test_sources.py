from byheart.chat.retrieval import Retriever
from byheart.packs import Document, PackFile
from byheart.protocol import Request

NOTES = {
    "bees.md": "Wintering hives are wrapped in tarred felt before the first frost arrives.",
    "boats.md": "Dinghies are hauled onto the slipway and scrubbed with coarse brushes.",
}


def sources(question, answer):
    pack = PackFile.temporary([Document.from_text(name, text) for name, text in NOTES.items()])
    request = Request([{"role": "user", "content": question}], packs=[pack])
    retriever = Retriever(request, lambda _: True, None, lambda: None)
    return [hit.passage.file for hit in retriever.sources(retriever.plan(), answer)]


def test_a_passage_that_the_answer_quotes_is_its_source():
    assert sources("Summarise.", "It says that dinghies are hauled onto the slipway.") == ["boats.md"]


def test_words_that_an_answer_shares_by_chance_are_no_source():
    assert sources("Who composed Aida?", "Verdi did, before the first performance, with coarse humour.") == []
