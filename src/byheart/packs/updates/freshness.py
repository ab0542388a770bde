"""Whether the files on disk are still those that a pack was read from."""

import os
import time
import weakref
from collections.abc import Iterable
from pathlib import Path

from byheart.errors import InputError, StoreError
from byheart.packs.documents import UnreadableError
from byheart.packs.manifest import FileState, Manifest, checksum, stamp
from byheart.packs.packfile import PackFile
from byheart.packs.parsing.folders import content, list_files

_SLOW_SECONDS = 0.05  # a check that takes longer is not made for every question
_PAUSE = 20  # times its own duration

_slow_checks: weakref.WeakKeyDictionary[PackFile, tuple[float, bool]] = weakref.WeakKeyDictionary()


def outdated_notes(packs: Iterable[PackFile]) -> list[str]:
    """A line for each pack whose files have changed. It has no path, since a server's caller may read it."""
    return [
        f"The files of the pack {pack.name!r} have changed on disk. Refresh it with `byheart read {pack.name!r}`."
        for pack in packs
        if pack.name and is_outdated(pack)
    ]


def is_outdated(pack: PackFile) -> bool:
    """Whether a file of the pack has changed or gone, or one of its folders has a new file."""
    started = time.monotonic()
    valid_until, outdated = _slow_checks.get(pack, (started, False))
    if started < valid_until:
        return outdated
    try:
        manifest = pack.manifest
    except StoreError:  # the text may still serve, and the refresh that this calls for names the damage
        return True
    outdated = any(_has_changed(*item) for item in manifest.files.items()) or _has_new_files(manifest)
    if (seconds := time.monotonic() - started) > _SLOW_SECONDS:
        _slow_checks[pack] = (started + _PAUSE * seconds, outdated)
    return outdated


def disk_state(manifest: Manifest) -> dict[str, str]:
    """The stamp of each file that a refresh would read. That of a file which was written just now is empty."""
    return {path: stamp(path) for path in _wanted(manifest) if os.path.exists(path)}


def _has_changed(path: str, state: FileState) -> bool:
    if state.stamp and state.stamp == stamp(path):
        return False
    try:
        if not state.file:  # a skipped file, such as a database, may change all day. An empty one was being written.
            return state.size == 0 and os.path.isfile(path) and os.path.getsize(path) > 0
        return os.path.getsize(path) != state.size or checksum(content(Path(path))) != state.checksum
    except (OSError, UnreadableError):
        return True


def _has_new_files(manifest: Manifest) -> bool:
    if all(known and known == stamp(folder) for folder, known in manifest.folders.items()):
        return False
    try:
        new = [path for path in _wanted(manifest) if path not in manifest.files]
    except InputError:  # there are now too many for one pack
        return True
    # A link may be another way to a file that the pack has.
    return bool(new) and bool(set(map(os.path.realpath, new)) - set(map(os.path.realpath, manifest.files)))


def _wanted(manifest: Manifest) -> list[str]:
    paths = list(list_files(manifest.roots).depths)
    out = manifest.keeps_out(paths)
    return [path for path in paths if path not in out]
