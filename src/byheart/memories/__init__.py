"""Memories on disk: their revisions, and the files in which they travel. Nothing here loads a model."""

from byheart.memories.memory import GGUF, LORA, STATES, TTT, Memory, memory_tag
from byheart.memories.store import Change, MemoryStore

__all__ = ["GGUF", "LORA", "STATES", "TTT", "Change", "Memory", "MemoryStore", "memory_tag"]
