"""Documents, their passages, the search index and the pack store. Nothing here knows a language model."""

from byheart.packs.archive import Archive, export_archive, open_archive
from byheart.packs.chunking import Passage
from byheart.packs.documents import Document, FileWarning, Skipped, warnings_of
from byheart.packs.packfile import PackFile
from byheart.packs.parsing.folders import read_paths, triple_library
from byheart.packs.parsing.readers import read_bytes
from byheart.packs.search.embedding import EMBEDDING_MODEL, count_tokens, embed, embedding_ready
from byheart.packs.search.ranking import Hit, choose_packs
from byheart.packs.store import PackStore
from byheart.packs.updates.revision import Changes, Update

__all__ = [
    "EMBEDDING_MODEL",
    "Archive",
    "Changes",
    "Document",
    "FileWarning",
    "Hit",
    "PackFile",
    "PackStore",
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
    "triple_library",
    "warnings_of",
]
