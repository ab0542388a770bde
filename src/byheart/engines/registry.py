"""The engines by name, and the way from a model's name to the one that runs it."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from byheart.engines.backend import Backend
from byheart.engines.base import Engine
from byheart.engines.ternary.detection import folder_of, is_ternary
from byheart.errors import InputError
from byheart.models.names import DEFAULT_MODEL, PRESETS
from byheart.settings import Settings

# The `Backend` for each prefix of `engine:name`. Its package is imported when a model needs it.
ENGINES = {
    "llamacpp": "byheart.engines.llamacpp.backend:LlamaCppBackend",
    "transformers": "byheart.engines.transformers.backend:TransformersBackend",
    "ternary": "byheart.engines.ternary.backend:TernaryBackend",
    "ollama": "byheart.ollama.backend:OllamaBackend",
}
DEFAULT_ENGINE = "llamacpp"


@dataclass(frozen=True)
class ModelName:
    engine: str
    name: str

    def __str__(self) -> str:
        return self.name if self.engine == DEFAULT_ENGINE else f"{self.engine}:{self.name}"


def parse_name(text: str | None) -> ModelName:
    """Split `[engine:]name`. Any other colon, as in `C:\\x.gguf` or `llama3.2:1b`, belongs to the name.

    The path of a ternary checkpoint needs no engine, and becomes that of its folder.
    """
    text = (text or "").strip()
    engine, colon, name = text.partition(":")
    if not colon or engine.lower() not in ENGINES:
        engine, name = "", text
    engine, name = engine.lower(), name.strip() or DEFAULT_MODEL
    may_be_folder = name.isprintable() and name.lower() not in PRESETS and not name.lower().endswith(".gguf")
    if may_be_folder and (engine == "ternary" or (not engine and is_ternary(folder_of(name)))):
        return ModelName("ternary", str(folder_of(name)))
    return ModelName(engine or DEFAULT_ENGINE, name)


def find_backend(
    settings: Settings, *, download: bool = False, progress: Callable[[str], None] | None = None
) -> Backend:
    """The backend for the model that the settings name. With `download`, it may fetch and convert files."""
    model = parse_name(settings.model)
    backend: Backend = pkgutil.resolve_name(ENGINES[model.engine])(model.name, settings, download, progress)
    return backend


def open_engine(settings: Settings, *, download: bool = True, progress: Callable[[str], None] | None = None) -> Engine:
    """Load the model that the settings name."""
    return find_backend(settings, download=download, progress=progress).load()


def require_local(settings: Settings, what: str) -> None:
    """Refuse `what`, which starts a sentence, for a model that another program runs."""
    if not find_backend(settings).local:
        engine = parse_name(settings.model).engine
        raise InputError(f"{what} needs a model that byheart runs itself. Name the model without `{engine}:`.")
