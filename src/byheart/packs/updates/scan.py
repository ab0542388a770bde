"""Comparing the files under a pack's paths with its manifest, and parsing only those that differ."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from byheart.packs.documents import Document, UnreadableError, check_pack_size
from byheart.packs.manifest import FileState, Manifest, checksum, enclosing, stamp
from byheart.packs.parsing.folders import content, list_files
from byheart.packs.parsing.readers import READERS_VERSION, read_bytes

_MISSING = "it is missing. Bring it back, or remove it with `byheart packs forget`."
_EMPTY = "the folder has no files. Mount it, or remove it with `byheart packs forget`."


@dataclass
class Scan:
    """What was found, by absolute path. A known file that is in none of these lies outside the paths."""

    depths: dict[str, int] = field(default_factory=dict)  # of each listed file below its root
    folders: dict[str, str] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)  # those of the folders that another disk is mounted on
    states: dict[str, FileState] = field(default_factory=dict)  # of listed files; those of new ones lack a name
    parsed: dict[str, Document] = field(default_factory=dict)  # the new and the changed
    errors: dict[str, str] = field(default_factory=dict)  # why a file or folder cannot be read
    stale: list[str] = field(default_factory=list)  # known files that cannot be read now
    deleted: list[str] = field(default_factory=list)


class Scanner:
    """Scans paths. It remembers what it has parsed, since a scan is made again when another writer gets ahead."""

    def __init__(
        self, progress: Callable[[int, int], None] | None = None, check: Callable[[], None] | None = None
    ) -> None:
        """Make a scanner. `progress` is told the files done and their total. It and `check` stop a scan by raising."""
        self._progress, self._check = progress, check
        self._parsed: dict[tuple[str, str], Document] = {}

    def scan(self, given: Sequence[str], manifest: Manifest, *, reparse: bool = False) -> Scan:
        """Scan `given`, which are among the manifest's roots, and its other roots inside of those."""
        wanted, known = set(given), manifest.files
        scanned = list(dict.fromkeys([*given, *(root for root in manifest.roots if enclosing(root, wanted))]))
        listing = list_files(scanned)
        mounts = [folder for folder in listing.folders if os.path.ismount(os.path.realpath(folder))]
        out = manifest.keeps_out(mounts)
        scan = Scan(_by_known_paths(listing.depths, manifest), listing.folders, [m for m in mounts if m not in out])
        characters = 0
        for done, path in enumerate(scan.depths):
            if self._progress:
                self._progress(done, len(scan.depths))
            self._open(path, known.get(path), scan, reparse)
            characters += len(scan.parsed[path].text) if path in scan.parsed else 0
            check_pack_size(len(scan.parsed), characters)
        if self._progress and scan.depths:
            self._progress(len(scan.depths), len(scan.depths))

        roots, unreadable, available = set(manifest.roots), set(scan.errors), set(scanned) - listing.empty
        for path in (path for path in known if path not in scan.depths and enclosing(path, wanted)):
            root = enclosing(path, roots)
            assert root
            # A file that was given by name may also lie in a folder that was, from which it has been deleted.
            around = enclosing(os.path.dirname(path), roots) if path == root else root
            if not known[path].file or (around in available and not enclosing(path, unreadable)):
                scan.deleted.append(path)
                continue
            scan.stale.append(path)
            if root in listing.empty:
                scan.errors[root] = _EMPTY if os.path.isdir(root) else _MISSING
        return scan

    def _open(self, path: str, known: FileState | None, scan: Scan, reparse: bool) -> None:
        state = FileState(known.file if known else "", -1, stamp(path), "", readers=READERS_VERSION)
        reparse = reparse or bool(known and known.readers != READERS_VERSION)
        try:
            if known and not reparse and state.stamp and state.stamp == known.stamp:
                state = known
            else:
                data = content(Path(path))
                state = state._replace(size=len(data), checksum=checksum(data))
                if known and not reparse and state.checksum == known.checksum:
                    state = state._replace(reason=known.reason)
                else:
                    scan.parsed[path] = self._parse(path, data, state.checksum)
        except UnreadableError as error:
            # With no stamp or checksum it is tried again, whether it has changed or not.
            lasting = state.checksum and not error.transient
            state = state._replace(reason=error.reason) if lasting else FileState("", -1, "", "", error.reason)
        scan.states[path] = state
        if state.reason:
            scan.errors[path] = state.reason
            if known and known.file:
                scan.states[path] = known
                scan.stale.append(path)

    def _parse(self, path: str, data: bytes, digest: str) -> Document:
        if (path, digest) not in self._parsed:
            self._parsed[path, digest] = read_bytes(os.path.basename(path), data, self._check)
        return self._parsed[path, digest]


def _by_known_paths(depths: dict[str, int], manifest: Manifest) -> dict[str, int]:
    """The listed files that were not forgotten. One that was found through a link keeps the path that it has."""
    out, known = manifest.keeps_out(list(depths)), manifest.files
    new = {path for path in depths if path not in known and path not in out}
    others = {os.path.realpath(path): path for path in known if path not in depths} if new else {}
    renamed = {path: others.get(os.path.realpath(path), path) for path in new} if others else {}
    return {renamed.get(path, path): depth for path, depth in depths.items() if path not in out}
