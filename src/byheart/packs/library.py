"""The packs of one namespace, each a file in byheart's home."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import numpy as np

from byheart.errors import ModelError, NotFoundError, StoreError
from byheart.files import TEMPORARY_SUFFIX, file_stem, replacing
from byheart.packs import packfile
from byheart.packs.cutting import Passage
from byheart.packs.documents import Document
from byheart.packs.embedding import embed
from byheart.packs.packfile import Codes, NewerPackError, PackFile
from byheart.packs.tokens import forget_tokens

_SUFFIX = ".pack"
_ABANDONED_SECONDS = 3600
_NAMES_SHOWN = 20
_PASSAGES_AT_ONCE = 64


class Library:
    def __init__(self, home: Path, namespace: str = "") -> None:
        self.namespace = namespace
        self._folder = home / "packs" / (file_stem("namespace", namespace) if namespace else "default")
        self._opened: dict[str, tuple[tuple[int, ...], PackFile]] = {}

    def save(
        self,
        name: str,
        documents: Sequence[Document],
        *,
        description: str = "",
        progress: Callable[[int, int], None] | None = None,
    ) -> PackFile:
        """Create or replace a pack. `progress` is told the new passages indexed so far and their total."""
        path = self._path(name)
        about = packfile.describe(documents, name, self.namespace, description)
        known = self._known_vectors(name)
        passages = packfile.cut_all(documents)
        codes = _vectors(passages, known, progress)
        self._sweep()
        with replacing(path) as temporary:
            try:
                with closing(sqlite3.connect(temporary)) as database:
                    packfile.write(database, about, documents, passages, codes)
            except sqlite3.Error as error:
                raise StoreError(f"Cannot save the pack {name!r}: {error}. Free some space.") from error
        forget_tokens(path)
        return self.open(name)

    def open(self, name: str) -> PackFile:
        path = self._path(name)
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            opened = self._opened.get(name)
            if opened is None or opened[0] != stamp:
                opened = self._opened[name] = (stamp, PackFile.load(path, name))
        except OSError as error:
            raise self._failure(name, error) from None
        return opened[1]

    def names(self) -> list[str]:
        return sorted(filter(None, map(packfile.stored_name, self._folder.glob(f"*{_SUFFIX}"))))

    def remove(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except OSError as error:
            raise self._failure(name, error) from None
        forget_tokens(self._path(name))
        self._opened.pop(name, None)
        self._sweep()

    def _path(self, name: str) -> Path:
        return self._folder / (file_stem(name, self.namespace) + _SUFFIX)

    def _failure(self, name: str, error: OSError) -> Exception:
        self._opened.pop(name, None)
        if not isinstance(error, FileNotFoundError):
            return StoreError(f"Cannot reach the pack {name!r}: {error.strerror}. Check {self._folder}.")
        names = self.names()
        listed = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
        remedy = f"The packs are: {listed}." if names else "Make one with `byheart read NAME PATH`."
        return NotFoundError(f"There is no pack named {name!r}. {remedy}")

    def _known_vectors(self, name: str) -> dict[str, Codes]:
        """The vectors of the pack's present version, by passage digest. A damaged pack has none to give."""
        try:
            old = self.open(name)
            vectors = chain.from_iterable(old.vector_blocks())
            return {passage.digest: vector for vector, passage in zip(vectors, old.passages(), strict=False)}
        except NewerPackError:
            raise
        except (NotFoundError, StoreError):
            return {}

    def _sweep(self) -> None:
        """A save that was killed leaves a temporary file, whose text must not outlive the pack's."""
        for path in self._folder.glob(f"*{TEMPORARY_SUFFIX}"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def _vectors(
    passages: Sequence[Passage], known: dict[str, Codes], progress: Callable[[int, int], None] | None
) -> Codes | None:
    """A vector for each passage, or None when the embedding model cannot be had."""
    digests = [passage.digest for passage in passages]
    new = list({d: passage for d, passage in zip(digests, passages, strict=True) if d not in known}.values())
    for start in range(0, len(new), _PASSAGES_AT_ONCE):
        group = new[start : start + _PASSAGES_AT_ONCE]
        try:
            vectors = embed([passage.prompt for passage in group])
        except ModelError:
            return None
        known.update(zip((passage.digest for passage in group), packfile.encode(vectors), strict=True))
        if progress:
            progress(start + len(group), len(new))
    return np.array([known[digest] for digest in digests])
