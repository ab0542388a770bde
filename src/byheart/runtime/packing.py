"""Reading packs ahead of their questions, and keeping the store in step with the library."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from byheart.engines.base import Adapter
from byheart.errors import InputError, NotFoundError, StoreError
from byheart.packs import Document, Library, PackFile, Skipped
from byheart.runtime.answer import Event, Progress
from byheart.runtime.blocks import Block, imported_tag, pack_tag
from byheart.runtime.ollama_prompt import estimate
from byheart.runtime.pool import AnyRunner, local
from byheart.runtime.prompt import Part
from byheart.runtime.room import reserve_room
from byheart.runtime.runner import Runner
from byheart.store import Store
from byheart.store.traces import Traces

Report = Callable[[str, int, int], None]  # a stage ("opening", "indexing" or "reading"), what is done, and its total
Spread = Callable[[Sequence[Part]], Iterable[Progress]]  # has other machines read one pack's passages into the store
TIMED_TOKENS = 256
TIMED_SECONDS = 10  # of many machines, whose first passages come back in a burst
AUTO = "auto"


@dataclass(frozen=True)
class Pack:
    """A saved pack, as one model has read it."""

    name: str
    files: list[str]
    passages: int
    tokens: int
    cached_tokens: int  # those that were in the store already
    read_tokens: int  # those that were read just now
    bytes: int  # of its segments, for every model
    whole: bool  # whether it fits the window; otherwise questions get its passages
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True)
class Estimate:
    tokens: int
    bytes: int
    seconds: float


def make_pack(
    runner: AnyRunner,
    library: Library,
    name: str,
    documents: Sequence[Document],
    *,
    description: str = "",
    adapter: Adapter | None = None,
    report: Report | None = None,
) -> Pack:
    """Create or replace a pack. One that fits the window is read now, and a larger one only indexed."""
    _require_store(runner)

    def save() -> PackFile:
        return save_pack(runner.store, library, name, documents, description=description, report=report)

    if not isinstance(runner, Runner):  # Ollama is sent the text with each question, so there is nothing to read
        pack = save()
        size = sum(held.bytes for held in runner.store.held_by(pack_tag(name, library.namespace)))
        tokens = estimate(pack.text())
        return Pack(name, pack.files, pack.passage_count, tokens, 0, 0, size, runner.prompter.fits(pack))
    draft = PackFile.temporary(documents)
    whole = runner.prompter.fits(draft)
    owner = pack_tag(name, library.namespace)
    parts = [runner.prompter.part(Block(draft.text(), True, draft.digest, owner, library.namespace))] if whole else []
    # An old version serves until the new one is read. A new pack is saved first, so that no text is lost.
    new = None if name in library.names() else save()
    runner.store.release(imported_tag(owner))  # what is read here owes nothing to an archive
    reserve_room(runner, parts, adapter)
    progress = _follow(_read(runner, parts, adapter), report)
    pack = new or save()
    return _summary(runner, pack, parts or _passages(runner, pack), progress)


def save_pack(
    store: Store,
    library: Library,
    name: str,
    documents: Sequence[Document],
    *,
    description: str = "",
    report: Report | None = None,
) -> PackFile:
    """Save a pack's text and index, and remove the pages of any text that it no longer has."""
    if name == AUTO:
        raise InputError(f"A pack cannot be named {AUTO!r}, which asks byheart to pick packs. Use another name.")
    progress = (lambda done, total: report("indexing", done, total)) if report else None
    pack = library.save(name, documents, description=description, progress=progress)
    owner = pack_tag(name, library.namespace)
    store.release(owner, keep={owner, *(owner + digest for digest in pack_digests(pack))})
    Traces(store.folder.parent).forget(owner)
    return pack


def pack_digests(pack: PackFile) -> set[str]:
    """Those of its blocks: the whole text, and each passage."""
    return {pack.digest, *(passage.digest for passage in pack.passages())}


