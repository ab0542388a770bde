"""Loads the model into PyTorch, and loads and saves an adapter as a PEFT folder."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers

from byheart.engines.transformers import loading
from byheart.errors import ModelError
from byheart.files import replacing
from byheart.jobs.learning.model import MODULES, Matrices
from byheart.models.adapters import CONFIG, WEIGHTS
from byheart.models.safetensors import read_tensors, write_tensors
from byheart.settings import Settings


def load_model(source: Path, settings: Settings) -> Any:
    """Load the model in bfloat16 where the hardware has that, or else float32: float16 would lose the gradients."""
    torch.set_num_threads(settings.threads)
    device = loading.choose_device(settings)
    dtype = loading.choose_dtype(transformers.PreTrainedConfig(dtype=torch.bfloat16), device, settings.dtype)
    name = "bfloat16" if dtype == torch.bfloat16 else "float32"
    if source.is_dir():
        config = loading.read_config(source, settings)
        model = loading.load_model(source, config, settings.model_copy(update={"dtype": name}))
    else:
        remedy = "Learn with the model's safetensors: give its folder or its Hugging Face id."
        with loading.library_errors(f"PyTorch cannot load {source}", remedy):
            load = transformers.AutoModelForCausalLM.from_pretrained
            model = load(source.parent, gguf_file=source.name, dtype=getattr(torch, name), device_map=device)
    return model.eval().requires_grad_(False)


def load_adapter(folder: Path) -> Matrices:
    tensors = read_tensors(folder / WEIGHTS)
    layers = {int(number) for key in tensors for number in re.findall(r"\.layers\.(\d+)\.", key)}
    module = next((name for name in MODULES if any(f".{name}." in key for key in tensors)), "")
    if not layers or set(tensors) != {_key(layer, module, side) for layer in layers for side in "AB"}:
        raise ModelError(f"The adapter in {folder} is not one that `learn` wrote. Learn into a new memory.")
    a, b = ({layer: torch.from_numpy(tensors[_key(layer, module, side)].read()) for layer in layers} for side in "AB")
    return {layer: (a[layer], b[layer]) for layer in layers}


def save_adapter(folder: Path, module: str, matrices: Matrices) -> None:
    arrays = {
        _key(layer, module, side): matrix.detach().cpu().numpy()
        for layer, pair in matrices.items()
        for side, matrix in zip("AB", pair, strict=True)
    }
    rank = len(next(iter(arrays.values())))
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": rank}
    config |= {"target_modules": [module.rpartition(".")[2]], "layers_to_transform": sorted(matrices)}
    with replacing(folder / CONFIG) as temporary:
        temporary.write_text(json.dumps(config, indent=1))
    with replacing(folder / WEIGHTS) as temporary:
        write_tensors(temporary, arrays)


def _key(layer: int, module: str, side: str) -> str:
    return f"base_model.model.model.layers.{layer}.{module}.lora_{side}.weight"
