"""The state of recurrent layers: where it is kept, for how long, and that no request gets another's."""

import functools

import numpy as np
import pytest

from byheart.app.packs.manager import remove_pack
from byheart.app.packs.transfer import export_pack, import_packs
from byheart.chat.chunks import chat_tag
from byheart.engines.base import Step
from byheart.kvcache import checkpoints
from byheart.pages import EXACT
from byheart.protocol import Sampling
from byheart.store import Origin, Segment, Tags
from tests.rig import PAGE, distance, prose, user

TEXT = prose(0, 700)
LETTERS = Sampling(logit_bias=dict.fromkeys(b"bcdfgklmpsuvwz", 100))  # which tokenize back as they came


@pytest.fixture
def restart(start, tiny_of):
    return functools.partial(start, tiny_of("qwen35"), pages="exact")


def ask_rightly(rig, prompt, **options):
    result = rig.ask(prompt, **options)
    assert distance(result.logits[0], rig.stock_logits(prompt, **options)) < 0.02
    return result


def states(rig):
    segments = [rig.store.open(path.stem) for path in rig.files()]
    return [segment for segment in segments if not segment.tokens]


def test_these_tests_would_notice_a_wrong_state(restart):
    rig = restart()
    rig.read("pack", TEXT)
    rig.runner.engine.load_state = lambda *_: True
    assert distance(rig.ask("Why?", packs=["pack"]).logits[0], rig.stock_logits("Why?", packs=["pack"])) > 0.2


def test_a_system_prompt_serves_another_question(restart):
    system = {"role": "system", "content": prose(1, 300)}
    restart().ask([system, user(prose(2, 300))])
    assert ask_rightly(restart(), [system, user("Why?")]).computed < PAGE


def test_a_branch_in_mid_text_goes_back_to_a_checkpoint_and_leaves_one(restart, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_TOKENS", 4 * PAGE)
    restart().ask(TEXT)
    assert ask_rightly(restart(), TEXT[:440] + prose(1, 200)).cached_tokens == 4 * PAGE
    assert ask_rightly(restart(), TEXT[:440] + prose(2, 200)).cached_tokens == 6 * PAGE


@pytest.mark.parametrize("tokens", [130, 160, 169, 170])
def test_an_answer_serves_the_next_turn(restart, tokens):
    first = restart().ask("Go on, now.", max_tokens=tokens, sampling=LETTERS)
    messages = [user("Go on, now."), {"role": "assistant", "content": first.answer.text}, user("More.")]
    assert ask_rightly(restart(), messages).cached_tokens >= first.prompt_tokens + tokens - 24


def test_a_long_chat_keeps_few_states_and_spares_its_packs(restart):
    rig, messages = restart(), []
    rig.read("pack", TEXT[:200])
    for number in range(14):
        assert rig.turn(messages, prose(number, 70), packs=["pack"], chat="talk").computed < 2 * PAGE + 60
    rig.store.prune(rig.store.quota, one_offs=True)
    assert len(states(rig)) <= checkpoints.MOST_IN_A_ROW + 2
    assert ask_rightly(rig, "Why?", packs=["pack"]).computed < PAGE
    assert ask_rightly(rig, messages[:-1], packs=["pack"]).computed <= PAGE
    assert ask_rightly(rig, messages[:15], packs=["pack"]).computed < 8 * PAGE


def test_states_go_with_their_chat_and_their_pack(restart):
    rig = restart()
    rig.read("pack", TEXT)
    files = rig.files()
    rig.ask(prose(1, 200), packs=["pack"], chat="talk", max_tokens=100)
    assert len(states(rig)) > 2
    rig.store.release(chat_tag("talk"))
    assert rig.files() == files
    rig.ask(prose(1, 200), packs=["pack"], max_tokens=100)
    remove_pack(rig.store, rig.pack_store, "pack")
    assert rig.files() == []


def test_a_cancelled_read_is_kept_for_the_retry(restart):
    rig = restart()
    rig.cancel_midway("Why?", file=prose(1, 1500))
    assert ask_rightly(restart(), "Why?", file=prose(1, 1500)).cached_tokens == rig.computed < 1000


@pytest.mark.parametrize("damage", ["lost", "short", "infinite", "other sizes", "lost sheets"])
def test_without_a_sound_state_or_its_blocks_the_text_is_read_again(restart, damage):
    rig = restart()
    rig.read("pack", TEXT)
    [state] = states(rig)
    blob = state.blobs[0].copy()
    if damage == "infinite":
        blob.view(np.float32)[-1] = np.inf
    elif damage == "other sizes":
        blob[12] += 4
    if damage == "lost sheets":
        rig.store.discard([max(rig.files(), key=lambda path: rig.store.open(path.stem).tokens).stem])
    else:
        rig.store.discard([state.name])
    if "lost" not in damage:
        rig.store.put(
            Segment(state.hashes, [blob[:-4] if damage == "short" else blob]), Origin("pages", "m", 0, 0), Tags()
        )
    result = ask_rightly(restart(), "Why?", packs=["pack"])
    assert result.computed > 256 and ("could not be used" in result.notes) == ("lost" not in damage)
    assert ask_rightly(restart(), "How?", packs=["pack"]).computed < PAGE


def test_an_exported_pack_brings_its_state(restart, tmp_path):
    here, there = restart(), restart(empty=True)
    here.read("pack", TEXT)
    export_pack(here.store, here.pack_store.open("pack"), tmp_path / "pack.zip", with_segments=True)
    import_packs(there.store, there.pack_store, tmp_path / "pack.zip", None, replace=False, trust_pages=True)
    assert ask_rightly(there, "Why?", packs=["pack"]).cached_tokens > 600
    assert ask_rightly(there, "How?", packs=["pack"]).computed < PAGE
    assert there.ask("Why?", file=TEXT).computed > 600  # nobody else trusts an archive


def test_a_shared_pack_serves_another_namespace(restart):
    rig = restart()
    rig.read("pack", TEXT)
    assert ask_rightly(rig, "Why?", packs=["pack"], namespace="key").cached_tokens > 600


def test_concurrent_requests_keep_their_own_states(restart):
    rig, alone = restart(), restart(empty=True)
    prompts = [TEXT[:200] + prose(number, 30 * number + 5) for number in range(7)]
    widest = []
    rig.before_run = lambda steps: widest.append(len(steps))
    with rig.runner.scheduler._lock:
        jobs = [rig.runner.submit(rig.request(prompt, max_tokens=12, sampling=LETTERS)) for prompt in prompts]
    texts = [list(job)[-1].text for job in jobs]
    assert max(widest) > 2
    assert texts == [alone.ask(prompt, max_tokens=12, sampling=LETTERS).answer.text for prompt in prompts]


def test_more_contexts_than_sequences_take_turns(restart):
    engine, rng = restart().runner.engine, np.random.default_rng(0)
    texts = rng.integers(0, 256, (engine.sequences + 2, 60)).tolist()
    contexts = [engine.new_context(EXACT) for _ in texts]
    expected = [engine.run([Step(engine.new_context(EXACT), text, True, every=True)])[0] for text in texts]
    for _ in range(15):
        chosen = rng.choice(len(texts), 3, replace=False)
        steps = [Step(contexts[n], texts[n][contexts[n].length :][: rng.integers(1, 3)], True) for n in chosen]
        for n, logits in zip(chosen, engine.run(steps), strict=True):
            assert distance(logits, expected[n][contexts[n].length - 1]) < 0.02
        state = engine.save_state(contexts[chosen[0]]).copy()
        state[12] += 4
        assert not engine.load_state(contexts[chosen[0]], state)
