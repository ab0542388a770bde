"""The traces of the last requests: one small JSON file each, in a folder for each namespace."""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from byheart.files import file_stem, locked, remove_temporaries, replacing

# The version is in the name, so that releases keep their traces side by side.
_SUFFIX = ".v1.json"


class Traces:
    def __init__(self, home: Path) -> None:
        self._root = home / "traces"

    def record(self, namespace: str, trace: Mapping[str, Any], keep: int, owners: Collection[str] = ()) -> None:
        """Add a trace and drop all but the last `keep`. It is removed with any of `owners`, which are tags."""
        folder, name = self._folder(namespace), f"{time.time_ns():016x}{os.urandom(2).hex()}"
        stamped = {"id": name, "time": datetime.now(UTC).isoformat(timespec="milliseconds"), **trace}
        with replacing(folder / (name + _SUFFIX), durable=False) as file:
            file.write_text(json.dumps({"owners": sorted(owners), "trace": stamped}, default=str))
        for old in _newest_first(folder)[keep:]:
            (folder / old).unlink(missing_ok=True)

    def recent(self, namespace: str = "", limit: int = 20) -> list[dict[str, Any]]:
        """Return the last traces, the newest first."""
        return [trace for _, trace, _ in islice(_read(self._folder(namespace)), max(limit, 0))]

    def locked(self) -> AbstractContextManager[None]:
        """Lock out `forget`, so that a trace's owners can be checked and the trace recorded in one step."""
        return locked(self._root)

    def owners(self) -> set[str]:
        return {owner for folder in self._root.glob("*/") for _, _, owners in _read(folder) for owner in owners}

    def forget(self, *gone: str) -> None:
        """Remove the traces that may quote these packs or chats, and any half-written one, in every namespace."""
        if not self._root.exists():
            return
        with self.locked():
            for folder in self._root.glob("*/"):
                remove_temporaries(folder)
                for path, _, owners in _read(folder):
                    if any(owner in owners for owner in gone):
                        path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove the operator's own traces."""
        for path in self._folder("").glob("*"):
            path.unlink(missing_ok=True)

    def _folder(self, namespace: str) -> Path:
        return self._root / (file_stem("namespace", namespace) if namespace else "default")


def _newest_first(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted((name for name in os.listdir(folder) if name.endswith(_SUFFIX)), reverse=True)
    return []


def _read(folder: Path) -> Iterator[tuple[Path, dict[str, Any], list[str]]]:
    """Yield each trace's file, fields and owners. One that is damaged, or has just been dropped, is skipped."""
    for name in _newest_first(folder):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            fields = json.loads((folder / name).read_bytes())
            yield folder / name, fields["trace"], fields["owners"]
