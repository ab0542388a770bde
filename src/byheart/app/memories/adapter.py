"""From a memory to the adapter that an engine takes, once the model is known to be the one that learned it."""

from collections.abc import Callable, Iterator
from pathlib import Path

from byheart import models
from byheart.app.pool import require_local
from byheart.engines.base import Adapter
from byheart.errors import InputError, ModelError
from byheart.memories import GGUF, STATES, TTT, Memory, MemoryStore, memory_tag
from byheart.models.conversions import origin
from byheart.models.folders import resolve_folder
from byheart.settings import Settings

Tell = Callable[[str], None] | None


def memory_adapter(
    memories: MemoryStore, memory: Memory, settings: Settings, *, download: bool = False, progress: Tell = None
) -> Adapter | None:
    """None for an empty memory. No file is stamped, since those of a revision never change."""
    require_own_weights(memory, settings, download=download, progress=progress)
    if not memory.checksums:
        return None
    path = memories.folder(memory)  # which is a PEFT folder
    if models.parse_name(settings.model).engine != "transformers":
        path /= STATES if memory.kind == TTT else GGUF
    return Adapter(path, memory.digest, name=memory.name, owner=memory_tag(memory.name))


def require_own_weights(memory: Memory, settings: Settings, *, download: bool, progress: Tell = None) -> None:
    try:
        if any(digest in memory.weights for digest in weights(settings, download=download, progress=progress)):
            return
    except ModelError as error:
        raise ModelError(f"The memory {memory.name!r} needs its model. {error}") from error
    # Without their folders, since a server's caller may be reading.
    own, other = (Path(models.parse_name(model).name).name for model in (memory.model, settings.model))
    raise InputError(
        f"The memory {memory.name!r} was learned on other weights than {other} has: those that {own} had. "
        "Use that model, or learn the text under another name."
    )


def weights(settings: Settings, *, download: bool, progress: Tell = None) -> Iterator[str]:
    """The digest of the weights that the model runs on, and then of the safetensors that they were imported from.

    By the second, a memory fits every import of the same weights, and the transformers engine.
    """
    require_local(settings, "A memory")
    name, home = models.parse_name(settings.model), settings.home
    if name.engine == "ternary":
        from byheart.engines.ternary import weights_digest

        yield weights_digest(name.name, home)
    elif name.engine == "transformers":
        yield models.digest(resolve_folder(name.name, download=download, progress=progress), home)
    else:
        path = models.resolve(name.name, home, download=download, progress=progress)
        yield from dict.fromkeys([models.digest(path, home), origin(path, home)])
