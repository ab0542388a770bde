"""From the files and folders that a user names to documents, in a stable order."""

import functools
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from byheart.errors import InputError
from byheart.packs.documents import Document, Skipped, UnreadableError, check_pack_size, numbered, shown_name
from byheart.packs.manifest import stamp
from byheart.packs.parsing.formats import suffix_of
from byheart.packs.parsing.readers import check_file_size, read_bytes, read_text
from byheart.packs.parsing.triples import TRIPLES_FILE, TriplePack, read_triples

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Rules = list[tuple[Path, "GitIgnoreSpec"]]  # each .gitignore with its folder, outermost first


@dataclass
class Listing:
    """The files under some roots, each once. Paths are absolute."""

    depths: dict[str, int] = field(default_factory=dict)  # how many parts of each file's path lie below its root
    folders: dict[str, str] = field(default_factory=dict)  # the stamp of each folder
    empty: set[str] = field(default_factory=set)  # the roots that are missing or have no files


def read_paths(
    paths: Sequence[str | Path], progress: Callable[[int, int], None] | None = None
) -> tuple[list[Document], list[Skipped]]:
    """Read every file under `paths`. `progress` is told the files done and their total."""
    documents, skipped = read_by_path(paths, progress)
    return list(documents.values()), skipped


def read_by_path(
    paths: Sequence[str | Path], progress: Callable[[int, int], None] | None = None
) -> tuple[dict[str, Document], list[Skipped]]:
    """Read every file under `paths`, and return each document under its file's absolute path."""
    files: dict[str, Path] = {}
    for found, depth in list_files([str(existing(path)) for path in paths]).depths.items():
        files[next(name for name in names_for(Path(found), depth) if name not in files)] = Path(found)
    documents, skipped, characters = {}, [], 0
    for done, (name, path) in enumerate(files.items(), 1):
        try:
            # A file's own name tells its kind, even where the name shown had to be made distinct.
            documents[str(path)] = replace(read_bytes(path.name, content(path)), file=name)
            characters += len(documents[str(path)].text)
        except UnreadableError as error:
            skipped.append(Skipped(name, error.reason))
        check_pack_size(len(documents), characters)
        if progress:
            progress(done, len(files))
    if not documents:
        raise nothing_readable(paths, skipped)
    return documents, skipped


def nothing_readable(paths: Sequence[str | os.PathLike[str]], skipped: Sequence[Skipped]) -> InputError:
    if not skipped:
        given = shown_name(", ".join(map(str, paths))) or "an empty list of paths"
        return InputError(f"There are no files in {given}, besides hidden or ignored ones. Name some to read.")
    others = f" None of the {len(skipped)} files can be read." if len(skipped) > 1 else ""
    return UnreadableError(skipped[0].file, skipped[0].reason + others)


def triple_library(folder: str | Path, skipped: list[Skipped] | None = None) -> dict[str, TriplePack]:
    """The triple packs in a library, or the one that `folder` is, by name.

    A damaged pack is added to `skipped`, or raises InputError when no such list is given.
    """
    root = existing(folder)
    single = not root.is_dir() or (root / TRIPLES_FILE).exists()
    packs: dict[str, TriplePack] = {}
    for entry in [root] if single else _entries(root):
        path = entry / TRIPLES_FILE if os.path.isdir(entry) else entry
        if suffix_of(path.name) != ".json" or not os.path.exists(path):
            continue
        file = path.relative_to(entry.parent).as_posix()
        try:
            pack = read_triples(file, read_text(file, content(path)))
        except UnreadableError as error:
            if skipped is None:
                raise UnreadableError(file, error.reason) from None
            skipped.append(Skipped(shown_name(file), error.reason))
            continue
        if pack:
            stem = path.parent.name if path.name == TRIPLES_FILE else path.stem
            name = shown_name(pack.name or stem)
            name = next(free for n in count(1) if (free := name if n == 1 else f"{name}-{n}") not in packs)
            packs[name] = replace(pack, name=name)
    if not packs:
        cause = f"{skipped[0].file}: {skipped[0].reason}" if skipped else "Give JSON files that hold `triples`."
        raise InputError(f"There is no readable triple pack in {shown_name(str(folder))}. {cause}")
    return packs


