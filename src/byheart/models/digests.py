"""Identifies weights by their content, without hashing them on every run."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from byheart.errors import ModelError, StoreError
from byheart.files import replacing
from byheart.models.header import is_model, shards

_CLOCK_TICK = 0.02  # seconds; file times advance in steps of up to 16 ms
# The files of a model's or an adapter's folder that determine what it computes.
_HASHED = ("config.json", "adapter_config.json", "*.safetensors", "configuration*.py", "modeling*.py")


def digest(path: Path, home: Path) -> str:
    """The SHA-256 of a file's content, of all its shards in order, or of a folder's weights and settings."""
    if known := cached_digest(path, home):
        return str(known["sha256"])
    files = _contents(shards(path))
    sha256 = hashlib.sha256()
    try:
        before = settled_stamp(files)
        for shard in files:
            with shard.open("rb") as file:
                hashlib.file_digest(file, lambda: sha256)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}. Check the model's files.") from error
    note = {"stamp": before, "sha256": sha256.hexdigest(), "model": not path.is_dir() and is_model(path)}
    with suppress(StoreError), replacing(_note_path(path, home), durable=False) as temporary:
        temporary.write_text(json.dumps(note))
    return sha256.hexdigest()


def cached_digest(path: Path, home: Path) -> dict[str, Any]:
    """Return the record that `digest` cached for this file, or {} if the file has changed since."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        note: dict[str, Any] = json.loads(_note_path(path, home).read_bytes())
        if note["stamp"] == stamp(shards(path)):
            return note
    return {}


def stamp(files: Iterable[Path]) -> str:
    """Hash the files' metadata, to detect changes. A copy can keep size and mtime, but not ctime and inode."""
    marks = []
    for file in _contents(files):
        status = file.stat()
        marks.append((os.path.realpath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
    return short_hash(json.dumps(marks))


def settled_stamp(files: list[Path]) -> str:
    """Take a `stamp` before reading files, first waiting out the clock tick in which a write would not show."""
    if any(abs(time.time() - file.stat().st_ctime) < _CLOCK_TICK for file in _contents(files)):
        time.sleep(_CLOCK_TICK)
    return stamp(files)


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _contents(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder among `paths` by those of its files that are hashed."""
    return [file for path in paths for file in (_hashed_files(path) if path.is_dir() else [path])]


def _hashed_files(folder: Path) -> list[Path]:
    return [file for pattern in _HASHED for file in sorted(folder.glob(pattern))]


def _note_path(path: Path, home: Path) -> Path:
    # The version is in the name, so that releases keep their notes side by side.
    return home / "digests" / f"{short_hash(os.path.realpath(path))}.v1.json"
