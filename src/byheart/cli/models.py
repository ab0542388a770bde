"""byheart models"""

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from byheart.cli import options
from byheart.cli.output import print_fields, print_json, print_table, say, size, tell, tell_loading

if TYPE_CHECKING:
    from byheart.engines.backend import Backend

app = typer.Typer(help="Presets, and the models on this machine.")


@app.command("list")
def list_models(as_json: options.Json = False) -> None:
    """List the presets and what is downloaded. This makes no network call."""
    from byheart import models
    from byheart.settings import load_settings

    entries = models.list_models(load_settings().home)
    if as_json:
        return print_json([{**dataclasses.asdict(entry), "downloaded": bool(entry.path)} for entry in entries])
    rows = ([entry.name, entry.source, size(entry.bytes) if entry.path else "not downloaded"] for entry in entries)
    return print_table(["name", "from", "size"], rows, empty="")


@app.command()
def show(name: str, as_json: options.Json = False) -> None:
    """Describe a model that is on this machine."""
    (print_json if as_json else print_fields)({"name": name, **_backend(name).describe()})


@app.command()
def pull(
    name: Annotated[str, typer.Argument(help="[default: the default model]")] = "", as_json: options.Json = False
) -> None:
    """Download and convert a model now, instead of on first use. Prints its path."""
    backend = _backend(name or None, download=True)
    name, path = backend.name, backend.locate()
    return print_json({"name": name, "path": path}) if as_json else say(str(path))


@app.command()
def remove(name: str, as_json: options.Json = False) -> None:
    """Remove a model that byheart converted."""
    _backend(name).remove()
    tell(f"Removed the model {name!r}.")
    if as_json:
        print_json({"removed": [name]})


def _backend(name: str | None, *, download: bool = False) -> "Backend":
    from byheart.engines.registry import find_backend
    from byheart.settings import load_settings

    return find_backend(load_settings(model=name), download=download, progress=tell_loading)
