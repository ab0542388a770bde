"""Changing memories, and keeping the store in step with them."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from byheart import models
from byheart.app.host import Host
from byheart.app.memories.adapter import weight_digests
from byheart.app.removal import purging
from byheart.engines.registry import find_backend, parse_name
from byheart.errors import InputError
from byheart.memories import TTT, Change, Memory, memory_tag
from byheart.models.header import read_model
from byheart.models.names import PRESETS, split_weights
from byheart.settings import Settings


def empty_memory(host: Host, name: str, model: str, *, download: bool = True) -> Memory:
    """Make a memory that is tied to the model's weights. It is not saved yet."""
    backend = find_backend(on_model(host, model))
    if backend.memory_kind == TTT:
        require_states(backend.settings)
        model = str(parse_name(model))
    elif backend.local:  # `weight_digests` refuses any other
        model = _from_anywhere(backend.name)
    digests = list(weight_digests(on_model(host, model), download=download, progress=host.progress))
    return Memory(name, backend.memory_kind, model, digests)


def on_model(host: Host, model: str) -> Settings:
    return host.settings.model_copy(update={"model": model})


def commit(host: Host, change: Change, memory: Memory, *, keep_former: bool = False) -> Memory:
    """Make the draft the memory's next revision, and remove the pages that were read under any other."""
    owner = memory_tag(memory.name)
    # Unless it only learns more, its traces may quote what it no longer knows.
    with nullcontext() if keep_former else purging(host.store, owner):
        memory = change.commit(memory, keep_former=keep_former)
    if keep_former:
        host.store.release(owner, keep={owner + memory.digest})
    return memory


def convert(folder: Path, target: Path, name: str, settings: Settings) -> None:
    """Write the PEFT adapter in `folder` as llama.cpp takes it."""
    from byheart.models.importer.peft import write_adapter

    write_adapter(folder, target, name, read_model(models.resolve(settings.model, settings.home, download=False)))


def remove_memory(host: Host, name: str) -> None:
    """Remove a memory and all that was derived from it."""
    with host.memories.changing(name, host.progress) as change, purging(host.store, memory_tag(name)):
        change.remove()


def reset_memory(host: Host, name: str) -> Memory:
    """Forget all that was learned. The memory keeps its name and its model."""
    with host.memories.changing(name, host.progress) as change:
        if not (memory := host.memories.find(name)):
            raise host.memories.unknown(name)
        change.draft()
        return commit(host, change, replace(memory, tokens=0, files=[], proof=None))


def require_states(
    settings: Settings, why: str = "Of ternary models, only those with ttt layers can learn"
) -> tuple[int, int]:
    """Return the shape of the model's states, or refuse a model that has none with `why`."""
    backend = find_backend(settings)
    if shape := backend.state_shape():
        return shape
    raise InputError(f"{why}, and {backend.name} is not one. Name one with -m.")


def _from_anywhere(name: str) -> str:
    """The name by which a model is found from any working directory."""
    base = split_weights(name)[0]
    on_disk = base.lower() not in PRESETS and any(os.path.exists(os.path.expanduser(each)) for each in (name, base))
    return os.path.abspath(os.path.expanduser(name)) if on_disk else name
