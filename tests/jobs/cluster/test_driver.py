"""The driver and a worker in one process, with only Ray's carrying left out."""

import dataclasses
import functools
import json

import numpy as np
import pytest

import byheart
from byheart.app.resolver import Resolver
from byheart.app.roles import Choice
from byheart.errors import InputError, ModelError, StoreError
from byheart.jobs.cluster import messages
from byheart.jobs.cluster.driver import prefill_remotely
from byheart.jobs.cluster.messages import WorkerConfig
from byheart.jobs.cluster.worker import Worker
from byheart.jobs.cluster.worker_pool import worker_slots
from byheart.kvcache.selectors import selector_name
from byheart.packs import Document
from byheart.pages.selector import FEATURES, WIDTHS, Selector, encode_selectors
from byheart.settings import Role
from byheart.store import Segment, segments
from tests import tiny
from tests.memories.samples import archive, flip
from tests.rig import manual, prose, topic

# Its last passages start with the same whole page, and take more than one batch.
TEXT = manual(range(14)) + f"# {prose(0, 90)}\n\n" + "".join(f"{prose(n, 400)}\n\n" for n in range(1, 7))


class Far:
    """A worker with the config of a rig. Its home is the test's own, and the rig's is another."""

    def __init__(self, rig, role=None):
        self.rig, self.worker, self.passages = rig, Worker(), 0
        resolver = Resolver(rig.settings)
        self.adapter = resolver.adapter(resolver.resolve(Choice(role, None, "")))
        self.config = WorkerConfig.of(rig.runner, role, self.adapter)

    def start(self, **changes):
        return self.worker.start(dataclasses.replace(self.config, **changes).encode(), 1)

    def warm(self, name="book", edit=lambda place, reply: reply):
        def read(passages):
            for place, passage in enumerate(passages):
                self.passages += 1
                yield place, "far", edit(place, self.worker.read(passage))

        assert self.start() == b""
        spreading = functools.partial(prefill_remotely, self.rig.runner, self.adapter, self.config, read)
        return self.rig.warm(name, adapter=self.adapter, spread=spreading)


@pytest.fixture
def driver(start):
    def make(*model, **settings):
        rig = start(*model, empty=True, **settings)
        assert not rig.read("book", TEXT).whole
        return rig

    return make


@pytest.mark.parametrize("pages", ["default", "k3v2,size=32,first=200", "exact,size=128"])
def test_the_store_is_byte_for_byte_that_of_a_local_warm(driver, stored, pages):
    here, there = driver(pages=pages, batch=128), driver(pages=pages, batch=128)
    assert Far(there).warm() == here.warm("book")
    assert there.computed == len(there.runner.prompter.prefix)
    assert stored(there.store) == stored(here.store)
    assert there.ask(f"About {topic(3)}?", packs=["book"]).cached_tokens > 150


def test_the_drivers_selector_travels(driver, home, stored):
    rng, rigs = np.random.default_rng(0), [driver(), driver()]
    selector = Selector(rng.normal(size=(2, 2, 2)), rng.normal(size=(2, len(WIDTHS), len(FEATURES))), 4.0)
    origin = rigs[0].runner.engine.origin
    for rig in rigs:
        (rig.home / "selectors").mkdir()
        (rig.home / "selectors" / selector_name(origin)).write_text(encode_selectors({"small": selector}, origin, ""))
        rig.runner.use_pages("small")
    assert Far(rigs[0]).warm() == rigs[1].warm("book")
    assert stored(rigs[0].store) == stored(rigs[1].store)


def test_an_adapter_is_found_by_name_and_must_be_the_same(driver, tmp_path, tiny_path, stored):
    role = Role(name="tuned", adapter=tiny.adapter(tmp_path / "lora.gguf", tiny_path), adapter_scale=0.5)
    here, far = driver(), Far(driver(), role)
    assert far.warm() == here.warm("book", adapter=far.adapter)
    assert stored(far.rig.store) == stored(here.store)
    tiny.adapter(tmp_path / "lora.gguf", tiny_path, seed=1)
    assert "Its adapter or memory is not the driver's" in far.start()


def test_a_memory_must_be_on_the_worker_too(driver, home, tmp_path, tiny_path):
    def give(folder, file):
        with byheart.load(tiny_path, home=folder) as model:
            model.memories.import_(file, replace=True)
            model.memories.export("ferry", folder / "ferry.zip")

    give((rig := driver()).home, archive(tmp_path / "ours.zip", tiny_path, 0))
    far = Far(rig, Role(name="keeper", memory="ferry"))
    assert "no memory named 'ferry'" in far.start()
    give(home, archive(tmp_path / "other.zip", tiny_path, 1))
    assert "Its adapter or memory is not the driver's" in far.start()
    give(home, rig.home / "ferry.zip")
    assert far.warm().read_tokens > 2000
    with byheart.load(tiny_path, home=rig.home) as model:
        model.memories.remove("ferry")
    assert rig.files() == []


