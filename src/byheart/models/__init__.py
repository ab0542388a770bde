"""From a name to a GGUF file or a folder: presets, downloads, imports and adapters."""

from byheart.models.adapter_lookup import resolve_adapter
from byheart.models.digests import digest
from byheart.models.listing import ModelEntry, describe, list_models, remove_model
from byheart.models.lookup import NotDownloadedError, resolve
from byheart.models.names import DEFAULT_MODEL, PRESETS

__all__ = [
    "DEFAULT_MODEL",
    "PRESETS",
    "ModelEntry",
    "NotDownloadedError",
    "describe",
    "digest",
    "list_models",
    "remove_model",
    "resolve",
    "resolve_adapter",
]
