"""Finds a model on an Ollama server, and makes its runner."""

from pathlib import Path
from typing import Any

from byheart.errors import ModelError
from byheart.ollama.model import OllamaModel
from byheart.ollama.runner import OllamaRunner
from byheart.runtime.base import BaseRunner, RemoteBackend
from byheart.store import Store


class OllamaBackend(RemoteBackend):
    def open_runner(self, store: Store, queue_limit: int | None) -> BaseRunner:
        return OllamaRunner(OllamaModel(self.name, self.settings), self.settings, store, queue_limit)

    def check(self) -> dict[str, Any]:
        model = OllamaModel(self.name, self.settings)  # which asks the server, and loads nothing
        return {"reuse": f"none, since Ollama {model.version} at {model.client.address} offers no cache"}

    def listing(self) -> dict[str, Any]:
        model = OllamaModel(self.name, self.settings)
        details, info = model.about["details"], model.about.get("model_info") or {}
        family = details.get("family", "")
        return {
            **{field: model.about.get(field, "") for field in ("template", "modified_at")},
            "details": details | {"parent_model": ""},  # which is a path
            "capabilities": [each for each in ("completion", "tools", "thinking") if each in model.capabilities],
            "architecture": family,
            "parameters": info.get("general.parameter_count"),
            "layers": info.get(f"{family}.block_count"),
            "window": model.window,
            "bytes": 0,
        }

    def locate(self) -> Path:
        raise self._not_ours("pull")

    def describe(self) -> dict[str, Any]:
        raise self._not_ours("show")

    def remove(self) -> None:
        raise self._not_ours("rm")

    def _not_ours(self, command: str) -> ModelError:
        return ModelError(f"The files of ollama:{self.name} are Ollama's. Use `ollama {command} {self.name}`.")