def absolute(given: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(given))


def existing(given: str | os.PathLike[str]) -> Path:
    if not os.path.exists(os.path.expanduser(given)):
        raise UnreadableError(str(given) or '""', "there is no such file or folder. Check the path.")
    return Path(absolute(given))


def list_files(roots: Sequence[str]) -> Listing:
    """List the files under `roots`, less the hidden and ignored ones."""
    listing, seen = Listing(empty=set(roots)), set()
    real_folder = functools.cache(os.path.realpath)
    for root in filter(os.path.exists, roots):
        top = Path(root)
        for path in _walk(top, listing.folders) if os.path.isdir(top) else [top]:
            listing.empty.discard(root)
            folder, name = os.path.split(path)
            real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
            if real not in seen:
                seen.add(real)
                listing.depths[str(path)] = len(path.parts) - len(top.parts) or 1
                check_pack_size(len(listing.depths), 0)
    return listing


def path_names(path: Path, depth: int) -> Iterator[str]:
    """The last `depth` parts of `path`, and then those with more and more of its parents."""
    return (shown_name(str(PurePosixPath(*path.parts[-parts:]))) for parts in range(depth, len(path.parts)))


def names_for(path: Path, depth: int) -> Iterator[str]:
    """Offer ever more distinct names for a file, without end."""
    return chain(path_names(path, depth), numbered(shown_name(path.name)))


def _walk(root: Path, stamps: dict[str, str]) -> Iterator[Path]:
    """The files under `root`. Links come last, so that a file goes by its real name where it has one."""
    seen = set(root.resolve().parents)  # a link to a folder above would bring in all its neighbours
    queue = deque([(root, _inherited_rules(root))])
    while queue:
        path, rules = queue.popleft()
        if not os.path.isdir(path):
            yield path
        elif (real := path.resolve()) not in seen:
            seen.add(real)
            stamps[str(path)] = stamp(path)
            try:
                entries = _entries(path)
            except UnreadableError:
                yield path  # reading it gives the reason
                continue
            rules = rules + _rules(path)
            kept = [(entry, rules) for entry in entries if not _ignored(entry, rules)]
            queue.extendleft(reversed([item for item in kept if not os.path.islink(item[0])]))
            queue.extend(item for item in kept if os.path.islink(item[0]))


def _entries(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UnreadableError(str(folder), f"{error.strerror}. Check its permissions.") from None
    return [folder / name for name in names if not name.startswith((".", "~$"))]  # ~$ is Word's lock file


def _inherited_rules(root: Path) -> Rules:
    """The rules of the repository around `root`, unless they ignore `root`, which was asked for by name."""
    rules: Rules = []
    for folder in [root, *root.parents]:
        rules = (_rules(folder) if folder != root else []) + rules
        if os.path.exists(folder / ".git"):
            return [] if _ignored(root, rules) else rules
    return []


def _rules(folder: Path) -> Rules:
    try:
        lines = read_text(".gitignore", content(folder / ".gitignore")).split("\n")
    except UnreadableError:
        return []
    from pathspec import GitIgnoreSpec

    def valid(line: str) -> bool:  # git passes over a pattern that it cannot use
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False
        return True

    return [(folder, GitIgnoreSpec.from_lines(filter(valid, lines)))]


def _ignored(path: Path, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + ("/" if os.path.isdir(path) else "")
        if (ignored := spec.check_file(name).include) is not None:
            return ignored
    return False


def content(path: Path) -> bytes:
    """Read a file's bytes. Raises UnreadableError if it is too large, no regular file or not permitted."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise UnreadableError(path.name, "it is a pipe, socket or device. Save its text to a file.")
        if stat.S_ISDIR(status.st_mode):
            _entries(path)
        check_file_size(path.name, status.st_size)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(path.name, f"{error.strerror}. Check the file and its permissions.") from None
