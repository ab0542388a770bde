"""A pack as one portable ZIP file: its documents as JSON, and any opaque blobs that travel with it.

An archive is untrusted. Only plain data is taken from it, no name in it becomes a path, and every size is
checked before anything is expanded. The importer saves the documents, which builds the index afresh.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from byheart.errors import ByheartError, InputError
from byheart.files import file_stem, replacing
from byheart.packs.documents import MAX_PACK_FILES, Document, InvalidDocumentError, check_pack_size, clean, shown_name
from byheart.packs.packfile import PackFile

if TYPE_CHECKING:
    from zipfile import ZipFile

FORMAT = "byheart-pack"
VERSION = 1
MAX_MANIFEST_BYTES = 64_000_000
MAX_DOCUMENT_BYTES = 256_000_000
MAX_DOCUMENTS_BYTES = 1_000_000_000
_MANIFEST = "manifest.json"
_CHUNK_BYTES = 1 << 20


def export_archive(
    pack: PackFile, target: str | Path, extra: Iterable[tuple[str, Path]] = (), *, force: bool = False
) -> None:
    """Write `pack` to `target`, with each file of `extra` as a blob under the name beside it."""
    from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

    with (
        replacing(Path(target), overwrite=force) as temporary,
        ZipFile(temporary, "w", ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        for number, document in enumerate(pack.documents()):
            archive.writestr(f"documents/{number}.json", json.dumps(vars(document), ensure_ascii=False))
        blobs: list[str] = []
        for name, path in extra:
            archive.write(path, f"blobs/{len(blobs)}", ZIP_STORED)
            blobs.append(name)
        about = {"name": pack.name, "description": pack.description, "documents": len(pack.files)}
        archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, "version": VERSION, **about, "blobs": blobs}))


@contextmanager
def open_archive(source: str | Path) -> Iterator["Archive"]:
    """Check the archive in `source` and read its documents. Raises InputError."""
    from zipfile import ZipFile

    if not os.path.isfile(source):
        raise InputError(f"There is no file {shown_name(str(source))}. Check the path.")
    with _import_errors(source):
        file = ZipFile(source)
    with file:
        with _import_errors(source):
            archive = Archive(file, source)
        yield archive


class Archive:
    """An open archive. `blobs` gives each blob's size by its name, which is the sender's text: not a path."""

    def __init__(self, file: "ZipFile", source: str | Path) -> None:
        self._file, self._source = file, source
        manifest = self._json(_MANIFEST, MAX_MANIFEST_BYTES)
        _require(manifest["format"] == FORMAT, "it is of another format")
        if manifest["version"] > VERSION:
            raise InputError(f"{shown_name(str(source))} was exported by a newer byheart. Upgrade byheart.")
        self.name = _text(manifest["name"])
        file_stem(self.name or "nameless")
        self.description = clean(_text(manifest["description"]))
        self._entries = {_text(name): file.getinfo(f"blobs/{number}") for number, name in enumerate(manifest["blobs"])}
        self.blobs = {name: entry.file_size for name, entry in self._entries.items()}
        # Blobs are stored plain, so together they can never fill more disk than the archive does.
        plain = not any(entry.compress_type for entry in self._entries.values())
        _require(plain and sum(self.blobs.values()) <= os.path.getsize(source), "its blobs expand")
        self.documents = self._documents(manifest["documents"])

    def blob(self, name: str) -> Iterator[bytes]:
        """The blob's bytes, in chunks. Damage raises InputError, at the latest with the last chunk."""
        with _import_errors(self._source), self._file.open(self._entries[name]) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    def _documents(self, count: int) -> list[Document]:
        _require(0 < count <= MAX_PACK_FILES, "it has no documents, or too many")
        names = [f"documents/{number}.json" for number in range(count)]
        size = sum(self._file.getinfo(name).file_size for name in names)
        _require(size <= MAX_DOCUMENTS_BYTES, f"its documents expand to over {MAX_DOCUMENTS_BYTES:,} bytes")
        documents, characters = [], 0
        for name in names:
            fields = self._json(name, MAX_DOCUMENT_BYTES)
            try:
                documents.append(Document.from_json(fields))
            except InvalidDocumentError as error:
                raise _InvalidArchiveError(str(error)) from None
            characters += len(documents[-1].text)
            check_pack_size(count, characters)
        return documents

    def _json(self, name: str, limit: int) -> Any:
        from zipfile import ZIP_DEFLATED, ZIP_STORED

        entry = self._file.getinfo(name)
        _require(entry.file_size <= limit, f"{name} expands to over {limit:,} bytes")
        # zipfile bounds what a read expands only for these two methods, and only when given a size.
        _require(entry.compress_type in (ZIP_STORED, ZIP_DEFLATED), "it uses an unknown compression")
        with self._file.open(entry) as stream:
            return json.loads(stream.read(entry.file_size + 1))


class _InvalidArchiveError(Exception):
    """A cause that is safe to show, as it quotes nothing from the archive."""


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise _InvalidArchiveError(cause)


def _text(value: object) -> str:
    _require(isinstance(value, str), "a name or text is no string")
    return str(value)


@contextmanager
def _import_errors(source: str | Path) -> Iterator[None]:
    try:
        yield
    except ByheartError:
        raise
    except Exception as error:  # hostile ZIP or JSON can make their readers raise nearly anything
        cause = "it is damaged, or is no pack archive"
        if isinstance(error, _InvalidArchiveError | PermissionError):
            cause = getattr(error, "strerror", str(error))
        raise InputError(
            f"Cannot import {shown_name(str(source))}: {cause}. Make it again with `byheart packs export`."
        ) from error
