"""What Ollama says of one model, and the size of context to ask it for."""

import ast
import functools
import re
import threading
from collections.abc import Mapping
from typing import Any

from byheart.errors import ModelError
from byheart.ollama.client import Client, find_address
from byheart.settings import Settings

OLDEST = (0, 12, 11)  # earlier versions cut a long prompt whatever they are told, or have no log-probabilities
LEAST_CONTEXT = 8192
_CONTROL = 3  # GGUF's type of token
_MAY_BE_CONTROL = re.compile(r"<[^\s<>]{1,80}>|\[/?[A-Z_]{1,80}\]")


class OllamaModel:
    """A model on an Ollama server that is new enough to run it. Safe to call from any thread."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.client = name, Client(find_address(settings.ollama_host), name)
        self.version = self._version()
        self.about = about = self.client.ask("/api/show", {"model": name})
        self.capabilities: list[str] = about.get("capabilities") or []
        if "completion" not in self.capabilities:
            raise ModelError(f"Ollama's model {name!r} does not write text. Use a chat or completion model.")
        self.system: str = about.get("system") or ""
        # A request's stop sequences replace these, which end the model's turn.
        self.stops = [ast.literal_eval(text) for text in re.findall(r'(?m)^stop +(".*")$', about.get("parameters", ""))]
        info = about.get("model_info") or {}
        own = info.get(f"{info.get('general.architecture')}.context_length")
        self.window: int = min(filter(None, [own, settings.context]), default=LEAST_CONTEXT)
        self._context = self.window if settings.context else self._loaded_context()
        self._lock = threading.Lock()

    def context_for(self, tokens: int) -> int:
        """A `num_ctx` that holds `tokens`, or else the window. Ollama reloads at each change, so it only doubles."""
        with self._lock:
            if tokens > self._context:
                self._context = max(1 << (tokens - 1).bit_length(), LEAST_CONTEXT)
            return min(self._context, self.window)

    def guard(self, value: Any) -> Any:
        """Put a zero-width space in each control token of `value`'s strings, which Ollama would otherwise obey."""
        if isinstance(value, Mapping):
            return {self.guard(key): self.guard(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.guard(item) for item in value]
        if not (isinstance(value, str) and _MAY_BE_CONTROL.search(value)):
            return value
        for control in self._controls:
            value = value.replace(control, f"{control[0]}\u200b{control[1:]}")
        return value

    @functools.cached_property
    def _controls(self) -> list[str]:
        """The control tokens. They come with the whole vocabulary, so they are fetched only when needed."""
        info = self.client.ask("/api/show", {"model": self.name, "verbose": True}).get("model_info") or {}
        tokens, kinds = (info.get(f"tokenizer.ggml.{field}") or () for field in ("tokens", "token_type"))
        controls = {token for token, kind in zip(tokens, kinds, strict=False) if kind == _CONTROL}
        return sorted(text for text in controls.union(self.stops) if _MAY_BE_CONTROL.search(text))

    def _version(self) -> str:
        found, address = self.client.ask("/api/version"), self.client.address
        if "byheart" in found:  # which could be this very server, asking itself for ever
            raise ModelError(f"The server at {address} is byheart, not Ollama. Set ollama_host to Ollama's address.")
        version = str(found.get("version"))
        if (0, 0, 0) < tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST:  # a build from source says 0.0.0
            oldest = ".".join(map(str, OLDEST))
            raise ModelError(f"Ollama at {address} is version {version}, which is too old. Install {oldest} or later.")
        return version

    def _loaded_context(self) -> int:
        """The `num_ctx` of the model if it is loaded already, perhaps by an earlier command."""
        names = (self.name.lower(), f"{self.name.lower()}:latest")
        loaded = self.client.ask("/api/ps").get("models") or ()
        return max((each.get("context_length", 0) for each in loaded if each["name"].lower() in names), default=0)
