"""One revision of a memory, and the manifest that records it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from byheart.errors import StoreError
from byheart.files import file_stem
from byheart.models.adapters import CONFIG, WEIGHTS

FORMAT = 1
LORA, TTT = "lora", "ttt"
GGUF, DATASET, STATES = "adapter.gguf", "study.json", "states.safetensors"
LEARNED = (CONFIG, WEIGHTS, DATASET)  # what training leaves of a LoRA; the GGUF is converted from these
_SHOWN = ("name", "kind", "model", "revision", "tokens", "files", "bytes", "updated", "proof")


class DamagedMemoryError(StoreError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"The memory {name!r} is damaged: {cause}. Import a copy with --replace, or remove it.")


@dataclass(frozen=True)
class Memory:
    """The manifest of one revision of a memory, which is what `learn` wrote into a small set of weights."""

    name: str
    kind: str  # "lora", or "ttt" for the states of a ternary model's layers
    model: str
    weights: list[str]  # the digest of each form of the model's weights that was on disk
    tokens: int = 0  # learned since it was made or reset
    files: list[str] = field(default_factory=list)  # those that it learned from
    proof: dict[str, Any] | None = None  # of the last `learn`

    # Set when it is committed.
    revision: int = 0
    updated: str = ""
    bytes: int = 0
    folder: str = ""  # no two revisions ever have the same
    checksums: dict[str, str] = field(default_factory=dict)  # of the folder's files; an empty memory has none

    @cached_property
    def digest(self) -> str:
        """The hash of this revision, in the manifest and in the names of pages."""
        return _digest_of(asdict(self))

    def to_dict(self) -> dict[str, Any]:
        """What `byheart memories show --json` prints."""
        return {name: getattr(self, name) for name in _SHOWN}


def memory_tag(name: str) -> str:
    return f"memory/{file_stem(name)}/"


def encode(memory: Memory) -> str:
    return json.dumps({"format": FORMAT, "digest": memory.digest, **asdict(memory)}, indent=1)


def decode(data: bytes, name: str) -> Memory:
    """Parse and check a manifest. `name` is for the errors."""
    try:
        fields = json.loads(data)
        if fields.pop("format") > FORMAT:
            raise StoreError(f"The memory {name!r} was saved by a newer byheart. Upgrade byheart.")
        if fields.pop("digest") == _digest_of(fields):
            return Memory(**fields)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    raise DamagedMemoryError(name, "its manifest does not match its checksum")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _digest_of(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
