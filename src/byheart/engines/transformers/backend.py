"""Finds, describes and loads a folder of safetensors. PyTorch is not imported until it is loaded."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from byheart.engines.backend import Backend
from byheart.engines.base import Engine
from byheart.engines.transformers import require_extra
from byheart.errors import ModelError
from byheart.models.folders import resolve_folder, resolve_peft
from byheart.models.safetensors import read_json, read_tensors, weight_files


class TransformersBackend(Backend):
    def locate(self, check: Callable[[Path], object] | None = None) -> Path:
        code = self.settings.remote_code
        return resolve_folder(self.name, download=self.download, progress=self.progress, code=code, check=check)

    def load(self) -> Engine:
        require_extra()
        from byheart.engines.transformers.engine import TransformersEngine
        from byheart.engines.transformers.loading import read_config

        return TransformersEngine(self.locate(lambda folder: read_config(folder, self.settings)), self.settings)

    def describe(self) -> dict[str, Any]:
        folder = self.locate()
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
            "has_template": bool(self.chat_template()),
        }

    def check(self) -> dict[str, Any]:
        require_extra()
        return super().check()

    def find_adapter(self, name: str) -> Path:
        return resolve_peft(name, download=self.download)
