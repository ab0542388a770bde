"""The ternary engine: checkpoints in Bit-TTT's format, on integer kernels of our own and without PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from byheart import models
from byheart._ternary import Operations
from byheart.engines.base import Engine
from byheart.engines.json_tokenizer import JsonTokenizer
from byheart.engines.ternary.checkpoint import Checkpoint
from byheart.engines.ternary.config import read_config
from byheart.engines.ternary.llama import LlamaEngine
from byheart.engines.ternary.network import Network
from byheart.engines.ternary.ttt import DEFAULT_WINDOW, TttEngine
from byheart.errors import ModelError
from byheart.models.ternary import WEIGHT_FILES, folder_of, weights_file
from byheart.models.tokenizer_files import chat_templates, tokenizer_config
from byheart.pages import choose_kernels
from byheart.settings import Settings


def open_engine(
    name: str, settings: Settings, *, download: bool = True, progress: Callable[[str], None] | None = None
) -> Engine:
    """`name` is a path, so nothing is ever downloaded."""
    folder = folder_of(name)
    config, path = read_config(folder), _weights(folder)
    operations = Operations(choose_kernels(settings.kernels), settings.threads)
    digest = models.digest(path, settings.home)
    network = Network(config, Checkpoint(path), operations)
    if models.digest(path, settings.home) != digest:  # its pages would be stored under the old file's digest
        raise ModelError(f"{path} changed while it was being loaded. Ask again.")
    if settings.gpu_layers:
        network.notes.append("GPU layers were asked for, but ternary models run on the CPU.")
    kind = TttEngine if config.arch == "ttt" else LlamaEngine
    return kind(network, JsonTokenizer(folder, config.vocabulary), digest, settings)


def describe(name: str | Path) -> dict[str, Any]:
    """As `models.describe` does for a GGUF, and without loading. Its bytes are about those that it takes in memory."""
    folder = folder_of(str(name))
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
        "has_template": bool(chat_templates(folder, tokenizer_config(folder)).get("default")),
    }


def weights_digest(name: str | Path, home: Path) -> str:
    """What a memory is tied to. Other files in the folder, such as exported memories, do not change it."""
    return models.digest(_weights(folder_of(str(name))), home)


def state_shape(name: str | Path) -> tuple[int, int] | None:
    """The count of layers and the size of each one's state. A `llama` model has none."""
    config = read_config(folder_of(str(name)))
    return (config.layers, config.state_size) if config.arch == "ttt" else None


def _weights(folder: Path) -> Path:
    if path := weights_file(folder):
        return path
    raise ModelError(f"{folder} has no {' or '.join(WEIGHT_FILES)}. Download or save the model again.")
