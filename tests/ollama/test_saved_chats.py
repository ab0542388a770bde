import json

from byheart.store import Chat
from tests.ollama.test_faults import DONE, MODEL, WORD
from tests.store.samples import save_chat


def test_the_oldest_turns_leave_a_saved_chat_that_fills_the_window(scripted, run, home, monkeypatch):
    monkeypatch.setenv("BYHEART_CONTEXT", "512")
    messages = [{"role": role, "content": f"turn {n} " * 10} for n in range(40) for role in ("user", "assistant")]
    save_chat(home, Chat("talk", MODEL, messages=messages))
    scripted.answer(WORD, DONE)
    assert "turns left the prompt" in run("chat", "--resume", "talk", stdin=b"And now?").err
    sent = json.dumps(scripted.sent[-1])
    assert "turn 39 " in sent and "And now?" in sent and "turn 0 " not in sent
