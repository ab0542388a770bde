"""What was read once is not read again after a restart, and gives the same answer."""

import pytest

from tests.rig import PAGE, manual, prose, topic, user

SHORT = {"max_tokens": 6, "temperature": 0}
pytestmark = pytest.mark.usefixtures("storing")


def test_a_pack_outlives_the_process_and_damage_to_its_pages(load, home):
    with load() as model:
        pack = model.read("notes", texts=prose(1, 400))
        fresh = model.ask("What of it?", packs=[pack], store=False, **SHORT)
    with load() as model:
        stored = model.ask("What of it?", packs=["notes"], store=False, **SHORT)
    assert stored.text == fresh.text and stored.usage.cached_tokens >= pack.tokens > 300
    for file in (home / "segments").iterdir():
        data = file.read_bytes()
        file.unlink()
        file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with load() as model:
        mended = model.ask("What of it?", packs=["notes"], **SHORT)
    assert mended.text == fresh.text and mended.usage.cached_tokens == 0


def test_a_chat_goes_on_after_a_restart(load):
    messages = [{"role": "system", "content": prose(1, 300)}, user(prose(2, 100))]
    with load() as model:
        first = model.ask(messages, **SHORT)
    messages += [{"role": "assistant", "content": prose(3, 20)}, user("And then?")]
    with load() as model:
        assert model.ask(messages, **SHORT).usage.cached_tokens >= first.usage.prompt_tokens - PAGE


def test_a_prompt_that_branches_earlier_reuses_the_start_and_nothing_else(load, row, tmp_path, shared_models):
    system = prose(1, 350)
    with load() as model:
        model.ask(prose(2, 300), system=system, **SHORT)
    with load() as model:
        branch = model.ask(prose(3, 100), system=system, **SHORT)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "models").symlink_to(shared_models)  # which has the widths that a probe chose
    with load(store=False, home=tmp_path / "empty") as model:
        assert branch.text == model.ask(prose(3, 100), system=system, **SHORT).text
    assert 4 * PAGE * row.branches <= branch.usage.cached_tokens <= branch.usage.prompt_tokens - 90


def test_passages_move_or_the_trace_says_why_not(load, row):
    with load() as model:
        model.ask(f"What about {topic(17)}?", packs=[model.read("manual", texts=manual(range(20)))], **SHORT)
    with load() as model:
        answer = model.ask(f"What about {topic(17)}?", packs=["manual"], system="Be brief.", **SHORT)
    assert ("pasted as text" in " ".join(answer.trace["notes"])) != row.moves
    assert (answer.usage.cached_tokens > 2 * PAGE) == row.moves


def test_nothing_is_stored_when_that_is_asked(model, home):
    model.ask(prose(1, 300), store=False, **SHORT)
    assert not list(home.glob("segments/*"))
