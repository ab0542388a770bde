"""The vectors of a save that has not ended, kept beside the pack so that an interrupted one goes on where it stopped.

The file is a cache of fixed-size records: a checksum, a passage's digest and its vector.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from byheart.files import private_folder
from byheart.packs.schema import Codes
from byheart.packs.search.embedding import DIMENSIONS

SUFFIX = ".vectors"
_CHECKSUM_BYTES, _DIGEST_BYTES = 8, 32
_RECORD_BYTES = _CHECKSUM_BYTES + _DIGEST_BYTES + DIMENSIONS


def logged_vectors(pack: Path) -> dict[str, Codes]:
    """The vectors that the log has, by passage digest."""
    vectors = {}
    with suppress(OSError), _path(pack).open("rb") as log:
        while record := log.read(_RECORD_BYTES):
            checksum, body = record[:_CHECKSUM_BYTES], record[_CHECKSUM_BYTES:]
            if checksum == xxhash.xxh3_64_digest(body):
                vectors[body[:_DIGEST_BYTES].hex()] = np.frombuffer(body[_DIGEST_BYTES:], np.int8)
    return vectors


def log_vectors(pack: Path, vectors: Mapping[str, Codes]) -> None:
    bodies = [bytes.fromhex(digest) + vector.tobytes() for digest, vector in vectors.items()]
    with suppress(OSError):
        private_folder(pack.parent)
        with open(_path(pack), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            padding = bytes(-log.tell() % _RECORD_BYTES)  # after a record that was cut short
            log.write(padding + b"".join(xxhash.xxh3_64_digest(body) + body for body in bodies))


def forget_vectors(pack: Path) -> None:
    _path(pack).unlink(missing_ok=True)


def _path(pack: Path) -> Path:
    return pack.with_name(pack.name + SUFFIX)
