"""Reuse for models that the hook cannot serve."""

import pytest

from byheart.errors import ModelError
from byheart.store import Origin, Segment, Tags
from tests.rig import PAGE, distance, prose

TEXT = prose(0, 700)
REASONS = {"mamba": "no layer of flash attention", "gemma3": "setting", "llama": "setting"}


@pytest.fixture(params=REASONS)
def restart(request, start, tiny_of):
    def make(**settings):
        return start(tiny_of(request.param), snapshots=request.param != "mamba", **settings)

    make.reason = REASONS[request.param]
    return make


def ask_rightly(rig, prompt, **options):
    result = rig.ask(prompt, **options)
    assert distance(result.logits[0], rig.stock_logits(prompt, **options)) < 0.02
    return result


def test_packs_and_files_are_reused_after_a_restart(restart):
    restart().read("pack", TEXT)
    first = ask_rightly(restart(), "Why?", file=prose(1, 500))
    assert first.answer.trace["reuse"] == "snapshots" and restart.reason in first.answer.trace["reuse_reason"]
    rig = restart()
    for _ in range(2):
        assert ask_rightly(rig, "How?", packs=["pack"]).computed < PAGE
        assert ask_rightly(rig, "How?", file=prose(1, 500)).computed < PAGE
        ask_rightly(rig, prose(2, 300), packs=["pack"], max_tokens=70)
    assert rig.ask("Why?", file=prose(1, 500)).answer.text == first.answer.text


def test_a_growing_chat_is_reused_and_drops_what_it_supersedes(restart):
    rig, messages, before = restart(), [], 0
    rig.read("pack", TEXT)
    for number in range(6):
        result = restart().turn(messages, prose(number, 120), packs=["pack"], chat="talk")
        assert result.cached_tokens >= before - PAGE - 8
        before = result.prompt_tokens
    assert distance(result.logits[0], rig.stock_logits(messages[:-1], packs=["pack"])) < 0.02
    assert len(rig.files()) <= (2 if rig.runner.engine.trimmable else 4)
    assert restart().ask("Why?", packs=["pack"]).computed < PAGE


def test_a_like_prompt_supersedes_no_pack_and_no_other_chat(restart):
    rig = restart()
    rig.read("pack", TEXT)
    rig.ask(prose(1, 150), packs=["pack"], chat="one")
    rig.ask(prose(2, 150), packs=["pack"], chat="two")
    rig.ask("Why?", file=TEXT + prose(3, 200))
    assert restart().ask(prose(1, 150), packs=["pack"]).computed <= PAGE + 8
    rig.store.prune(rig.store.quota, one_offs=True)
    assert restart().read("pack", TEXT).read_tokens == 0


def test_a_cancelled_read_is_kept_for_the_retry(restart):
    rig = restart()
    rig.cancel_midway("Why?", file=prose(1, 1500))
    assert ask_rightly(restart(), "Why?", file=prose(1, 1500)).cached_tokens == rig.computed < 1000


def test_the_state_that_a_failed_step_left_is_neither_saved_nor_used(restart):
    rig = restart()
    run = rig.runner.engine.run

    def failing(steps):
        results = run(steps)
        if rig.computed > 300:
            raise ModelError("late")
        return results

    rig.runner.engine.run = failing
    with pytest.raises(ModelError, match="late"):
        rig.read("pack", TEXT)
    rig.runner.engine.run = run
    ask_rightly(rig, "Why?", packs=["pack"])


@pytest.mark.parametrize("damage", ["cut", "refused"])
def test_a_damaged_snapshot_is_read_again(restart, damage):
    rig = restart()
    rig.read("pack", TEXT)
    [path] = rig.files()
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-64])
    else:
        segment = rig.store.open(path.stem)
        rig.store.discard([path.stem])
        short = Segment(segment.hashes, [segment.blobs[0][:4]])
        rig.store.put(short, Origin("snapshot", "model", 0, 0), Tags(), findable_from=len(short.hashes) - 1)
    assert "could not be used" in ask_rightly(restart(), "Why?", packs=["pack"]).notes
    assert restart().ask("Why?", packs=["pack"]).computed < PAGE


def test_a_long_read_is_saved_on_the_way(restart, monkeypatch):
    monkeypatch.setattr("byheart.kvcache.snapshots.CHECKPOINT_BLOCKS", 4)
    rig, other, seen = restart(), restart(), []
    rig.before_run = lambda _: (
        rig.computed > 600 and not seen and seen.append(other.ask("?", file=prose(1, 1500), store=False))
    )
    rig.read("pack", prose(1, 1500), whole=True)
    assert seen[0].cached_tokens > 400
    assert len(rig.files()) <= (1 if rig.runner.engine.trimmable else 3)
