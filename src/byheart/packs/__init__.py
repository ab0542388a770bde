"""Documents, their passages, the search index and the pack library. Nothing here knows a language model."""

from byheart.packs.archive import Archive, export_archive, open_archive
from byheart.packs.cutting import Passage
from byheart.packs.documents import Document, Skipped
from byheart.packs.embedding import EMBEDDING_MODEL, count_tokens, embed, embedding_ready
from byheart.packs.folders import read_paths, triple_library
from byheart.packs.library import Library
from byheart.packs.packfile import PackFile
from byheart.packs.ranking import Hit, choose_packs, search
from byheart.packs.readers import read_bytes
from byheart.packs.revising import Changes, Update

__all__ = [
    "EMBEDDING_MODEL",
    "Archive",
    "Changes",
    "Document",
    "Hit",
    "Library",
    "PackFile",
    "Passage",
    "Skipped",
    "Update",
    "choose_packs",
    "count_tokens",
    "embed",
    "embedding_ready",
    "export_archive",
    "open_archive",
    "read_bytes",
    "read_paths",
    "search",
    "triple_library",
]
