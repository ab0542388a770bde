"""The segment file. docs/internals/file-formats.md gives its layout."""

import hashlib
import json
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from byheart._native import map_file

VERSION = 1  # a new one needs a new catalogue version too, which keeps older releases from these files
_MAGIC = b"BYHEART\0"
_HEADER = struct.Struct("<8sIIQ")  # magic, version, bytes of the index, XXH3 of all that follows
_ALIGNMENT = 64

Blob = NDArray[np.uint8]


class BlockHash(NamedTuple):
    """The tokens of one KV block, with a key that hashes them and every token before them."""

    key: bytes
    tokens: list[int]


@dataclass(frozen=True)
class Segment:
    hashes: list[BlockHash]
    blobs: list[Blob]  # a KV block for each hash, or one snapshot of them all

    @property
    def name(self) -> str:
        return hashlib.sha256(b"".join(block_hash.key for block_hash in self.hashes)).hexdigest()

    @property
    def tokens(self) -> int:
        return sum(len(block_hash.tokens) for block_hash in self.hashes)


class DamagedError(Exception):
    """A file is not the segment that was written. The message says how."""


def encode(segment: Segment) -> list[bytes | memoryview]:
    """Encode a segment as the pieces of its file."""
    hashes = [[block_hash.key.hex(), block_hash.tokens] for block_hash in segment.hashes]
    index = json.dumps({"links": hashes, "blobs": [len(blob) for blob in segment.blobs]}).encode()
    pieces: list[bytes | memoryview] = [index, bytes(-(_HEADER.size + len(index)) % _ALIGNMENT)]
    for blob in segment.blobs:
        pieces += [blob.data, bytes(-len(blob) % _ALIGNMENT)]
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return [_HEADER.pack(_MAGIC, VERSION, len(index), checksum.intdigest()), *pieces]


def read(path: Path) -> Segment:
    """Map a segment and check all of it. Its blobs keep the mapping alive, and no descriptor."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            return decode(map_file(file.fileno(), size) if size else np.empty(0, np.uint8))
        except RuntimeError as error:
            raise OSError(f"cannot map {path}: {error}") from None


def decode(data: Blob) -> Segment:
    if len(data) < _HEADER.size:
        raise DamagedError("it is cut short")
    magic, version, index_size, checksum = _HEADER.unpack_from(data.data)
    if (magic, version) != (_MAGIC, VERSION):
        raise DamagedError("it is of another format or version")
    if xxhash.xxh3_64_intdigest(data[_HEADER.size :].data) != checksum:
        raise DamagedError("its checksum is wrong")
    try:
        index = json.loads(data[_HEADER.size : _HEADER.size + index_size].tobytes())
        hashes = [BlockHash(bytes.fromhex(key), list(map(int, tokens))) for key, tokens in index["links"]]
        blobs = _cut(data, _HEADER.size + index_size, index["blobs"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise DamagedError("its index is malformed") from error
    if not hashes or len(blobs) not in (1, len(hashes)):
        raise DamagedError("its index is malformed")
    return Segment(hashes, blobs)


def _cut(data: Blob, at: int, sizes: Sequence[int]) -> list[Blob]:
    blobs = []
    for size in sizes:
        at += -at % _ALIGNMENT
        if not 0 < size <= len(data) - at:
            raise ValueError("a blob lies outside the file")
        blobs.append(data[at : at + size])
        at += size
    return blobs
