"""Damage, full disks, interruptions and other processes."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from byheart.errors import StoreError
from tests.rig import PAGE, assert_alike, prose, topic

resource = pytest.importorskip("resource")
TEXT = prose(0, 1500)  # the child's too


def spawn(action, home, model, number=0):
    command = [sys.executable, "-m", "tests.kvcache.child", action, str(home), str(model), str(int(number))]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output(child):
    out, errors = child.communicate(timeout=240)
    assert child.returncode == 0, errors.decode()
    return json.loads(out)


def test_a_new_process_gives_the_very_same_logits(rig):
    fresh = rig.ask("Why?", file=TEXT)
    assert rig.read("pack", TEXT, whole=True).read_tokens == 0
    computed, logits = output(spawn("ask", rig.home, rig.model))
    assert computed < PAGE and logits == fresh.logits.tolist()


def flip(path, _):
    data = bytearray(path.read_bytes())
    data[-500] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip,
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:5000]),
    "swapped": lambda path, other: shutil.copy(other, path),
    "missing": lambda path, _: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_is_noticed_and_only_its_text_is_read_again(start, damage):
    rig = start()
    rig.read("pack", TEXT, whole=True)
    expected = start().ask("Why?", packs=["pack"], whole=True)
    DAMAGE[damage](*[path for path in rig.files() if rig.store.open(path.stem).tokens == 256][:2])
    result = rig.ask("Why?", packs=["pack"], whole=True)
    assert "could not be used" in result.notes
    assert result.computed == expected.computed + 256
    assert_alike(result, expected)
    assert start().ask("Why?", packs=["pack"], whole=True).computed == expected.computed
    assert rig.store.verify()[1] == {}


@pytest.mark.parametrize("first", ["ask", "read"])
@pytest.mark.parametrize("damage", ["deleted", "noise", "tables"])
def test_pages_are_rebuilt_after_the_catalogue_is_lost(start, damage, first):
    rig = start()
    rig.read("pack", TEXT, whole=True)
    expected, files = rig.ask("Why?", packs=["pack"], whole=True), rig.files()
    rig.close()
    path = rig.home / "catalogue.sqlite"
    data = path.read_bytes()
    path.unlink()
    if damage != "deleted":
        path.write_bytes(data[: 4096 * (damage == "tables")].ljust(len(data), b"x"))
    rig = start()
    if first == "read":
        rig.read("pack", TEXT, whole=True)
    assert_alike(rig.ask("Why?", packs=["pack"], whole=True), expected)
    assert start().ask("Why?", packs=["pack"], whole=True).computed < PAGE
    assert rig.files() == files


@contextmanager
def disk_filling(rig):
    """Once two slices are stored, no file can grow past a kilobyte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    rig.before_run = lambda _: rig.computed > 512 and resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        yield
    finally:
        rig.before_run = lambda _: None
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_fails_a_read_but_no_answer_and_loses_nothing(start):
    rig, expected = start(), start(empty=True).ask("Why?", file=TEXT)
    with disk_filling(rig), pytest.raises(StoreError, match="Free some space"):
        rig.read("pack", TEXT, whole=True)
    with disk_filling(rig):
        result = rig.ask("Why?", packs=["pack"], whole=True)
    assert result.cached_tokens > 512 and "Free some space" in result.notes
    assert_alike(result, expected)
    assert rig.store.verify() == (len(rig.files()), {})
    assert rig.read("pack", TEXT, whole=True).cached_tokens >= 1024
    assert_alike(rig.ask("Why?", packs=["pack"], whole=True), expected)


@pytest.mark.parametrize("command", ["packs remove pack", "store prune"])
def test_a_full_disk_does_not_stop_removing_or_pruning(start, command):
    """The command can make no file grow, so it cannot even open the catalogue as it usually does."""
    rig = start()
    rig.read("pack", TEXT, whole=True)
    rig.read("other", prose(1, 300))
    rig.ask(prose(2, 300))
    rig.close()
    done = subprocess.run(
        [sys.executable, "-m", "byheart", *command.split()],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert done.returncode == 0, done.stderr
    rig, removed = start(), command.startswith("packs")
    assert ("pack" in rig.pack_store, rig.on_disk(TEXT[:30])) == (not removed, not removed)
    assert rig.on_disk(prose(2, 300)[:30]) == removed
    assert rig.read("other", prose(1, 300)).read_tokens == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_read_goes_on_from_its_last_finished_part(start, number):
    rig = start()
    child = spawn("interrupted", rig.home, rig.model, number)
    child.communicate(timeout=240)
    assert child.returncode == -number
    assert rig.pack_store.names() == ["pack"] and rig.store.verify()[1] == {}
    assert rig.read("pack", TEXT, whole=True).cached_tokens >= 512
    assert_alike(rig.ask("Why?", packs=["pack"], whole=True), start(empty=True).ask("Why?", file=TEXT))


def test_two_processes_read_ask_and_prune_at_once_with_few_descriptors(rig):
    children = [spawn("busy", rig.home, rig.model, number) for number in range(2)]
    answers = [texts for child in children for texts in output(child)]
    rig.store.prune(0, one_offs=True)
    assert rig.files() == []
    expected = [rig.ask("Why?", packs=["pack"], whole=True).answer.text, rig.ask(topic(7), packs=["large"]).answer.text]
    assert answers == [expected] * 16
