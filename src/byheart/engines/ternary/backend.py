"""Finds, describes and loads a ternary checkpoint."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from byheart import models
from byheart._ternary import Operations
from byheart.engines.backend import Backend
from byheart.engines.base import Engine
from byheart.engines.json_tokenizer import JsonTokenizer
from byheart.engines.ternary.checkpoint import Checkpoint
from byheart.engines.ternary.config import read_config
from byheart.engines.ternary.detection import WEIGHT_FILES, folder_of, weights_file
from byheart.engines.ternary.llama import LlamaEngine
from byheart.engines.ternary.network import Network
from byheart.engines.ternary.ttt import DEFAULT_WINDOW, TttEngine
from byheart.errors import ModelError
from byheart.memories import STATES, TTT
from byheart.pages import choose_kernels


class TernaryBackend(Backend):
    """The model's name is a path, so nothing is ever downloaded."""

    memory_kind = TTT

    def locate(self) -> Path:
        folder = folder_of(self.name)
        read_config(folder)  # which says what is wrong with a folder that is no checkpoint
        return folder

    def load(self) -> Engine:
        folder, settings = self.locate(), self.settings
        config, path = read_config(folder), _weights(folder)
        operations = Operations(choose_kernels(settings.kernels), settings.threads)
        digest = models.digest(path, settings.home)
        notes = ["GPU layers were asked for, but ternary models run on the CPU."] if settings.gpu_layers else []
        network = Network(config, Checkpoint(path), operations, notes)
        if models.digest(path, settings.home) != digest:  # its pages would be stored under the old file's digest
            raise ModelError(f"{path} changed while it was being loaded. Ask again.")
        kind = TttEngine if config.arch == "ttt" else LlamaEngine
        return kind(network, JsonTokenizer(folder, config.vocabulary), digest, settings)

    def describe(self) -> dict[str, Any]:
        folder = self.locate()
        config = read_config(folder)
        parameters, size = Checkpoint(_weights(folder)).measure()
        return {
            "path": str(folder),
            "bytes": size,
            "architecture": config.arch,
            "parameters": parameters,
            "layers": config.layers,
            "window": DEFAULT_WINDOW if config.arch == "ttt" else config.positions,
            "weights": "ternary",
            "has_template": bool(self.chat_template()),
        }

    def digests(self) -> Iterator[str]:
        """Yield that of the weights alone, so that other files in the folder, such as exported memories, do no harm."""
        yield models.digest(_weights(folder_of(self.name)), self.settings.home)

    def find_memory(self, folder: Path) -> Path:
        return folder / STATES

    def state_shape(self) -> tuple[int, int] | None:
        config = read_config(self.locate())
        return (config.layers, config.state_size) if config.arch == "ttt" else None


def _weights(folder: Path) -> Path:
    if path := weights_file(folder):
        return path
    raise ModelError(f"{folder} has no {' or '.join(WEIGHT_FILES)}. Download or save the model again.")
