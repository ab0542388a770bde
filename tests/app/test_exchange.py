"""Export and import. An archive's pages serve its own pack, on its own model, and nothing else."""

import zipfile

import numpy as np
import pytest

from byheart.app.packs.manager import remove_pack
from byheart.app.packs.transfer import export_pack, import_packs
from byheart.errors import InputError
from byheart.store import Segment, segments
from tests.rig import PAGE, assert_alike, distance, manual, prose, topic

TEXT, QUESTION = prose(0, 700), prose(1, 200)


@pytest.fixture
def sender(start):
    made = start(empty=True)
    made.read("pack", TEXT)
    return made


def export(rig, name="pack", with_segments=True):
    target = rig.home / f"{name}-{with_segments}.zip"
    export_pack(rig.store, rig.pack_store.open(name), target, with_segments=with_segments, force=True)
    return target


def take(rig, archive, name=None, replace=False):
    return import_packs(rig.store, rig.pack_store, archive, name, replace=replace, trust_pages=True)


def altered(archive, change):
    target = archive.with_name("altered.zip")
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.startswith("blobs/") else old.read(name))
    return target


def with_blobs(change):
    """Other pages under the same keys and tokens, with a right checksum."""

    def rewrite(data):
        segment = segments.decode(np.frombuffer(data, np.uint8))
        return b"".join(segments.encode(Segment(segment.hashes, change(segment.blobs))))

    return rewrite


forged = with_blobs(lambda blobs: [blobs[0]] * len(blobs))


@pytest.mark.parametrize("with_segments", [True, False])
def test_an_imported_pack_answers_as_at_home(sender, rig, with_segments):
    counts, faults = take(rig, export(sender, with_segments=with_segments), "copy")
    assert bool(counts["copy"]) == with_segments and faults == []
    result = rig.ask("Why?", packs=["copy"])
    assert (result.computed < 2 * PAGE) == with_segments
    assert_alike(result, sender.ask("Why?", packs=["pack"]))
    remove_pack(rig.store, rig.pack_store, "copy")
    assert rig.files() == []


def test_a_warmed_pack_needs_no_reading_after_import(sender, rig):
    sender.read("large", manual(range(20)))
    sender.warm("large")
    take(rig, export(sender, "large"))
    assert rig.warm("large").read_tokens == 0
    assert_alike(rig.ask(topic(3), packs=["large"]), sender.ask(topic(3), packs=["large"]))


def test_an_archive_has_nothing_of_what_was_asked(sender):
    before = export(sender).stat().st_size
    sender.ask(QUESTION, packs=["pack"], chat="talk")
    sender.ask(QUESTION, packs=["pack"], namespace="key")
    sender.read("large", manual(range(20)))
    sender.ask(topic(3), packs=["large"], namespace="key")
    assert export(sender).stat().st_size == before
    assert not any(name.startswith("blobs/") for name in zipfile.ZipFile(export(sender, "large")).namelist())


def test_another_model_reads_the_text_itself(sender, start, tiny_of):
    rig = start(tiny_of("qwen2"))
    take(rig, export(sender))
    result = rig.ask("Why?", packs=["pack"])
    assert result.cached_tokens == 0
    assert_alike(result, start(tiny_of("qwen2"), empty=True).ask("Why?", file=TEXT))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9] + b"x" * 9, lambda _: b"", with_blobs(lambda blobs: [blob[:-64] for blob in blobs])],
    ids=["checksum", "empty", "shape"],
)
def test_damaged_segments_are_reported_and_their_text_is_read(sender, rig, damage):
    _, faults = take(rig, altered(export(sender), damage))
    result = rig.ask("Why?", packs=["pack"])
    assert faults or "could not be used" in result.notes
    assert_alike(result, sender.ask("Why?", packs=["pack"]))


def test_forged_pages_stand_in_for_no_file_and_no_other_pack(sender, rig):
    expected = sender.ask(QUESTION, packs=["pack"])
    take(rig, altered(export(sender), forged))
    assert distance(rig.ask(QUESTION, packs=["pack"]).logits[0], expected.logits[0]) > 0.1
    take(rig, export(sender, with_segments=False), "other")
    assert_alike(rig.ask(QUESTION, packs=["other"]), expected)
    remove_pack(rig.store, rig.pack_store, "other")
    assert_alike(rig.ask(QUESTION, file=TEXT), expected)


@pytest.mark.parametrize("then", ["import", "import text", "read"])
def test_forged_pages_and_what_was_read_after_them_go_when_the_pack_is_saved_again(sender, rig, then):
    take(rig, altered(export(sender), forged))
    rig.ask(QUESTION, packs=["pack"])
    if then == "read":
        assert rig.read("pack", TEXT).cached_tokens == 0
    else:
        take(rig, export(sender, with_segments=then == "import"), replace=True)
    assert_alike(rig.ask(QUESTION, packs=["pack"]), sender.ask(QUESTION, packs=["pack"]))


def test_an_archive_s_pages_are_left_out_unless_they_are_asked_for(sender, rig):
    counts, [note] = import_packs(rig.store, rig.pack_store, altered(export(sender), forged), None, replace=False)
    assert counts == {"pack": 0} and "--trust-pages" in note and rig.files() == []
    assert_alike(rig.ask(QUESTION, packs=["pack"]), sender.ask(QUESTION, packs=["pack"]))


def test_an_import_replaces_no_pack_unasked(sender, rig):
    rig.read("pack", "Mine.")
    with pytest.raises(InputError, match="--replace"):
        take(rig, export(sender))
    assert rig.pack_store.open("pack").text().strip() == "Mine."