@pytest.mark.parametrize("fact", ["byheart version", "page layout", "model", "page format"])
def test_a_worker_refuses_other_terms(driver, fact):
    far = Far(driver())
    assert f"Its {fact} is not the driver's" in far.start(facts=far.config.facts | {fact: "other"})


def test_a_worker_on_snapshots_says_so(driver, monkeypatch):
    far = Far(driver())
    monkeypatch.setenv("BYHEART_SNAPSHOTS", "1")
    assert "It runs the model on snapshots, since the snapshots setting is on" in far.start()


def reencoded(change):
    def edit(reply):
        segment = segments.decode(np.frombuffer(reply, np.uint8))
        return b"".join(segments.encode(Segment(*change(segment.hashes, [blob.copy() for blob in segment.blobs]))))

    return edit


def not_finite(hashes, blobs):
    blobs[0][-2:] = 255
    return hashes, blobs


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda reply: reply[:-1], "checksum"),
        (reencoded(lambda hashes, blobs: (hashes[::-1], blobs)), "another text"),
        (reencoded(lambda hashes, blobs: (hashes, blobs[:1])), "another text"),
        (reencoded(lambda hashes, blobs: (hashes, [blob[:-64] for blob in blobs])), "size does not match"),
        (reencoded(not_finite), "not finite"),
    ],
)
def test_bad_pages_are_not_stored_and_what_came_before_is_kept(driver, edit, cause):
    far = Far(driver(pages="exact"))
    with pytest.raises(ModelError, match=f"The worker far sent pages that cannot be used: .*{cause}"):
        far.warm(edit=lambda place, reply: edit(reply) if place == 2 else reply)
    assert [far.rig.on_disk(f"About {topic(n)}") for n in range(4)] == [True, True, False, False]
    far.passages = 0
    assert far.warm().passages == far.passages + 2


def test_stored_passages_are_tagged_and_mended_without_workers(driver):
    far = Far(rig := driver())
    first = far.warm()
    rig.read("copy", TEXT)
    flip(max(rig.files(), key=lambda path: path.stat().st_size))
    far.passages = 0
    assert 0 < far.warm("copy").read_tokens <= 256
    assert (far.passages, rig.warm("copy").bytes) == (0, first.bytes)


def test_the_quota_is_checked_before_anything_is_sent(driver):
    far = Far(driver(quota=200_000))
    with pytest.raises(StoreError, match="the quota is"):
        far.warm()
    assert far.passages == 0


@pytest.mark.parametrize(("arch", "settings"), [("qwen35", {}), ("llama", {"snapshots": True})])
def test_pages_that_cannot_move_are_read_here_when_whole_and_else_refused(driver, tiny_of, arch, settings):
    rig = driver(tiny_of(arch), **settings)
    with pytest.raises(InputError, match="cannot be moved"):
        rig.warm("book", spread=pytest.fail)
    rig.pack_store.save("note", [Document.from_text("note.md", manual(range(2)))])
    assert rig.warm("note", spread=pytest.fail).read_tokens > 300


def test_recurrent_states_count_against_the_quota(start, tiny_of):
    rig = start(tiny_of("qwen35"))
    size = rig.read("note", manual(range(7)), whole=True).bytes
    rig.store.prune(0, one_offs=True)
    rig.store.quota = size - 1
    with pytest.raises(StoreError, match="The pages need"):
        rig.warm("note", whole=True)
    rig.store.quota = round(size * 1.2)
    assert rig.warm("note", whole=True).bytes == size


def test_replies_and_terms_hold_none_of_the_text(driver):
    far, tokens = Far(driver()), list(b"the combination is 4021")
    far.start()
    reply = far.worker.read(messages.encode_tokens(tokens))
    assert [block_hash.tokens for block_hash in segments.decode(np.frombuffer(reply, np.uint8)).hashes] == [[]]
    assert "book" not in json.dumps(dataclasses.asdict(far.config))


def test_every_cpu_of_a_live_node_gets_a_slot():
    def node(name, alive=True, **resources):
        place = {"NodeID": name, "NodeManagerHostname": name, "NodeManagerAddress": "127.0.0.1"}
        return place | {"Alive": alive, "Resources": resources}

    nodes = [node("head"), node("dead", False, CPU=8), node("small", CPU=2.0), node("large", CPU=11.0)]
    dealt = [(slot.node, slot.threads) for slot in worker_slots(nodes, 4)]
    assert dealt == [("small", 2), ("large", 3), ("large", 4), ("large", 4)]
