"""From a memory to the adapter that an engine takes, once the model is known to be the one that learned it."""

from collections.abc import Callable, Iterator
from pathlib import Path

from byheart.engines.base import Adapter
from byheart.engines.registry import find_backend, parse_name, require_local
from byheart.errors import InputError, ModelError
from byheart.memories import Memory, MemoryStore, memory_tag
from byheart.settings import Settings

Tell = Callable[[str], None] | None


def memory_adapter(
    memories: MemoryStore, memory: Memory, settings: Settings, *, download: bool = False, progress: Tell = None
) -> Adapter | None:
    """Return the adapter, or None for an empty memory. No file is stamped, since those of a revision never change."""
    require_own_weights(memory, settings, download=download, progress=progress)
    if not memory.checksums:
        return None
    path = find_backend(settings).find_memory(memories.folder(memory))
    return Adapter(path, memory.digest, name=memory.name, owner=memory_tag(memory.name))


def require_own_weights(memory: Memory, settings: Settings, *, download: bool, progress: Tell = None) -> None:
    try:
        if any(digest in memory.weights for digest in weight_digests(settings, download=download, progress=progress)):
            return
    except ModelError as error:
        raise ModelError(f"The memory {memory.name!r} needs its model. {error}") from error
    # Without their folders, since a server's caller may be reading.
    own, other = (Path(parse_name(model).name).name for model in (memory.model, settings.model))
    raise InputError(
        f"The memory {memory.name!r} was learned on other weights than {other} has: those that {own} had. "
        "Use that model, or learn the text under another name."
    )


def weight_digests(settings: Settings, *, download: bool, progress: Tell = None) -> Iterator[str]:
    """Return the digests that identify the model's weights."""
    require_local(settings, "A memory")
    return find_backend(settings, download=download, progress=progress).digests()
