"""The health of an installation, found without downloading or loading a model."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any, TypeVar

from byheart import __version__, models
from byheart.app.packs.manager import open_packs
from byheart.app.pool import AnyRunner, require_local, weigh
from byheart.app.roles import AUTO, Choice, Roles
from byheart.app.router import Classifier
from byheart.engines import describe_build, describe_matmul_share, describe_reuse
from byheart.errors import ByheartError, ModelError
from byheart.memories import MemoryStore
from byheart.models.conversions import Conversion
from byheart.models.lookup import Remote, locate
from byheart.models.names import split_hub
from byheart.packs import PackStore, embedding_ready
from byheart.pages import PageFormat, choose_kernels
from byheart.settings import Settings
from byheart.store import Store

Loaded = Sequence[tuple[AnyRunner, int]]
Found = TypeVar("Found")


def report(settings: Settings, loaded: Loaded = ()) -> dict[str, Any]:
    """`problems` are broken and make `ok` false; `warnings` work, but not as well as they could."""
    problems: list[str] = []
    warnings: list[str] = []
    found: dict[str, Any] = {"kernels": None, "gpu": None, "store": None, "model": None, "roles": [], "router": None}
    versions = {"byheart": __version__, "python": platform.python_version()}
    with _noting(problems):
        found["kernels"] = choose_kernels(settings.kernels)
        PageFormat.parse(settings.pages)
    with _noting(problems):
        build_versions, found["gpu"] = describe_build()
        versions |= build_versions
    if settings.gpu_layers and not found["gpu"]:
        warnings.append("GPU layers are asked for, but llama.cpp has no GPU. See docs/reference/gpu.md.")
    with _noting(problems):
        found["store"] = _store(settings, problems)
    with _noting(problems):
        roles = Roles(settings)
        found["model"] = describe_role(roles, roles.choose(None, ""), loaded)
        found["roles"] = [describe_role(roles, roles.choose(name, ""), loaded) for name in roles.names()]
        problems += found["model"]["errors"]
        problems += [f"Role {role['name']}: {error}" for role in found["roles"] for error in role["errors"]]
        found["router"] = _router(settings, warnings)
        if settings.role and settings.role.casefold() != AUTO:
            roles.get(settings.role)
    return {
        "ok": not problems,
        "problems": problems,
        "warnings": warnings,
        "versions": versions,
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": settings.threads,
        "home": str(settings.home),
        **found,
        "loaded": [{"model": runner.name, "bytes": size} for runner, size in loaded],
    }


def describe_role(roles: Roles, choice: Choice, loaded: Loaded = ()) -> dict[str, Any]:
    """A role's files and its state: "loaded", "ready", "not downloaded" or "broken"."""
    role, settings = choice.role, roles.settings(choice)
    name = models.parse_name(settings.model)
    errors: list[str] = []
    files: dict[str, Any] = {"model_file": None, "adapter_file": None, "reuse": None, "matmul_share": None}
    here = False
    with _noting(errors):
        if name.engine == "ollama":
            files["reuse"], here = _describe_ollama(name.name, settings), True
        elif name.engine != "llamacpp":
            here = bool(_downloaded(lambda: weigh(settings, download=False)))
            if name.engine == "transformers" and not (find_spec("torch") and find_spec("transformers")):
                raise ModelError("The transformers engine is not installed. Run `pip install 'byheart[transformers]'`.")
        elif here := _model_is_here(name.name, settings):
            path = roles.model_path(choice)
            files |= {"model_file": str(path), "reuse": describe_reuse(path, settings)}
            files["matmul_share"] = describe_matmul_share(path, settings)
    if role and role.adapter:
        with _noting(errors):
            require_local(settings, "An adapter")
            files["adapter_file"] = _adapter_file(roles, choice, role.adapter, model_is_here=here)
        here = here and bool(files["adapter_file"])
    if role and role.memory:
        with _noting(errors):
            (roles.adapter if here else roles.with_memory)(choice)
    for pack in role.packs if role else ():
        with _noting(errors):
            open_packs([PackStore(settings.home)], [pack])
    running = any(models.parse_name(runner.settings.model) == name for runner, _ in loaded)
    return {
        "name": role and role.name,
        "state": "broken" if errors else "not downloaded" if not here else "loaded" if running else "ready",
        "model": name.name,
        "adapter": role and role.adapter,
        "memory": role and role.memory,
        "packs": list(role.packs) if role else [],
        **files,
        "errors": errors,
    }


def _model_is_here(name: str, settings: Settings) -> bool:
    place = locate(name, settings.home)
    return place.is_current() if isinstance(place, Conversion) else not isinstance(place, Remote)


def _describe_ollama(name: str, settings: Settings) -> str:
    """This asks the server, which loads nothing."""
    from byheart.ollama.model import OllamaModel

    model = OllamaModel(name, settings)
    return f"none, since Ollama {model.version} at {model.client.address} offers no cache"


def _downloaded(find: Callable[[], Found]) -> Found | None:
    try:
        return find()
    except ModelError as error:
        if "not downloaded" not in str(error):
            raise
        return None


def _adapter_file(roles: Roles, choice: Choice, name: str, *, model_is_here: bool) -> str | None:
    """None for an adapter that is still to be downloaded, or cannot be checked before its model is."""
    on_disk = os.path.exists(os.path.expanduser(name))
    if not on_disk and not split_hub(name):
        raise ModelError(f"There is no adapter {name!r}. Correct the path, or give a hub id.")
    if not model_is_here:
        return None
    adapter = roles.adapter(choice) if on_disk else _downloaded(lambda: roles.adapter(choice))
    return str(adapter.path) if adapter else None


def _store(settings: Settings, problems: list[str]) -> dict[str, Any]:
    nearest = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        problems.append(f"Cannot write in {nearest}. Correct its permissions, or set BYHEART_HOME.")
    pack_store = PackStore(settings.home)
    for name in pack_store.names():
        with _noting(problems):
            pack_store.open(name)
    memories = MemoryStore(settings.home)
    listed, faults = memories.all()
    problems += map(str, faults)
    for memory in listed:
        with _noting(problems):
            memories.open(memory.name)
    with closing(Store(settings.home, settings.quota)) as store:
        usage, free_bytes = store.usage(), store.disk_free_bytes()
        on_disk = [path.stat().st_size for path in store.folder.glob("*.seg") if path.is_file()]
    if settings.store and free_bytes <= 0:
        problems.append("The disk has no room for pages. Free some space, or set BYHEART_HOME.")
    if sum(on_disk) < usage["bytes"]:
        problems.append("Some segments are missing or cut short. Run `byheart store verify`.")
    fields = {name: usage[name] for name in ("segments", "bytes", "quota")}
    return {"on": settings.store, "packs": len(pack_store.names()), **fields, "disk_room_bytes": max(free_bytes, 0)}


def _router(settings: Settings, warnings: list[str]) -> str:
    roles = list(settings.roles.values())
    classifier = Classifier.load(settings.home)
    if not (classifier or any(role.examples for role in roles)):
        return "not trained"
    if not embedding_ready():
        warnings.append("The classifier's embedding model is not downloaded. Run `byheart roles train` with a network.")
    return "trained" if classifier and not classifier.is_outdated(roles) else "trains on first use"


@contextmanager
def _noting(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except (ByheartError, OSError) as error:
        errors.append(str(error))
