import os

import pytest

from tests.cli.conftest import run
from tests.ollama.serving import ollama_server
from tests.ollama.tape import Tape, record, recorded

__all__ = ["ollama_server", "run"]


@pytest.fixture(params=["recorded", "real"])
def tape(request, home, monkeypatch):
    """What OLLAMA_HOST names. Each test that takes it runs on Ollama's recorded replies, and on a real one."""
    test = request.node.originalname
    upstream = request.getfixturevalue("ollama_server") if request.param == "real" else None
    with Tape([] if upstream else [reply for reply in recorded() if reply["test"] == test], upstream) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield server
    if upstream and os.environ.get("RECORD_OLLAMA"):
        record(test, server.replies)


@pytest.fixture
def scripted(home, monkeypatch):
    """Describes `smollm` as Ollama did. The test gives it its answers, with `scripted.answer(lines, ...)`."""
    about = [reply for reply in recorded() if reply["test"] == "test_an_answer_streams_with_its_usage"]
    with Tape([reply for reply in about if reply["key"][0] != "/api/chat"]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)

        def answer(*lines, route="/api/chat", **more):
            key = [route, None if route in ("/api/version", "/api/ps") else "smollm", False]
            place = len(server.replies) if route == "/api/chat" else 0
            server.replies.insert(place, {"key": key, "status": 200, "lines": lines, **more})

        server.answer = answer
        yield server


@pytest.fixture(autouse=True)
def recorded_without_embeddings(words_only):
    """The recorded requests have the passages that a search by words finds."""