def warm_packs(
    runner: AnyRunner,
    packs: Sequence[PackFile],
    *,
    adapter: Adapter | None = None,
    announce: Callable[[Estimate], None] | None = None,
    report: Report | None = None,
    spread: Spread | None = None,
) -> Iterator[Pack]:
    """Read what the store lacks of each pack. `announce` is told the whole cost once a first part has been timed."""
    runner = local(runner, "Reading ahead")
    _require_store(runner)
    plans = [(pack, _blocks(runner, pack)) for pack in packs]
    tokens, size = reserve_room(runner, [part for _, parts in plans for part in parts], adapter)
    started, earlier, untimed = time.perf_counter(), 0, 0

    def watch(progress: Progress) -> None:
        nonlocal announce, started, untimed
        read = earlier + progress.done - progress.cached
        if spread and not untimed:  # the workers have been starting until now
            started, untimed = time.perf_counter(), read
        seconds = time.perf_counter() - started
        if announce and read - untimed >= min(TIMED_TOKENS, tokens) > 0 and (not spread or seconds >= TIMED_SECONDS):
            announce(Estimate(tokens, size, seconds * tokens / (read - untimed)))
            announce = None

    for pack, parts in plans:
        apart = any(part.block and not part.block.whole for part in parts)
        events = spread(parts) if spread and apart else _read(runner, parts, adapter)
        summary = _summary(runner, pack, parts, _follow(events, report, watch))
        earlier += summary.read_tokens
        yield summary


def remove_pack(store: Store, library: Library, name: str) -> None:
    """Remove a pack and all that was derived from it."""
    owner = pack_tag(name, library.namespace)
    try:
        store.release(owner)
        Traces(store.folder.parent).forget(owner)  # they may quote it
    finally:
        library.remove(name)


def describe_pack(store: Store, pack: PackFile) -> dict[str, Any]:
    """What is known of a pack without loading a model. `tokens` is by the model that read it last."""
    owner = pack_tag(pack.name, pack.namespace)
    held = store.held_by(owner)
    readings = [
        {
            "model": model,
            "tokens": tokens,
            "attached": "whole" if whole else "passages",
            "bytes": sum(each.bytes for each in held if each.model == model),
        }
        for model, tokens, whole in store.readings(owner + pack.digest)
    ]
    return {
        "name": pack.name,
        "description": pack.description,
        "files": pack.files,
        "characters": pack.characters,
        "passages": pack.passage_count,
        "tokens": readings[0]["tokens"] if readings else None,
        "bytes": sum(each.bytes for each in held),
        "search": "words and meaning" if pack.has_vectors else "words",
        "models": readings,
    }


def open_packs(libraries: Sequence[Library], names: Sequence[str]) -> tuple[list[PackFile], list[PackFile]]:
    """The named packs, each from the first library that has it, and the candidates if one name is "auto"."""

    def find(name: str) -> PackFile:
        for library in libraries[:-1]:
            try:
                return library.open(name)
            except NotFoundError:
                continue
        return libraries[-1].open(name)

    everything = {name for library in libraries for name in library.names()} if AUTO in names else set()
    return [find(name) for name in names if name != AUTO], [find(name) for name in sorted(everything)]


def _require_store(runner: AnyRunner) -> None:
    if not runner.settings.store:
        raise StoreError("A pack cannot be read while the store is off. Turn it on, or attach the files instead.")


def _blocks(runner: Runner, pack: PackFile) -> list[Part]:
    if runner.prompter.fits(pack):
        return [runner.prompter.part(Block.of(pack))]
    if not runner.prompter.movable:
        raise InputError(
            f"This model's pages cannot be moved, so the passages of {pack.name!r} cannot be read ahead. "
            "Just ask: they are read with each question."
        )
    return _passages(runner, pack)


def _passages(runner: Runner, pack: PackFile) -> list[Part]:
    blocks = {passage.digest: Block.of(pack, passage) for passage in pack.passages()}
    return [runner.prompter.part(block) for block in blocks.values()]


def _read(runner: Runner, parts: Sequence[Part], adapter: Adapter | None) -> Iterable[Event]:
    return runner.submit_blocks(parts, adapter) if parts else ()


def _follow(
    events: Iterable[Event], report: Report | None, watch: Callable[[Progress], None] | None = None
) -> Progress:
    progress = Progress(0, 0, 0)
    for event in events:
        assert isinstance(event, Progress)
        progress = event
        if watch:
            watch(progress)
        if report:
            report("reading", min(progress.done, progress.total), progress.total)
    if progress.done < progress.total:
        raise StoreError("The model was closed in mid-read. What was read is kept: run it again to go on.")
    return progress


def _summary(runner: Runner, pack: PackFile, parts: Sequence[Part], progress: Progress) -> Pack:
    owner = pack_tag(pack.name, pack.namespace)
    tokens = sum(len(part.tokens) for part in parts)
    whole = any(part.block and part.block.whole for part in parts)
    if whole:
        runner.prompter.keep_tokens(pack, parts[0])
    runner.store.note_reading(owner + pack.digest, runner.name, tokens, whole)
    size = sum(held.bytes for held in runner.store.held_by(owner))
    read = progress.done - progress.cached
    return Pack(pack.name, pack.files, pack.passage_count, tokens, progress.cached, read, size, whole)
