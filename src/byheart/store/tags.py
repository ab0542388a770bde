"""Tags: which packs and chats each segment belongs to, and so what goes when one is removed."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from sqlite3 import Connection

HELD = "EXISTS (SELECT 1 FROM tags WHERE segment = name AND holds)"  # of a row of `segments`
HOLDERS = "SELECT tag FROM tags WHERE segment = ? AND holds"
UNDER = "tag >= ?1 AND tag < ?1 || '~'"  # tags hold letters, digits and slashes
# All the tags of the segments that have one under a prefix.
TAGS_AROUND = f"SELECT tag, segment, holds FROM tags WHERE segment IN (SELECT segment FROM tags WHERE {UNDER})"
RELEASES = "SELECT prefix, kept FROM releases WHERE at > ? AND at <= ?"
_LONGEST_REQUEST = 86_400  # seconds


@dataclass(frozen=True)
class Tags:
    """The owners of a segment. A tag is a path such as pack/ID/DIGEST, so that a prefix names a whole pack."""

    holders: frozenset[str] = frozenset()  # it is evicted last, and removed with the last of these
    sources: frozenset[str] = frozenset()  # it was read after these, and is removed with any of them


def mark(database: Connection, name: str, tags: Tags, when: float) -> bool:
    """Mark a segment as used by a request that began at `when`, and tag it. Returns False if it is not listed."""
    listed = database.execute("UPDATE segments SET used = max(used, ?) WHERE name = ?", (when, name)).rowcount
    if listed and not released_since(database, tags, when):
        rows = [(tag, name, 1) for tag in tags.holders] + [(tag, name, 0) for tag in tags.sources]
        database.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?, ?)", rows)
    return bool(listed)


def holders(database: Connection, name: str) -> set[str]:
    return {tag for (tag,) in database.execute(HOLDERS, (name,))}


def dependents(rows: Iterable[tuple[str, str, int]], prefix: str, keep: Collection[str]) -> set[str]:
    """Find the segments that go with the tags under `prefix` other than `keep`, given the rows of TAGS_AROUND."""
    lose_source: set[str] = set()
    lose_holder: set[str] = set()
    still_held: set[str] = set()
    for tag, name, holds in rows:
        if tag.startswith(prefix) and tag not in keep:
            (lose_holder if holds else lose_source).add(name)
        elif holds:
            still_held.add(name)
    return lose_source | (lose_holder - still_held)


def release(database: Connection, prefix: str, keep: Collection[str]) -> None:
    """Drop the tags under `prefix` other than `keep`, and the rows of the segments that go with them."""
    rows = database.execute(TAGS_AROUND, (prefix,)).fetchall()
    gone = [row for row in rows if row[0].startswith(prefix) and row[0] not in keep]
    database.executemany("DELETE FROM tags WHERE tag = ? AND segment = ? AND holds = ?", gone)
    database.executemany("DELETE FROM segments WHERE name = ?", zip(dependents(rows, prefix, keep)))
    readings = database.execute(f"SELECT tag FROM readings WHERE {UNDER}", (prefix,)).fetchall()
    database.executemany("DELETE FROM readings WHERE tag = ?", [row for row in readings if row[0] not in keep])
    now = time.time()
    database.execute("DELETE FROM releases WHERE at NOT BETWEEN ? AND ?", (now - _LONGEST_REQUEST, now))
    database.execute("REPLACE INTO releases VALUES (?, ?, ?)", (prefix, now, " ".join(keep)))


def released_since(database: Connection, tags: Tags, when: float) -> bool:
    """Whether one of the tags was dropped since `when`. A request that began then must not store its text again."""
    return any_released(database.execute(RELEASES, (when, time.time())).fetchall(), tags)


def any_released(releases: Iterable[tuple[str, str]], tags: Tags) -> bool:
    """Whether one of the rows of RELEASES drops one of the tags."""
    return any(
        tag.startswith(prefix) and tag not in kept.split()
        for prefix, kept in releases
        for tag in tags.holders | tags.sources
    )
