"""From an adapter's name to a GGUF LoRA file that fits a model."""

import os
from contextlib import suppress
from pathlib import Path

from byheart.errors import ModelError
from byheart.models.conversions import Conversion
from byheart.models.header import Header, read_header, read_model
from byheart.models.installed import snapshots
from byheart.models.lookup import cached_file, choose
from byheart.models.names import split_hub
from byheart.models.safetensors import read_tensors

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
_PRESET_WIDTHS = {576: "smollm2-135m", 960: "smollm2-360m"}  # no matrix of the default model has a side of these


def resolve_adapter(name: str, model: Path, home: Path, *, download: bool = True) -> Path:
    """A GGUF file, hub file, PEFT folder or hub id, as a GGUF LoRA that is checked against `model`."""
    base = read_model(model)
    path = _find(name, base, home, download)
    adapter = read_header(path)
    if adapter.fields.get("general.type") != "adapter" or adapter.fields.get("adapter.type") != "lora":
        raise ModelError(f"{name} is not a LoRA adapter. Give a GGUF LoRA file or a PEFT folder.")
    if "adapter.alora.invocation_tokens" in adapter.fields:
        raise ModelError(f"The adapter {name} is an activated LoRA, which is not supported. Use a plain LoRA.")
    check_fit(name, adapter, base)
    return path


def preset_for_adapter(name: str) -> str | None:
    """The preset that an adapter on this machine was made for, where its matrices tell. Never uses the network."""
    repo, file = split_hub(name) or ("", "")
    cached = [place for snapshot in snapshots(repo) for place in snapshot.glob(file or "*.gguf")] if repo else []
    for place in [Path(os.path.expanduser(name)), *cached, *(snapshots(repo) if repo else [])]:
        with suppress(ModelError):
            if os.path.isfile(place):
                shapes = list(read_header(place).shapes.values())
            else:
                shapes = [tensor.shape for tensor in read_tensors(place / WEIGHTS).values()]
            return next((_PRESET_WIDTHS[size] for shape in shapes for size in shape if size in _PRESET_WIDTHS), None)
    return None


def check_fit(name: str, adapter: Header, model: Header) -> None:
    if reason := _misfit(adapter, model):
        raise ModelError(f"The adapter {name} does not fit the model: {reason}. Use the model it was trained on.")


def _misfit(adapter: Header, model: Header) -> str | None:
    if adapter.architecture != model.architecture:
        return f"it is for {adapter.architecture}, and the model is {model.architecture}"
    layers, wanted = adapter.setting("block_count"), model.setting("block_count")
    if layers not in (None, wanted):
        return f"it is for {layers} layers, and the model has {wanted}"
    for target in sorted({key.removesuffix(".lora_a").removesuffix(".lora_b") for key in adapter.shapes}):
        a, b = adapter.shapes.get(f"{target}.lora_a", ()), adapter.shapes.get(f"{target}.lora_b", ())
        if target not in model.shapes:
            return f"the model has no {target}"
        if min(len(a), len(b)) < 2:
            return f"its {target} is not a pair of LoRA matrices"
        if target == "token_embd.weight":  # llama.cpp stores this pair the other way round
            a, b = b[::-1], a
        if (b[-2], a[-1]) != model.shapes[target][-2:] or a[-2] != b[-1]:
            return f"its {target} is {(b[-2], a[-1])}, and the model's is {model.shapes[target]}"
    return None if adapter.shapes else "it has no weights"


def _find(name: str, model: Header, home: Path, download: bool) -> Path:
    path = Path(os.path.expanduser(name)).absolute()
    if os.path.isfile(path):
        return path
    local = os.path.isfile(path / CONFIG)
    repo, file = ("", "") if local else split_hub(name) or ("", "")
    if not local and not repo:
        raise ModelError(f"There is no adapter {name!r}. Give a GGUF file, a folder with {CONFIG}, or a hub id.")
    if file and (cached := cached_file(repo, file)):
        return cached
    # The conversion depends on the model's layout, and not on its weights.
    layout = [model.architecture, model.setting("block_count"), model.setting("attention.head_count")]
    conversion = Conversion(home / "models" / "adapters", repo or os.path.realpath(path), "-".join(map(str, layout)))
    if not file and conversion.is_current():
        return conversion.path
    if not download:
        raise ModelError(f"The adapter {name} is not downloaded or converted yet. Ask with it once.")
    source = _download(repo, file) if repo else path
    if source.is_file():
        return source
    from byheart.models.importer.peft import write_adapter

    return conversion.make(source, lambda target: write_adapter(source, target, name, model))


def _download(repo: str, file: str) -> Path:
    """A GGUF file, or a PEFT folder."""
    from byheart.models import hub

    files = [file] if file else hub.files(repo, CONFIG)
    if CONFIG in files:
        return hub.fetch(repo, [name for name in (CONFIG, WEIGHTS) if name in files], lambda line: None)
    if not any(name.endswith(".gguf") for name in files):
        raise ModelError(f"{repo} has no {CONFIG} and no GGUF file. Give a repository that holds an adapter.")
    return hub.fetch_gguf(repo, choose(files, "", repo), lambda line: None)
