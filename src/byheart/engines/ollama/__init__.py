"""A model that an Ollama server runs. It takes text and offers no cache, so it is not an `Engine`."""

from byheart.engines.ollama.client import Json, TooLong
from byheart.engines.ollama.model import OllamaModel

__all__ = ["Json", "OllamaModel", "TooLong"]
