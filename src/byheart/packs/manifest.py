"""What a pack remembers of the disk: the paths that it was given, and each file as it was when it was read."""

import json
import os
import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

_TICK_NS = 20_000_000  # file times advance in steps of up to 16 ms
_COARSE_TICK_NS = 2_000_000_000  # and on FAT, of two seconds


class FileState(NamedTuple):
    """A file on disk as it was when it was last read."""

    file: str  # its name in the pack, or empty if it was skipped
    size: int
    stamp: str
    checksum: str  # of its bytes
    reason: str = ""  # why it was skipped
    readers: int = 0  # the version of the readers that parsed it


@dataclass(frozen=True)
class Manifest:
    """A pack's sources, by absolute path. A document that is not here came from an upload, a string or an archive."""

    roots: list[str] = field(default_factory=list)  # the files and folders that were given
    forgotten: list[str] = field(default_factory=list)  # the files and folders that stay out
    files: dict[str, FileState] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)  # the stamp of each folder that was listed

    def encode(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def decode(cls, text: str) -> "Manifest":
        fields = json.loads(text)
        files = {path: FileState(*state) for path, state in fields["files"].items()}
        return cls(list(fields["roots"]), list(fields["forgotten"]), files, dict(fields["folders"]))

    def keeps_out(self, paths: list[str]) -> set[str]:
        """Pick the `paths` that were forgotten, alone or with a folder, and not given again since."""
        forgotten = set(self.forgotten)
        marks = forgotten.union(self.roots)
        return {path for path in paths if enclosing(path, marks) in forgotten} if forgotten else set()


def enclosing(path: str, among: Container[str]) -> str | None:
    """Find the closest of `among` that is `path` itself or a folder above it."""
    while path not in among:
        path, below = os.path.dirname(path), path
        if path == below:
            return None
    return path


def stamp(path: str | os.PathLike[str]) -> str:
    """A string that changes whenever the file or folder does. Where that is unsure it is "", which matches nothing."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    tick = _TICK_NS if status.st_mtime_ns % 10**9 else _COARSE_TICK_NS
    if abs(time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)) < tick:  # another write might not show
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)
