"""byheart read, byheart search and byheart packs"""

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from byheart.cli import options
from byheart.cli.asking import paths_and_piped
from byheart.cli.home import open_home, open_host
from byheart.cli.output import Meter, place, print_fields, print_json, print_table, say, size, tell, tell_skipped
from byheart.errors import InputError, StoreError

if TYPE_CHECKING:
    from byheart.runtime.packing import Estimate, Pack

app = typer.Typer(help="Named bodies of knowledge.")


def read(
    name: str,
    paths: Annotated[list[Path], typer.Argument(help="Files and folders, or - for piped text.")],
    model: options.ModelName = None,
    role: options.ReadingRole = None,
    description: Annotated[str, typer.Option(help="What the pack is about, which helps -p auto.")] = "",
    pages: options.Pages = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    as_json: options.Json = False,
) -> None:
    """Make a pack from documents, or bring it up to date with them."""
    started = time.monotonic()
    named, texts = paths_and_piped(paths)
    with open_host(model, pages=pages, threads=threads, gpu_layers=gpu_layers) as host, Meter() as meter:
        pack = host.read(name, named, texts, description, role, meter)
    tell_skipped(pack.skipped)
    if as_json:
        return print_json(dataclasses.asdict(pack))
    say(_summary(pack, time.monotonic() - started))
    if not pack.whole:
        tell(
            f"It is past the window, so each passage is read on first use. To read all now: byheart packs warm {name!r}"
        )
    return None


def search(
    query: str,
    packs: Annotated[list[str], typer.Option("--pack", "-p", metavar="PACK", help="Or auto. Repeatable.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many passages to show.")] = 5,
    as_json: options.Json = False,
) -> None:
    """Show the passages that match, without loading a language model."""
    from byheart.packs import search as search_packs
    from byheart.runtime.answer import Source
    from byheart.runtime.packing import open_packs

    if not query.strip():
        raise InputError("The query is empty. Give some text.")
    with open_home() as (_, library):
        named, candidates = open_packs([library], packs)
        hits = search_packs(list(dict.fromkeys(named + candidates)), query, limit)
    if as_json:
        print_json([{**vars(Source.of(hit)), "score": hit.score, "text": hit.passage.text} for hit in hits])
    elif hits:
        say("\n\n".join(f"{place(Source.of(hit))}\n{hit.passage.text}" for hit in hits))
    if not hits:
        tell("Nothing in the pack matches.")


@app.command("list")
def list_packs(as_json: options.Json = False) -> None:
    """List the packs."""
    from byheart.runtime.packing import describe_pack

    packs, faults = [], []
    with open_home() as (store, library):
        for name in library.names():
            try:
                packs.append(describe_pack(store, library.open(name)))
            except StoreError as error:
                faults.append(str(error))
    for fault in dict.fromkeys(faults):
        tell(fault)
    if as_json:
        return print_json(packs)
    rows = ([p["name"], len(p["files"]), p["tokens"] or "-", size(p["bytes"]), p["description"]] for p in packs)
    empty = "No pack can be listed." if faults else "No packs yet. Make one with `byheart read NAME PATH`."
    return print_table(["name", "files", "tokens", "pages", "description"], rows, empty=empty)


@app.command()
def show(name: str, as_json: options.Json = False) -> None:
    """Show a pack's files, and its size for each model that has read it."""
    from byheart.runtime.packing import describe_pack

    with open_home() as (store, library):
        pack = describe_pack(store, library.open(name))
    if as_json:
        return print_json(pack)
    models = [f"{m['model']} ({m['attached']}, {size(m['bytes'])})" for m in pack["models"]]
    return print_fields({**pack, "models": models})


@app.command()
def remove(names: list[str], as_json: options.Json = False) -> None:
    """Remove packs, with all that was derived from them."""
    from byheart.runtime.packing import remove_pack

    with open_home() as (store, library):
        for name in names:
            remove_pack(store, library, name)
            tell(f"Removed the pack {name!r}.")
    if as_json:
        print_json({"removed": names})


@app.command()
def warm(
    names: Annotated[list[str] | None, typer.Argument(help="The packs. [default: the role's, or else all]")] = None,
    model: options.ModelName = None,
    role: options.ReadingRole = None,
    ray: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Spread passages over a Ray cluster.")] = None,
    pages: options.Pages = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    as_json: options.Json = False,
) -> None:
    """Read packs ahead of their questions. An interrupted run goes on where it stopped."""
    from byheart.runtime.packing import AUTO

    def announce(estimate: "Estimate") -> None:
        minutes = f"{estimate.seconds / 60:,.0f} minutes" if estimate.seconds > 100 else f"{estimate.seconds:.0f} s"
        meter.stop()
        tell(f"{estimate.tokens:,} tokens to read: about {minutes}, and {size(estimate.bytes)} of disk.")

    done = []
    with open_host(model, pages=pages, threads=threads, gpu_layers=gpu_layers) as host, Meter() as meter:
        reader = host.reading_role(role).role
        own = reader.packs if reader and AUTO not in reader.packs else ()
        if not (packs := names or own or host.library.names()):
            raise InputError("There are no packs to read. Make one with `byheart read NAME PATH`.")
        started = time.monotonic()
        if ray is None:
            warmed = host.warm(packs, role, meter, announce)
        else:
            from byheart import cluster

            warmed = cluster.warm(host, ray, packs, role, meter, announce)
        for pack in warmed:
            meter.stop()
            done.append(dataclasses.asdict(pack))
            if not as_json:
                say(_summary(pack, time.monotonic() - started))
            started = time.monotonic()
    if as_json:
        print_json(done)


@app.command()
def export(
    name: str,
    file: Path,
    segments: Annotated[bool, typer.Option(help="Include the pages that models have read.")] = True,
    as_json: options.Json = False,
) -> None:
    """Write a pack to one file, for another machine."""
    from byheart.runtime.exchange import export_pack

    with open_home() as (store, library):
        count = export_pack(store, library.open(name), file, with_segments=segments)
    written = file.stat().st_size
    if as_json:
        return print_json({"name": name, "file": file, "segments": count, "bytes": written})
    return say(f"Wrote {file}: {size(written)}, with {count} segments.")


@app.command("import")
def import_(
    source: Annotated[Path, typer.Argument(help="An exported pack, a triple pack, or a library of triple packs.")],
    name: Annotated[str | None, typer.Option(help="Another name for the pack.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a pack of the same name.")] = False,
    as_json: options.Json = False,
) -> None:
    """Add packs that were made elsewhere."""
    from byheart.runtime.exchange import import_packs

    with open_home() as (store, library), Meter() as meter:
        counts, faults = import_packs(store, library, source, name, replace=replace, report=meter)
    for fault in faults:
        tell(fault)
    if as_json:
        return print_json([{"name": pack, "segments": count} for pack, count in counts.items()])
    return say("\n".join(f"Imported {pack!r}, with {count} segments." for pack, count in counts.items()))


def _summary(pack: "Pack", seconds: float) -> str:
    return (
        f"{pack.name}: {pack.tokens:,} tokens in {len(pack.files):,} file{'s' * (len(pack.files) != 1)}, "
        f"{pack.read_tokens:,} read now, {size(pack.bytes)} of pages, {seconds:.1f} s."
    )
