"""What leaves the disk with a pack or a chat, and what the quota takes."""

from dataclasses import replace

import pytest

from byheart.app.packs.manager import remove_pack
from byheart.app.removal import remove_leftovers
from byheart.chat.chunks import chat_tag
from byheart.errors import StoreError
from byheart.packs import PackStore
from byheart.store.traces import Traces
from tests.rig import PAGE, assert_alike, manual, prose, topic

TEXT = prose(0, 600)
ways = pytest.mark.parametrize("settings", [{}, {"together": True}, {"snapshots": True}], ids=str)


@ways
def test_a_pack_takes_all_that_was_read_after_it(start, settings):
    rig = start(**settings)
    rig.read("small", TEXT)
    rig.read("large", manual(range(20)))
    rig.ask(prose(1, 200), packs=["small"], namespace="key")
    rig.ask(prose(2, 200), packs=["small"], chat="talk")
    rig.ask(f"{topic(3)} " * 20, packs=["small", "large"])
    remove_pack(rig.store, rig.pack_store, "small")
    assert not any(rig.on_disk(text) for text in (TEXT[:30], prose(1, 200)[:30], prose(2, 200)[:30]))
    remove_pack(rig.store, rig.pack_store, "large")
    assert not rig.on_disk(topic(3))
    assert rig.store.usage()["held_bytes"] == 0


@ways
def test_packs_with_the_same_text_outlive_each_other(start, settings):
    rig = start(**settings)
    rig.read("first", TEXT)
    assert rig.read("second", TEXT).read_tokens == 0
    remove_pack(rig.store, rig.pack_store, "first")
    assert start(**settings).ask("Why?", packs=["second"]).computed < 2 * PAGE
    remove_pack(rig.store, rig.pack_store, "second")
    assert rig.files() == []


@ways
def test_a_chat_takes_its_files_and_its_turns_but_not_what_another_shares(start, settings):
    rig, opening = start(**settings), prose(1, 100)
    rig.ask(opening + " SECRET " + prose(2, 200), chat="private")
    rig.ask("Why?", file="ATTACHED " + TEXT, chat="private")
    other = rig.ask(opening + prose(3, 200), chat="other")
    assert other.cached_tokens == PAGE and rig.on_disk("SECRET") and rig.on_disk("ATTACHED")
    rig.store.release(chat_tag("private"))
    assert not rig.on_disk("SECRET") and not rig.on_disk("ATTACHED")
    assert start(**settings).ask(opening + prose(3, 200)).computed <= PAGE
    rig.store.release(chat_tag("other"))
    assert rig.files() == []


@pytest.mark.parametrize("settings", [{"together": True}, {"snapshots": True}], ids=str)
def test_a_pack_picked_in_mid_chat_holds_nothing_of_the_chat(start, settings):
    rig, messages = start(**settings), []
    rig.read("pack", manual(range(4)))
    held = rig.store.usage()["held_bytes"]
    rig.turn(messages, "SECRET " + "hello " * 20, packs=["auto"], chat="talk")
    assert rig.turn(messages, topic(2), packs=["auto"], chat="talk").answer.sources
    rig.store.release(chat_tag("talk"))
    assert not rig.on_disk("SECRET")
    assert rig.store.usage()["held_bytes"] == held


def test_a_pack_removed_in_mid_request_stays_removed(rig):
    rig.read("pack", manual(range(20)))
    rig.before_run = lambda _: "pack" in rig.pack_store.names() and remove_pack(rig.store, rig.pack_store, "pack")
    assert rig.ask(topic(3), packs=["pack"]).answer.sources
    assert not rig.on_disk(topic(3))


def test_an_update_of_a_whole_pack_keeps_the_pages_before_the_edit_and_none_after(rig):
    rig.read("pack", TEXT[:400] + " DELETED " + TEXT[400:])
    rig.ask(prose(1, 200), packs=["pack"])
    assert rig.on_disk("DELETED")
    assert rig.read("pack", TEXT).cached_tokens > 400 - 2 * PAGE
    assert not rig.on_disk("DELETED") and not rig.on_disk(prose(1, 200)[:30])
    assert rig.ask("Why?", packs=["pack"]).computed < PAGE


