"""The files of a LoRA adapter, and which models it fits."""

import os
from contextlib import suppress
from pathlib import Path

from byheart.errors import ModelError
from byheart.models.discovery import snapshots
from byheart.models.header import Header, read_header
from byheart.models.names import split_hub

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
_PRESET_WIDTHS = {576: "smollm2-135m", 960: "smollm2-360m"}  # no matrix of the default model has a side of these


def preset_for_adapter(name: str) -> str | None:
    """Guess from its matrices' shapes which preset a local adapter was made for. Never uses the network."""
    from byheart.models.safetensors import read_tensors

    repo, file = split_hub(name) or ("", "")
    folders = snapshots(repo) if repo else []
    ggufs = [place for folder in folders for place in folder.glob(file or "*.gguf")]
    for place in [Path(os.path.expanduser(name)), *ggufs, *folders]:
        with suppress(ModelError):
            if os.path.isfile(place):
                shapes = list(read_header(place).shapes.values())
            else:
                shapes = [tensor.shape for tensor in read_tensors(place / WEIGHTS).values()]
            return next((_PRESET_WIDTHS[size] for shape in shapes for size in shape if size in _PRESET_WIDTHS), None)
    return None


def check_fit(name: str, adapter: Header, model: Header) -> None:
    if reason := _mismatch(adapter, model):
        raise ModelError(f"The adapter {name} does not fit the model: {reason}. Use the model it was trained on.")


def _mismatch(adapter: Header, model: Header) -> str | None:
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
