import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from byheart.errors import InputError, NotFoundError, StoreError
from byheart.memories import Memory, MemoryStore
from tests.memories.samples import flip, stored

# Adds one token in each revision, whose two files both hold the count. It dies at its nth rename, if n is given.
WRITER = """
import os, sys
from pathlib import Path
from byheart.memories import MemoryStore, Memory

memories, rename, left = MemoryStore(Path(sys.argv[1])), os.replace, int(sys.argv[3])
def dying(*paths):
    global left
    if not (left := left - 1):
        os._exit(9)
    rename(*paths)
os.replace = dying
for _ in range(int(sys.argv[2])):
    with memories.changing("m") as change:
        tokens, draft = memories.open("m").tokens + 1, change.draft()
        for name in "ab":
            (draft / name).write_text(str(tokens))
        change.commit(Memory("m", "ttt", "model", ["weights"], tokens), keep_former=True)
"""


@pytest.fixture
def memories(home):
    return MemoryStore(home)


def put(memories, name, tokens=0, **options):
    with memories.changing(name) as change:
        draft = change.draft()
        for file in "ab":
            (draft / file).write_text(str(tokens))
        return change.commit(Memory(name, "ttt", "model", ["weights"], tokens), **options)


def writer(home, rounds, death=0):
    return subprocess.Popen([sys.executable, "-c", WRITER, home, str(rounds), str(death)])


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_changes_leaves_what_a_dict_would_have(memories, home, seed):
    rng, expected, digests = random.Random(seed), {}, []
    for _ in range(25):
        name = rng.choice(["ferry", "Ferry", "../up", "a/b", "渡し船 ", "CON"])
        if name in expected and rng.random() < 0.3:
            with memories.changing(name) as change:
                change.remove()
            del expected[name]
        else:
            tokens = rng.randrange(3)
            digests.append(put(memories, name, tokens, keep_former=rng.random() < 0.5).digest)
            expected[name] = expected.get(name, (0,))[0] + 1, tokens
        opened = [MemoryStore(home).open(name) for name in memories.names()]
        assert {memory.name: (memory.revision, memory.tokens) for memory in opened} == expected
        assert memories.all() == (opened, [])
    assert len(set(digests)) == len(digests)
    assert len(stored(home)) <= 5 * len(expected)  # a manifest, and two revisions at most
    assert {path.name for path in home.iterdir()} == {"models", "memories"}


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_it_is_private(memories, home):
    put(memories, "m")
    assert {path.stat().st_mode & 0o077 for path in (home / "memories").rglob("*")} == {0}


def test_every_changed_byte_is_noticed_or_harmless(memories, home):
    memory = put(memories, "ferry", 7)
    for path, data in stored(home).items():
        for at in random.Random(0).sample(range(len(data)), min(len(data), 150)):
            flip(path, at)
            try:
                assert memories.open("ferry") == memory and path.name == "memory.json"
            except StoreError as error:
                assert "'ferry' is damaged" in str(error)
            path.write_bytes(data)
    (memories.folder(memory) / "a").unlink()
    with pytest.raises(StoreError, match="'ferry' is damaged: a cannot be read"):
        memories.open("ferry")


def test_a_damaged_manifest_is_listed_as_a_fault_and_can_be_replaced(memories):
    good, bad = put(memories, "good"), put(memories, "bad")
    (memories.folder(bad).parent / "memory.json").write_text("{")
    listed, (fault,) = memories.all()
    assert listed == [good] and "is damaged" in str(fault)
    assert put(memories, "bad", 5) == memories.open("bad")


def test_a_newer_format_is_left_alone(memories, home):
    manifest = memories.folder(put(memories, "m")).parent / "memory.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    before = stored(home)
    for attempt in (memories.open, lambda name: put(memories, name)):
        with pytest.raises(StoreError, match="newer byheart"):
            attempt("m")
    assert stored(home) == before


def test_names(memories):
    put(memories, "ferry")
    with pytest.raises(NotFoundError, match=r"no memory named 'fery'\. The memories are: ferry"):
        memories.open("fery")
    with pytest.raises(InputError, match="cannot be a name"):
        put(memories, " ")


def test_writers_lose_nothing_and_readers_see_only_whole_revisions(memories, home):
    put(memories, "m")
    writers, seen = [writer(home, 8) for _ in range(2)], []
    while any(each.poll() is None for each in writers):
        seen.append(memories.open("m"))
    assert [each.returncode for each in writers] == [0, 0]
    assert all(memory.revision == memory.tokens + 1 for memory in seen)
    assert memories.open("m").tokens == 16


def test_threads_take_turns(memories):
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: put(memories, "m").revision, range(8))) == list(range(1, 9))


@pytest.mark.parametrize("death", [1, 3, 5])
def test_a_crash_leaves_the_former_revision(memories, home, death):
    former = put(memories, "m")
    assert writer(home, 1, death).wait() == 9
    assert memories.open("m") == former
    put(memories, "m")
    assert len(stored(home)) == 3


def test_checkpoints_last_until_another_job_or_a_commit(memories, home):
    with memories.changing("m") as change:
        (change.work("one") / "step").write_text("1")
    with memories.changing("m") as change:
        assert (change.work("one") / "step").exists()
        (change.work("two") / "step").write_text("2")
        assert list(stored(home).values()) == [b"2"]
        change.draft()
        empty = change.commit(Memory("m", "ttt", "model", ["weights"]))
    assert [path.name for path in stored(home)] == ["memory.json"]
    assert memories.open("m") == replace(empty, checksums={})
