"""Exporting memories, and importing them once they are known to fit their model."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from byheart.app.host import Host
from byheart.app.memories.adapter import require_own_weights
from byheart.app.memories.manager import commit, convert, empty_memory, on_model, require_states
from byheart.engines.registry import parse_name
from byheart.engines.ternary.states import read_states, write_states
from byheart.errors import ByheartError, InputError, ModelError
from byheart.memories import GGUF, STATES, TTT, Memory
from byheart.memories.archive import read_label, unpack, write_archive
from byheart.models.adapters import CONFIG, WEIGHTS
from byheart.models.names import PRESETS, split_weights
from byheart.models.safetensors import read_json, read_tensors, reading

# All that is kept of an imported adapter's settings. Others name paths, code or patterns.
_PLAIN = ("peft_type", "task_type", "r", "lora_alpha", "use_rslora", "target_modules", "layers_to_transform")


def export_memory(host: Host, name: str, target: Path, *, force: bool = False) -> None:
    memory = host.memories.open(name)
    write_archive(memory, host.memories.folder(memory), target, force=force)


def import_memory(host: Host, source: Path, name: str | None = None, *, replacing: bool = False) -> Memory:
    """Everything is checked against the model before the memory of that name changes."""
    kind, label = read_label(source)
    name = name or (label.name if label else source.stem)
    with host.memories.changing(name, host.progress) as change:
        if name in host.memories.names() and not replacing:
            raise InputError(f"There is a memory named {name!r} already. Add --replace, or give another --name.")
        if label:
            memory = _on_own_model(host, Memory(name, kind, label.model, label.weights, label.tokens, label.files))
        else:
            model = next(_models(host, name))
            require_states(on_model(host, model), f"{source} is the memory of a ternary ttt model")
            memory = empty_memory(host, name, model)
        draft = change.draft()
        if kind == TTT:
            write_states(draft / STATES, read_states(source, require_states(on_model(host, memory.model))))
        else:
            assert label
            unpack(source, label, draft)
            try:
                _make_plain(draft, name)
                convert(draft, draft / GGUF, name, on_model(host, memory.model))
            except ModelError as error:
                cause = str(error).replace(f"{draft}{os.sep}", "its ")
                raise InputError(f"Cannot import {source}: {cause}") from error
        return commit(host, change, memory)


def _models(host: Host, name: str, claimed: str = "") -> Iterator[str]:
    """The models that an imported memory may be for, the likeliest first."""
    if host.model:
        yield host.model
        return
    if claimed and not parse_name(claimed).name.startswith(("//", "\\\\")):  # a share on another machine
        yield claimed
    with suppress(ByheartError):
        if former := host.memories.find(name):
            yield former.model
    yield host.settings.model


def _on_own_model(host: Host, memory: Memory) -> Memory:
    """The memory with its model as it is known here. A file can start the download of a preset, and of no other."""
    faults = []
    for model in _models(host, memory.name, memory.model):
        download = bool(host.model) or (model == memory.model and split_weights(model)[0] in PRESETS)
        try:
            require_own_weights(memory, on_model(host, model), download=download, progress=host.progress)
            here = empty_memory(host, memory.name, model, download=download)
        except ByheartError as error:
            faults.append(error)
            continue
        if here.kind == memory.kind:
            return replace(memory, model=here.model, weights=here.weights)
    if host.model and faults:
        raise faults[0]
    raise InputError(
        f"The memory {memory.name!r} was learned on weights that are not found here: those of {memory.model}. "
        "Name that model with -m."
    )


def _make_plain(folder: Path, name: str) -> None:
    """Refuse an adapter that lacks a layer or has a number that is not finite, and keep only its plain settings."""
    config, tensors = read_json(folder / CONFIG), read_tensors(folder / WEIGHTS)
    with reading(folder / WEIGHTS):
        if not all(np.isfinite(tensor.read()).all() for tensor in tensors.values()):
            raise ValueError(WEIGHTS)
    with reading(folder / CONFIG):
        # As a string, the targets would be a pattern.
        if not isinstance(targets := config["target_modules"], list) or not np.isfinite(config["lora_alpha"]):
            raise ValueError(CONFIG)
        found = {match.groups() for key in tensors if (match := re.search(r"\.(\d+)\..*?(\w+)\.lora_A", key))}
        for layer, target in product(config.get("layers_to_transform") or {layer for layer, _ in found}, targets):
            if (str(layer), target) not in found:
                raise ModelError(f"The memory {name!r} lacks part of layer {int(layer)}. Export it again.")
    (folder / CONFIG).write_text(json.dumps({key: config[key] for key in _PLAIN if key in config}))
