"""Segments of seeded noise, and saved chats."""

import numpy as np

from byheart.kvcache.hashing import hash_blocks
from byheart.store import Chats, Origin, Segment, Tags


def segment(number, hashes=2, size=1000):
    rng = np.random.default_rng(number)
    tokens = rng.integers(100, 1000, 64 * hashes).tolist()
    return Segment(hash_blocks(b"seed", tokens), [rng.integers(0, 256, size, np.uint8) for _ in range(hashes)])


def put(store, number, *, holders=(), sources=(), depth=0, used=None, namespace=""):
    made = segment(number)
    origin = Origin("pages", "model", depth, float(number) if used is None else used, namespace)
    store.put(made, origin, Tags(frozenset(holders), frozenset(sources)))
    return made


def save_chat(home, chat):
    with Chats(home).changing(chat.name, create=True) as saved:
        vars(saved).update(vars(chat))


def present(store, numbers):
    """Those of the samples that the store has, once its rows are seen to agree with its files."""
    found = {number for number in numbers if all(store.find(segment(number).hashes))}
    assert {path.name for path in store.folder.glob("*")} == {f"{segment(number).name}.seg" for number in found}
    assert store.usage()["bytes"] == sum(path.stat().st_size for path in store.folder.glob("*"))
    return found
