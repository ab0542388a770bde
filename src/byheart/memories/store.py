"""The memories of one home. Each is a folder:

    memory.json     names the present revision and its checksums
    r3-…/           that revision's files, which never change
    r2-…/           the one before, for requests that began with it
    work-…/         the checkpoints of a `learn` that has not ended

Replacing memory.json is the only step that changes a memory, so readers need no lock, and a crash leaves one
revision or the other. Writers take turns, by a lock that the system frees when its holder dies.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from byheart.errors import NotFoundError, StoreError
from byheart.files import TEMPORARY_SUFFIX, file_stem, private_folder, replacing
from byheart.memories.memory import DamagedMemoryError, Memory, checksum, decode, encode
from byheart.models.digests import settled_stamp, stamp

MANIFEST = "memory.json"
_NAMES_SHOWN = 20


class MemoryStore:
    """Lists, opens and changes memories. It is safe for threads and processes."""

    def __init__(self, home: Path) -> None:
        self._root = home / "memories"
        self._verified: dict[str, tuple[str, str]] = {}  # each name's digest, and the stamp of its files then

    def names(self) -> list[str]:
        names = []
        for path in self._root.glob(f"*/{MANIFEST}"):
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
                if self._folder_of(name := json.loads(path.read_bytes())["name"]) == path.parent:
                    names.append(name)
        return sorted(names)

    def all(self) -> tuple[list[Memory], list[StoreError]]:
        """Return the memories, unverified, and an error for each manifest that cannot be read."""
        memories, errors = [], []
        names = {self._folder_of(name): name for name in self.names()}
        for path in self._root.glob(f"*/{MANIFEST}"):
            try:
                memories.append(decode(path.read_bytes(), names.get(path.parent, str(path.parent))))
            except StoreError as error:
                errors.append(error)
            except FileNotFoundError:  # it was removed just now
                continue
        return sorted(memories, key=lambda memory: memory.name), errors

    def find(self, name: str) -> Memory | None:
        """Return a memory's present revision without verifying its files, or None if there is no such memory."""
        try:
            return decode((self._folder_of(name) / MANIFEST).read_bytes(), name)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read the memory {name!r}: {error.strerror}. Check {self._root}.") from error

    def open(self, name: str) -> Memory:
        """Return a memory's present revision with its files verified. They are hashed again only after a change."""
        while memory := self.find(name):
            try:
                self._verify(memory)
                return memory
            except DamagedMemoryError:
                if self.find(name) == memory:  # otherwise a writer got ahead of us
                    raise
        raise self.unknown(name)

    def folder(self, memory: Memory) -> Path:
        return self._folder_of(memory.name) / memory.folder

    def unknown(self, name: str) -> NotFoundError:
        names = self.names()
        listed = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
        remedy = f"The memories are: {listed}." if names else "Make one with `byheart learn NAME PATH`."
        return NotFoundError(f"There is no memory named {name!r}. {remedy}")

    @contextmanager
    def changing(self, name: str, waiting: Callable[[str], None] | None = None) -> Iterator["Change"]:
        """Lock a memory for a change. `waiting` is called with a message if another writer holds the lock."""
        from filelock import FileLock, Timeout

        place = self._folder_of(name)
        try:
            lock = FileLock(private_folder(self._root) / f"{place.name}.lock", mode=0o600)
            with ExitStack() as held:
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    if waiting:
                        waiting(f"Waiting for another change of the memory {name!r} to end.")
                    held.enter_context(lock)
                change = Change(self, name, place)
                held.callback(change.abandon)
                yield change
        except OSError as error:
            raise StoreError(
                f"Cannot change the memory {name!r}: {error}. Free some space or check the permissions."
            ) from error

    def sweep(self) -> None:
        """Delete what killed removals and resets left. A memory that is being changed is passed over."""
        from filelock import FileLock, Timeout

        for place in self._root.glob("*/"):
            with suppress(Timeout, StoreError), FileLock(f"{place}.lock", mode=0o600, timeout=0):
                memory = decode((place / MANIFEST).read_bytes(), place.name) if (place / MANIFEST).exists() else None
                # One that has learned something keeps its former revision on purpose.
                revisions = [] if memory and memory.checksums else list(place.glob("r*-*"))
                for path in [*revisions, place / "draft", *place.glob(f"*{TEMPORARY_SUFFIX}")]:
                    if not memory or path.name != memory.folder:
                        _delete(path)

    def _folder_of(self, name: str) -> Path:
        return self._root / file_stem(name)

    def _verify(self, memory: Memory) -> None:
        files = [self.folder(memory) / file for file in memory.checksums]
        try:
            if self._verified.get(memory.name) == (memory.digest, stamp(files)):
                return
            before = settled_stamp(files)
            for file in files:
                if checksum(file) != memory.checksums[file.name]:
                    raise DamagedMemoryError(memory.name, f"{file.name} does not match its checksum")
        except OSError as error:
            cause = f"{Path(error.filename or 'a file').name} cannot be read ({error.strerror})"
            raise DamagedMemoryError(memory.name, cause) from error
        self._verified[memory.name] = memory.digest, before


class Change:
    """A transaction on a locked memory. Readers see none of it until `commit`."""

    def __init__(self, memories: MemoryStore, name: str, place: Path) -> None:
        self._memories, self._name, self._folder = memories, name, place
        self._draft = place / "draft"

    def work(self, key: str) -> Path:
        """Return the folder for the checkpoints of the job `key`, and delete those of any other job."""
        folder = private_folder(self._folder / f"work-{key}")
        for other in set(self._folder.glob("work-*")) - {folder}:
            _delete(other)
        return folder

    def draft(self) -> Path:
        """Make an empty folder, whose files `commit` turns into the next revision."""
        _delete(self._draft)
        return private_folder(self._draft)

    def commit(self, memory: Memory, *, keep_former: bool = False) -> Memory:
        former = None
        with suppress(DamagedMemoryError):
            former = self._memories.find(self._name)
        revision = former.revision + 1 if former else 1
        folder = self._folder / f"r{revision}-{os.urandom(8).hex()}"
        for file in sorted(self._draft.iterdir()):
            file.chmod(0o600)
            with replacing(folder / file.name) as temporary:  # which syncs it
                file.replace(temporary)
        files = sorted(folder.glob("*"))
        memory = replace(
            memory,
            name=self._name,
            revision=revision,
            updated=datetime.now(UTC).isoformat(timespec="seconds"),
            bytes=sum(file.stat().st_size for file in files),
            folder=folder.name,
            checksums={file.name: checksum(file) for file in files},
        )
        with replacing(self._folder / MANIFEST) as temporary:
            temporary.write_text(encode(memory))
        kept = {MANIFEST, memory.folder, former.folder if former and keep_former else ""}
        for path in self._folder.iterdir():
            if path.name not in kept:
                _delete(path)
        return memory

    def remove(self) -> None:
        """Delete the memory, or the checkpoints of a first `learn` that was interrupted."""
        if not self._folder.exists():
            raise self._memories.unknown(self._name)
        for work in self._folder.glob("work-*"):  # without a manifest, these would pass for a first `learn`'s
            shutil.rmtree(work)
        (self._folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(self._folder)

    def abandon(self) -> None:
        _delete(self._draft)
        with suppress(OSError):
            self._folder.rmdir()  # if nothing was ever kept in it


def _delete(path: Path) -> None:
    """Delete a file or folder if possible. Windows refuses while it is mapped, and the next commit tries again."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
