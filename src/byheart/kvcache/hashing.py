"""Block hashing. A KV block's key hashes its tokens and the key before it, so it stands for the whole prefix."""

import hashlib
from collections.abc import Sequence

import numpy as np

from byheart.pages import PAGE_TOKENS
from byheart.store import BlockHash


def extend_key(key: bytes, *more: bytes | str) -> bytes:
    fields = [field.encode() if isinstance(field, str) else field for field in (key, *more)]
    return hashlib.sha256(b"".join(len(field).to_bytes(4, "little") + field for field in fields)).digest()


def hash_blocks(key: bytes, tokens: Sequence[int], size: int = PAGE_TOKENS) -> list[BlockHash]:
    """Hash `tokens`, which follow what `key` stands for, in blocks of `size`. The last block may be short."""
    hashes, numbers = [], np.array(tokens, "<i4")
    for start in range(0, len(tokens), size):
        key = extend_key(key, numbers[start : start + size].tobytes())
        hashes.append(BlockHash(key, list(tokens[start : start + size])))
    return hashes


def hash_chunk(seed: bytes, prefix: Sequence[int], tokens: Sequence[int], size: int) -> list[BlockHash]:
    """Hash a chunk's `tokens` as they are prefilled on their own, behind `prefix`."""
    return hash_blocks(hash_blocks(seed, prefix, size)[-1].key, tokens, size)


def as_imported(hashes: Sequence[BlockHash], owner: str) -> list[BlockHash]:
    """Rehash blocks for an archive's pages, so that only the pack that it made looks for them."""
    return [BlockHash(extend_key(block_hash.key, "imported", owner), block_hash.tokens) for block_hash in hashes]
