"""A model's files, whatever its engine: what `byheart models` shows, pulls and removes."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from byheart import models
from byheart.errors import ModelError
from byheart.models.folders import resolve_folder
from byheart.models.safetensors import read_json, read_tensors, weight_files
from byheart.models.tokenizer_files import chat_templates, tokenizer_config


def describe(model: str, home: Path) -> dict[str, Any]:
    name = _parse(model, "show")
    if name.engine == "ternary":
        from byheart.engines import ternary

        return ternary.describe(name.name)
    if name.engine == "transformers":
        return _describe_folder(resolve_folder(name.name, download=False))
    return models.describe(models.resolve(name.name, home, download=False))


def fetch(model: str, home: Path, progress: Callable[[str], None]) -> Path:
    name = _parse(model, "pull")
    if name.engine == "ternary":
        return Path(describe(model, home)["path"])
    if name.engine == "transformers":
        return resolve_folder(name.name, progress=progress)
    return models.resolve(name.name, home, progress=progress)


def remove(model: str, home: Path) -> None:
    name = _parse(model, "rm")
    if name.engine != "llamacpp":
        path = describe(model, home)["path"]
        raise ModelError(f"{model} was not imported by byheart: it is {path}. Remove it there if you wish.")
    models.remove_model(name.name, home)


def _parse(model: str, ollama_command: str) -> models.ModelName:
    name = models.parse_name(model)
    if name.engine == "ollama":
        raise ModelError(f"The files of {model} are Ollama's. Use `ollama {ollama_command} {name.name}`.")
    return name


def _describe_folder(folder: Path) -> dict[str, Any]:
    config, files = read_json(folder / "config.json"), [folder / name for name in weight_files(folder)]
    config = (config.get("text_config") or {}) | config
    parameters = None
    with suppress(ModelError):  # the shapes of quantised tensors do not tell
        parameters = sum(math.prod(tensor.shape) for file in files for tensor in read_tensors(file).values())
    return {
        "path": str(folder),
        "bytes": sum(file.stat().st_size for file in files),
        "architecture": config.get("model_type"),
        "parameters": parameters,
        "layers": config.get("num_hidden_layers"),
        "window": config.get("max_position_embeddings"),
        "weights": config.get("dtype") or config.get("torch_dtype") or "unknown",
        "has_template": bool(chat_templates(folder, tokenizer_config(folder)).get("default")),
    }
