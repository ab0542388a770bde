"""One version of a pack, as a SQLite database of its documents, passages, words and vectors."""

import hashlib
import json
import math
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from byheart.errors import InputError, ModelError, StoreError
from byheart.packs import words
from byheart.packs.cutting import Passage, cut
from byheart.packs.documents import Document, check_pack_size, clean
from byheart.packs.embedding import DIMENSIONS, Vectors, embed

VERSION = 1
APPLICATION_ID = int.from_bytes(b"BHPK")
VECTOR_SCALE = 400  # a unit MiniLM vector's parts lie within ±0.32, so this fills a signed byte
_BLOCK = 512  # vectors to a row, and passages to a query
_SMALL_BYTES = 256_000
_FEW_PASSAGES = 64  # more would take too long to embed for one question

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE about (json TEXT NOT NULL);
CREATE TABLE documents (id INTEGER PRIMARY KEY, file TEXT, text TEXT, source_lines TEXT, page_starts TEXT);
CREATE TABLE passages (
    id INTEGER PRIMARY KEY, file TEXT, first_line INTEGER, last_line INTEGER, first_page INTEGER,
    last_page INTEGER, text TEXT, heading TEXT
);
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2');
CREATE TABLE vectors (block INTEGER PRIMARY KEY, bytes BLOB);
"""

Codes = NDArray[np.int8]  # vectors as they are stored: [passages, DIMENSIONS]


class NewerPackError(StoreError):
    """The pack was written by a later byheart, so it must be neither read nor replaced."""


class PackFile:
    """An immutable, thread-safe view of a pack. It goes on serving if the pack is replaced or removed."""

    def __init__(self, about: dict[str, Any]) -> None:
        self.name: str = about["name"]
        self.namespace: str = about["namespace"]
        self.description: str = about["description"]
        self.created: float = about["created"]
        self.characters: int = about["characters"]
        self.digest: str = about["digest"]
        self.has_vectors: bool = about["has_vectors"]
        self.path: Path | None = None  # of a saved pack
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._documents: list[Document] = []  # only a temporary pack keeps them in memory

    @classmethod
    def temporary(cls, documents: Sequence[Document]) -> "PackFile":
        """A nameless pack in memory. It is cut and indexed, by words alone, when that is first needed."""
        pack = cls(describe(documents))
        pack._documents = list(documents)
        return pack

    @classmethod
    def load(cls, path: Path, name: str) -> "PackFile":
        try:
            database = _connect(path)
            try:
                pack = cls(_about(database, name))
            except BaseException:
                database.close()
                raise
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
            raise _damaged(name, error) from error
        pack._adopt(database)
        pack.path = path
        return pack

    def with_vectors(self) -> "PackFile":
        """A copy of a small temporary pack that is searched by meaning too, if the embedding model is at hand."""
        if self.name or self.passage_count > _FEW_PASSAGES:
            return self
        passages = list(self.passages())
        try:
            codes = encode(embed([passage.prompt for passage in passages], download=False))
        except ModelError:
            return self
        pack = PackFile.temporary(self._documents)
        pack.has_vectors = True
        pack._index(passages, codes)
        return pack

    @cached_property
    def passage_count(self) -> int:
        return int(self._rows("SELECT coalesce(max(id) + 1, 0) FROM passages")[0][0])

    @cached_property
    def files(self) -> list[str]:
        kept = [document.file for document in self._documents]
        return kept or [file for (file,) in self._rows("SELECT file FROM documents ORDER BY id")]

    def documents(self) -> Iterator[Document]:
        yield from self._documents
        for number in range(0 if self._documents else len(self.files)):
            _, file, text, lines, pages = self._rows("SELECT * FROM documents WHERE id = ?", number)[0]
            yield Document(file, text, tuple(map(tuple, json.loads(lines))), tuple(json.loads(pages)))

    def text(self) -> str:
        """All documents as one text, for attaching whole."""
        return "".join(_whole(list(self.documents())))

    def passages(self) -> Iterator[Passage]:
        for start in range(0, self.passage_count, _BLOCK):
            for row in self._rows("SELECT * FROM passages WHERE id >= ? ORDER BY id LIMIT ?", start, _BLOCK):
                yield Passage(*row)

    def passage(self, number: int) -> Passage:
        return Passage(*self._rows("SELECT * FROM passages WHERE id = ?", number)[0])

    def occurrences(self, phrase: str) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The passages with an FTS5 `phrase`, and BM25's weight for how often each has it."""
        rows = self._rows("SELECT rowid, bm25(words) FROM words WHERE words MATCH ?", phrase)
        found = np.array(rows, np.float64).reshape(-1, 2)
        # FTS5's rarity is this pack's alone, and next to nothing in a small one, so it is divided out.
        rarity = math.log((self.passage_count - len(rows) + 0.5) / (len(rows) + 0.5))
        return found[:, 0].astype(np.intp), -found[:, 1] / (rarity if rarity > 0 else 1e-6)

    def vector_blocks(self) -> Iterator[Codes]:
        for block in range(math.ceil(self.passage_count / _BLOCK) if self.has_vectors else 0):
            data = self._rows("SELECT bytes FROM vectors WHERE block = ?", block)[0][0]
            yield np.frombuffer(data, np.int8).reshape(-1, DIMENSIONS)

    def cosines(self, vector: Vectors) -> Vectors:
        """Each passage's cosine with `vector`. einsum, unlike a BLAS product, wakes no threads."""
        blocks = [np.einsum("pd,d->p", codes.astype(np.float32), vector) for codes in self.vector_blocks()]
        return np.asarray(np.concatenate(blocks) / VECTOR_SCALE, np.float32)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return (self._database or self._index(cut_all(self._documents))).execute(query, values).fetchall()
            except sqlite3.Error as error:
                raise _damaged(self.name, error) from error

    def _index(self, passages: Sequence[Passage], codes: Codes | None = None) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        write(database, {}, [], passages, codes)
        return self._adopt(database)

    def _adopt(self, database: sqlite3.Connection) -> sqlite3.Connection:
        self._database = database
        weakref.finalize(self, database.close).atexit = False
        return database


