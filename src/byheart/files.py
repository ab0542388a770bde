"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from byheart.errors import InputError, StoreError

TEMPORARY_SUFFIX = ".tmp"
LOCK_NAME = "folder.lock"
MAX_NAME_LENGTH = 200


def private_folder(folder: Path) -> Path:
    """Create `folder` and its missing parents, each open to its owner alone."""
    if not folder.is_dir():
        if folder.parent != folder:
            private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"There is a file {target} already. Give another name, or --force to overwrite it.")


@contextmanager
def replacing(target: Path, *, durable: bool = True, overwrite: bool = True) -> Iterator[Path]:
    """Yield an empty temporary file that takes `target`'s place if the block succeeds.

    `durable` syncs it to the disk first. The user's data needs that; a checksummed cache does not. Without
    `overwrite`, a `target` that exists before or after the block is refused.
    """
    if not overwrite:
        refuse_existing(target)
    try:
        handle, name = tempfile.mkstemp(TEMPORARY_SUFFIX, dir=private_folder(target.parent))
        os.close(handle)
        temporary = Path(name)
        try:
            yield temporary
            if durable:
                _sync(temporary, os.O_RDWR)
            if not overwrite:
                refuse_existing(target)
                target.touch(exist_ok=False)  # of two writers that get this far, one fails here
            temporary.replace(target)
            if durable and os.name == "posix":
                _sync(target.parent, os.O_RDONLY)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot write {target}: {error.strerror or error}. Free some space or check the permissions."
        ) from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock `folder` against other threads and processes. The system frees the lock if its holder dies."""
    from filelock import FileLock

    try:
        with FileLock(private_folder(folder) / LOCK_NAME, mode=0o600):
            yield
    except OSError as error:
        raise StoreError(
            f"Cannot change {folder}: {error.strerror or error}. Free some space or check the permissions."
        ) from error


def remove_temporaries(folder: Path) -> None:
    """Delete the temporary files that killed writers left in `folder`. Hold its lock, unless it is only a cache."""
    for path in folder.glob(f"*{TEMPORARY_SUFFIX}*"):  # SQLite puts a journal beside the file that it fills
        path.unlink(missing_ok=True)


def file_stem(name: str, namespace: str = "") -> str:
    """Hash a user's `name` into a file name, so that no name can become a path."""
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"{name[:40]!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable characters.")
    return hashlib.sha256(f"{namespace}\0{name}".encode()).hexdigest()[:32]


def _sync(path: Path, flags: int) -> None:
    handle = os.open(path, flags)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
