"""The engines that run the weights, behind the protocol in `base`."""

import importlib
from collections.abc import Callable
from pathlib import Path

from byheart import models
from byheart.engines.base import Engine
from byheart.libraries import import_llama
from byheart.models.conversions import origin
from byheart.settings import Settings


def open_engine(settings: Settings, *, download: bool = True, progress: Callable[[str], None] | None = None) -> Engine:
    """Load the model that the settings name."""
    name = models.parse_name(settings.model)
    if name.engine != "llamacpp":
        package = importlib.import_module(f"{__name__}.{name.engine}")
        engine: Engine = package.open_engine(name.name, settings, download=download, progress=progress)
        return engine
    path = models.resolve(name.name, settings.home, download=download, progress=progress)
    import_llama()
    from byheart.engines import llamacpp

    engine = llamacpp.open_engine(path, settings, progress)
    engine.origin = origin(path, settings.home)
    return engine


def describe_build() -> tuple[dict[str, str], bool]:
    """The versions of llama.cpp's parts, and whether it has a GPU."""
    import_llama()
    from byheart.engines import llamacpp

    return llamacpp.versions(), llamacpp.has_gpu()


def describe_reuse(path: Path, settings: Settings) -> str:
    """The way of reuse that a model will get, as far as is known without loading it."""
    import_llama()
    from byheart.engines import llamacpp

    return llamacpp.expected_reuse(path, settings)


def describe_matmul_share(path: Path, settings: Settings) -> float | None:
    """The `matmul_share` that a model will get. None before its self-check has run."""
    import_llama()
    from byheart.engines import llamacpp

    return llamacpp.expected_matmul_share(path, settings)