def describe(
    documents: Sequence[Document], name: str = "", namespace: str = "", description: str = ""
) -> dict[str, Any]:
    if not documents:
        raise InputError("A pack needs at least one document. Give it a file or some text.")
    characters = sum(len(document.text) for document in documents)
    check_pack_size(len(documents), characters)
    digest = hashlib.sha256()
    for text in _whole(documents):
        digest.update(text.encode())
    return {
        "name": name,
        "namespace": namespace,
        "description": clean(description),
        "created": time.time(),
        "characters": characters,
        "digest": digest.hexdigest(),
        "has_vectors": False,
    }


def cut_all(documents: Sequence[Document]) -> list[Passage]:
    passages: list[Passage] = []
    for document in documents:
        passages += cut(document, len(passages))
    return passages


def encode(vectors: Vectors) -> Codes:
    return np.asarray(np.rint(vectors * VECTOR_SCALE).clip(-127, 127), np.int8)


def write(
    database: sqlite3.Connection,
    about: dict[str, Any],
    documents: Sequence[Document],
    passages: Sequence[Passage],
    codes: Codes | None,
) -> None:
    """Fill an empty database. It has no journal, as it takes a pack's place only once it is whole."""
    database.executescript(_SCHEMA)
    database.execute("INSERT INTO about VALUES (?)", [json.dumps(about | {"has_vectors": codes is not None})])
    database.executemany(
        "INSERT INTO documents VALUES (?, ?, ?, ?, ?)",
        (
            (number, each.file, each.text, json.dumps(each.source_lines), json.dumps(each.page_starts))
            for number, each in enumerate(documents)
        ),
    )
    database.executemany(
        "INSERT INTO passages VALUES (:id, :file, :first_line, :last_line, :first_page, :last_page, :text, :heading)",
        map(vars, passages),
    )
    database.executemany(
        "INSERT INTO words (rowid, text) VALUES (?, ?)",
        ((passage.id, words.indexed(passage.prompt)) for passage in passages),
    )
    database.execute("INSERT INTO words (words) VALUES ('optimize')")
    if codes is not None:
        blocks = (codes[start : start + _BLOCK].tobytes() for start in range(0, len(codes), _BLOCK))
        database.executemany("INSERT INTO vectors VALUES (?, ?)", enumerate(blocks))
    database.commit()


def stored_name(path: Path) -> str | None:
    """The name of the pack in `path`, of whatever version, unless the file is too damaged to say."""
    try:
        with closing(_open(path)) as database:
            return str(json.loads(database.execute("SELECT json FROM about").fetchone()[0])["name"])
    except (sqlite3.Error, ValueError, KeyError, TypeError):
        return None


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)


def _connect(path: Path) -> sqlite3.Connection:
    """Small packs are copied to memory, so that hundreds hold no descriptors. So are all on Windows, which
    cannot replace an open file."""
    database = _open(path)
    if os.name != "nt" and os.path.getsize(path) > _SMALL_BYTES:
        return database
    with closing(database):
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        database.backup(copy)
        return copy


def _about(database: sqlite3.Connection, name: str) -> dict[str, Any]:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ValueError("it is no pack file")
    if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
        raise NewerPackError(f"The pack {name!r} was saved by a newer byheart. Upgrade byheart to use it.")
    return dict(json.loads(database.execute("SELECT json FROM about").fetchone()[0]))


def _damaged(name: str, error: Exception) -> StoreError:
    return StoreError(f"The pack {name!r} cannot be read ({error}). Make it again with `byheart read`.")


def _whole(documents: Sequence[Document]) -> Iterator[str]:
    for document in documents:
        title = f"File: {document.file}\n\n" if len(documents) > 1 else ""
        yield title + document.text.strip("\n") + "\n\n"
