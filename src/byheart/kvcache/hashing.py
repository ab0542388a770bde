"""Block hashing. A KV block's key hashes its tokens and the key before it, so it stands for the whole prefix."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from byheart.chat.chunks import Chunk
from byheart.engines.base import Adapter
from byheart.pages import PAGE_TOKENS
from byheart.store import BlockHash, Tags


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


@dataclass(frozen=True)
class CacheSalt:
    """All that is hashed into a block's key besides tokens, so that no other model or namespace finds the block."""

    identity: str  # the engine's, with the page format
    adapter: Adapter | None
    namespace: str
    holders: frozenset[str] = frozenset()  # the saved chat, if it is one

    def seed(self, namespace: str | None = None) -> bytes:
        """The key from which every chain of blocks starts."""
        adapter = f"{self.adapter.digest} {self.adapter.scale!r}" if self.adapter else ""
        return extend_key(b"byheart", self.identity, adapter, self.namespace if namespace is None else namespace)

    def owns(self, chunk: Chunk) -> bool:
        """Whether the chunk is of a saved pack of this namespace, and not of one that is shared with it."""
        return bool(chunk.owner) and chunk.namespace == self.namespace

    def tags(self, chunk: Chunk | None, sources: frozenset[str] = frozenset(), *, alone: bool = False) -> Tags:
        """Whose a part's pages are. A pack holds only its owner's reading of a chunk `alone` behind the prefix.

        Any other reading has someone's prompt in it, or shows what they asked about.
        """
        if not (chunk and chunk.owner):
            return Tags(self.holders, sources)
        return Tags(frozenset({chunk.tag})) if alone and self.owns(chunk) else Tags(self.holders, sources | {chunk.tag})
