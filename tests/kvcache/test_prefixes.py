"""What is reused, and what must not be."""

import os
import random
import shutil

import pytest

from byheart.engines.base import Adapter
from byheart.protocol import Sampling
from tests import tiny
from tests.rig import PAGE, assert_alike, distance, prose, user

TEXT = prose(0, 900)


def test_a_pack_answers_alike_fresh_and_from_disk_and_asking_changes_no_segment(start):
    rig = start()
    pack = rig.read("pack", TEXT)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in rig.files()}
    fresh = start(empty=True).ask("Why?", file=TEXT)
    stored = start().ask("Why?", packs=["pack"])
    assert stored.computed < PAGE and stored.cached_tokens >= pack.tokens
    assert (stored.logits == fresh.logits).all()
    rig.ask(prose(1, 200), packs=["pack"], max_tokens=80)
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before}


@pytest.mark.parametrize("arch", ["llama", "qwen2"])
def test_exact_pages_give_the_logits_of_stock_llama_cpp(start, tiny_of, arch):
    rig = start(tiny_of(arch), pages="exact")
    rig.read("pack", TEXT)
    for question in (prose(1, 200), prose(1, 200) + " Again?"):
        assert distance(rig.ask(question, packs=["pack"]).logits[0], rig.stock_logits(question, packs=["pack"])) < 0.02


def test_a_real_model_answers_alike_from_disk(start, smollm_path):
    text = "The harbour opens at dawn and closes at dusk. " * 12 + "The ferry is called Marigold."
    first, again = (start(smollm_path).ask("What is the ferry called?", file=text, max_tokens=12) for _ in range(2))
    assert "Marigold" in first.answer.text
    assert again.computed < PAGE and (again.logits == first.logits).all()


@pytest.mark.parametrize("at", [10, 300, 700, 890])
def test_an_edited_file_is_read_from_the_page_of_the_edit(start, at):
    edited = TEXT[:at] + "EDIT" + TEXT[at:]
    rig = start()
    rig.ask("Why?", file=TEXT)
    result = start().ask("Why?", file=edited)
    same = len(rig.runner.prompter.prefix) + len(rig.runner.engine.tokenizer.encode(TEXT[:at]))
    assert same - PAGE <= result.cached_tokens <= same
    assert_alike(result, start(empty=True).ask("Why?", file=edited))


def common_length(ours, theirs):
    return next(at for at, pair in enumerate(zip([*ours, -1], [*theirs, -2], strict=False)) if pair[0] != pair[1])


@pytest.mark.parametrize("snapshots", [False, True])
def test_random_branches_reuse_their_longest_stored_prefix(start, snapshots):
    rng, texts, seen = random.Random(5), [""], [[]]
    rig, blank = start(snapshots=snapshots), start(empty=True, snapshots=snapshots, store=False)
    for number in range(14):
        base = rng.choice(texts)
        texts.append(base[: rng.randint(0, len(base))][:1200] + prose(number, rng.choice([2, 64, 300, 600])))
        tokens = rig.runner.prompter.build(rig.request(texts[-1])).tokens
        shared = max(common_length(tokens, earlier) for earlier in seen)
        seen.append(tokens)
        result = rig.ask(texts[-1], max_tokens=1)
        assert shared - PAGE * (5 if snapshots else 1) <= result.cached_tokens <= shared
        blank.ask("Forget that.")
        assert distance(result.logits, blank.ask(texts[-1], max_tokens=1).logits) < 0.05


def test_a_resumed_chat_reads_only_its_new_turn(start):
    messages, before = [], 0
    for number in range(4):
        result = start().turn(messages, prose(number, 150), chat="talk")
        assert result.cached_tokens > before - PAGE
        before = result.prompt_tokens
    assert_alike(result, start(empty=True).ask(messages[:-1]))


@pytest.mark.parametrize("snapshots", [False, True])
def test_the_pages_of_an_answer_serve_the_next_turn(start, snapshots):
    letters = Sampling(logit_bias=dict.fromkeys(b"bcdfgklmpsuvwz", 100))  # which tokenize back as they came
    first = start(snapshots=snapshots).ask("Go on.", max_tokens=200, sampling=letters)
    messages = [user("Go on."), {"role": "assistant", "content": first.answer.text}, user("More.")]
    second = start(snapshots=snapshots).ask(messages)
    assert second.cached_tokens >= first.prompt_tokens + 200 - PAGE
    assert distance(second.logits[0], start(empty=True, snapshots=snapshots).ask(messages).logits[0]) < 0.15


@pytest.mark.parametrize("change", [{"seed": 1}, {"metadata": {"llama.rope.freq_base": 500.0}}])
def test_another_model_at_the_same_path_reuses_nothing(start, tiny_path, tmp_path, change):
    path = shutil.copy(tiny_path, tmp_path / "model.gguf")
    old = start(path)
    old.read("pack", TEXT)
    old.close()
    status = path.stat()
    tiny.gguf(path, **change)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    result = start(path).ask("Why?", packs=["pack"])
    assert result.cached_tokens == 0
    assert_alike(result, start(path, empty=True).ask("Why?", file=TEXT))


def test_formats_namespaces_and_adapters_each_have_their_own_pages(start, tiny_path, tmp_path):
    one, two = (tiny.adapter(tmp_path / f"{seed}.gguf", tiny_path, seed) for seed in (1, 2))
    adapters = [Adapter(one, "one"), Adapter(one, "one", 0.5), Adapter(two, "two")]
    cases = [({}, {}), ({"pages": "exact"}, {}), ({"pages": "k4v4"}, {}), ({}, {"namespace": "key"})]
    cases += [({"snapshots": way}, {"adapter": adapter}) for way in (False, True) for adapter in adapters]
    first = [start(**settings).ask("Why?", file=TEXT, **options) for settings, options in cases]
    assert [result.cached_tokens for result in first] == [0] * len(cases)
    assert distance(first[4].logits[0], first[0].logits[0]) > 0.3
    for (settings, options), expected in zip(cases, first, strict=True):
        again = start(**settings).ask("Why?", file=TEXT, **options)
        assert again.computed < PAGE
        assert_alike(again, expected)


@pytest.mark.parametrize("arch", ["llama", "gemma3", "qwen35", "mamba"])
@pytest.mark.parametrize("by", ["setting", "request"])
def test_with_the_store_off_nothing_is_written_and_a_chat_is_not_read_again(start, tiny_of, arch, by):
    rig, messages, before = start(tiny_of(arch), store=by != "setting"), [], 0
    listing = set(rig.home.rglob("*"))
    for number in range(3):
        result = rig.turn(messages, prose(number, 150), file=TEXT, store=by != "request")
        assert result.cached_tokens > before - 2 * PAGE
        before = result.prompt_tokens
    assert set(rig.home.rglob("*")) == listing
    assert_alike(result, start(tiny_of(arch), empty=True).ask(messages[:-1], file=TEXT), 0.02)


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_all_that_is_written_is_private(start):
    mask = os.umask(0)
    try:
        rig = start()
        rig.read("pack", TEXT)
        rig.ask(prose(1, 200), packs=["pack"])
    finally:
        os.umask(mask)
    assert rig.files()
    assert [path for path in rig.home.rglob("*") if not path.is_symlink() and path.stat().st_mode & 0o077] == []