def test_the_quota_takes_one_offs_and_then_the_pack_that_was_used_longest_ago(start):
    quota = int(2.5 * start(empty=True).read("size", TEXT).bytes)
    rig = start(quota=quota)
    rig.read("old", TEXT)
    rig.read("idle", prose(1, 600))
    expected = rig.ask("Why?", packs=["idle"])
    for number in range(2, 6):
        rig.ask(prose(number, 900))
    assert rig.ask("Why?", packs=["idle"]).computed < PAGE and rig.ask("Why?", packs=["old"]).computed < PAGE
    rig.read("new", prose(9, 900))
    assert rig.store.usage()["bytes"] <= quota
    assert rig.ask("Why?", packs=["old"]).computed < PAGE and rig.ask("Why?", packs=["new"]).computed < PAGE
    again = rig.ask("Why?", packs=["idle"])
    assert again.computed > PAGE
    assert_alike(again, expected)


def test_a_pack_past_the_quota_is_refused_unread_but_keeps_its_text(start):
    rig = start(quota=50_000)
    with pytest.raises(StoreError, match="quota"):
        rig.read("pack", TEXT)
    assert rig.computed == 0
    result = rig.ask("Why?", packs=["pack"])
    assert "quota" in result.notes
    assert_alike(result, start(empty=True).ask("Why?", file=TEXT))


def test_a_key_s_passage_goes_with_its_pack_though_a_shared_one_has_the_name(rig):
    own = PackStore(rig.home, "key")
    rig.read("pack", manual(range(20)))
    rig.read("pack", manual(range(30, 50)), pack_store=own)
    request = replace(rig.request(topic(33), namespace="key"), packs=[rig.pack_store.open("pack"), own.open("pack")])
    list(rig.runner.submit(request))
    assert rig.on_disk(topic(33))
    remove_pack(rig.store, own, "pack")
    assert not rig.on_disk(topic(33))


@pytest.mark.parametrize("when", ["before it is submitted", "while it runs"])
@pytest.mark.parametrize("how", ["removed", "edited"])
def test_a_request_leaves_no_page_and_no_trace_of_text_that_went_meanwhile(start, when, how):
    rig, other = start(trace_text=True), start()
    rig.read("pack", "SECRET " + TEXT)
    request = rig.request("What is the SECRET? " * 5, packs=["pack"])
    steps = [
        lambda: remove_pack(other.store, other.pack_store, "pack") if how == "removed" else other.read("pack", TEXT)
    ]
    if when == "before it is submitted":
        steps.pop()()
    rig.before_run = lambda _: steps and steps.pop()()
    list(rig.runner.submit(request))
    [trace] = Traces(rig.home).recent()
    assert "question" not in trace and not rig.on_disk("SECRET")


def test_a_key_s_pack_is_refused_unread_rather_than_evict_another_s(start):
    rig = start(quota=int(1.5 * start(empty=True).read("size", TEXT).bytes))
    first, second = PackStore(rig.home, "first"), PackStore(rig.home, "second")
    rig.read("pack", TEXT, pack_store=first)
    with pytest.raises(StoreError, match="quota"):
        rig.read("pack", prose(1, 600), pack_store=second)
    assert rig.computed == 0
    list(rig.runner.submit(replace(rig.request("Why?", namespace="second"), packs=[second.open("pack")])))
    assert rig.read("pack", TEXT, pack_store=first).read_tokens == 0
    assert rig.read("next", prose(2, 600), pack_store=first).read_tokens > 0


def test_an_update_past_the_quota_still_saves_its_text(start):
    rig = start(quota=int(1.5 * start(empty=True).read("size", TEXT).bytes))
    rig.read("pack", TEXT)
    with pytest.raises(StoreError, match="quota"):
        rig.read("pack", prose(1, 1500), whole=True)
    assert rig.pack_store.open("pack").text().strip() == prose(1, 1500) and not rig.on_disk(TEXT[:30])


def test_pruning_removes_what_crashes_left_and_nothing_else(start):
    rig = start(trace_text=True)
    rig.read("kept", TEXT)
    rig.read("lost", "SECRET " + prose(1, 300))
    rig.ask("SECRET?", packs=["lost"])
    rig.ask("SECRET " * 20, chat="lost")
    rig.pack_store.open("lost").path.unlink()
    for file in ("packs/default/a.tmp-journal", "chats/a.tmp", "traces/default/a.tmp", "memories/a/r1-b/study.json"):
        (rig.home / file).parent.mkdir(parents=True, exist_ok=True)
        (rig.home / file).write_text("SECRET")
    remove_leftovers(rig.store)
    files = [path for folder in ("packs", "chats", "traces", "memories") for path in (rig.home / folder).rglob("*.*")]
    assert not rig.on_disk("SECRET") and not any(b"SECRET" in path.read_bytes() for path in files)
    assert len(list(rig.home.glob("packs/*/*.tokens"))) == 1 and rig.read("kept", TEXT).read_tokens == 0
