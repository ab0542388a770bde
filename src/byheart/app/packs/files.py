"""The files of a pack: their stored text, and forgetting them. No model is needed.

A file is given by its name in the pack. With `by_path`, which is not for a server's callers, a path also serves.
"""

from collections.abc import Sequence

from byheart.app.packs.change import PackChange
from byheart.packs import Document, PackFile, PackStore
from byheart.packs.updates.revision import Revision, find_files, forget
from byheart.store import Store


def forget_files(store: Store, pack_store: PackStore, name: str, files: Sequence[str], *, by_path: bool) -> list[str]:
    """Remove files from a pack, with all that was derived from them. Returns their names."""

    def plan(base: PackFile | None) -> Revision:
        if not base:
            raise pack_store.unknown(name)
        return forget(base, files, by_path=by_path)

    change = PackChange(store, pack_store, name, plan)
    change.commit()
    return change.revision.changes.dropped


def pack_text(pack: PackFile, files: Sequence[str], *, by_path: bool) -> str:
    """The stored text of `files`, or of all. Where there are several, each comes under its name."""
    return PackFile.temporary(_documents(pack, files, by_path)).text().removesuffix("\n")


def pack_documents(pack: PackFile, files: Sequence[str], *, by_path: bool) -> list[dict[str, str]]:
    """The same, file by file."""
    return [{"file": document.file, "text": document.text} for document in _documents(pack, files, by_path)]


def _documents(pack: PackFile, files: Sequence[str], by_path: bool) -> list[Document]:
    only = {name for file in files for name in find_files(pack, file, by_path=by_path)}
    return list(pack.documents(only or None))
