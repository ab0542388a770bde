"""Finds and describes a GGUF model. llama.cpp itself is not imported until the model is loaded or checked."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from byheart import models
from byheart.engines.backend import Backend
from byheart.engines.base import Engine
from byheart.libraries import import_llama
from byheart.memories import GGUF
from byheart.models.conversions import origin
from byheart.models.header import read_model, shards


class LlamaCppBackend(Backend):
    weights_format = "gguf"

    def locate(self) -> Path:
        return models.resolve(self.name, self.settings.home, download=self.download, progress=self.progress)

    def load(self) -> Engine:
        path = self.locate()
        import_llama()
        from byheart.engines.llamacpp.loading import open_engine

        return open_engine(path, self.settings, self.progress)

    def describe(self) -> dict[str, Any]:
        path = self.locate()
        return dict(_read_header(path, path.stat().st_mtime_ns)[0])

    def size(self) -> int:
        return sum(shard.stat().st_size for shard in shards(self.locate()))

    def chat_template(self) -> str:
        path = self.locate()
        return _read_header(path, path.stat().st_mtime_ns)[1]

    def check(self) -> dict[str, Any]:
        path = self.locate()
        import_llama()
        from byheart.engines.llamacpp.loading import expected_reuse

        reuse, share = expected_reuse(path, self.settings)
        return {"model_file": str(path), "reuse": reuse, "matmul_share": share}

    def remove(self) -> None:
        models.remove_model(self.name, self.settings.home)

    def digests(self) -> Iterator[str]:
        """Yield the file's digest, then that of the safetensors that it came from, which every import shares."""
        path = self.locate()
        yield from dict.fromkeys([models.digest(path, self.settings.home), origin(path, self.settings.home)])

    def find_adapter(self, name: str) -> Path:
        # Converting a PEFT folder that is here needs no network, so it is always allowed.
        is_here = any(Path(name).expanduser().glob("adapter_*"))
        return models.resolve_adapter(name, self.locate(), self.settings.home, download=self.download or is_here)

    def find_memory(self, folder: Path) -> Path:
        return folder / GGUF


@functools.lru_cache(256)  # Ollama's clients ask about every model again and again
def _read_header(path: Path, _modified: int) -> tuple[dict[str, Any], str]:
    return models.describe(path), read_model(path).fields.get("tokenizer.chat_template") or ""
