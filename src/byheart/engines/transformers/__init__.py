"""The transformers engine: PyTorch runs the weights, and attention runs on our pages."""

from collections.abc import Callable
from importlib.util import find_spec

from byheart.engines.base import Engine
from byheart.errors import ModelError
from byheart.settings import Settings


def require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        raise ModelError("This needs PyTorch, transformers and PEFT. Run: pip install 'byheart[transformers]'")


def open_engine(
    name: str, settings: Settings, *, download: bool = True, progress: Callable[[str], None] | None = None
) -> Engine:
    require_extra()
    from byheart.engines.transformers.engine import TransformersEngine
    from byheart.engines.transformers.loading import read_config
    from byheart.models.folders import resolve_folder

    folder = resolve_folder(
        name,
        download=download,
        progress=progress,
        code=settings.remote_code,
        check=lambda folder: read_config(folder, settings),
    )
    return TransformersEngine(folder, settings)
