"""The dataset of a memory, as it is kept beside its adapter."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter

from byheart.errors import StoreError
from byheart.files import replacing
from byheart.jobs.learning.data.facts import Fact
from byheart.memories.memory import DATASET

_MAX_CHARACTERS = 10_000


@dataclass(frozen=True)
class Anchor:
    """An example unrelated to the text, on which the model must not change. With no question, it is prose."""

    question: str
    text: str


@dataclass
class Dataset:
    version: Literal[1] = 1
    facts: list[Fact] = field(default_factory=list)
    anchors: list[Anchor] = field(default_factory=list)
    rehearsed: int = 0  # how many of the first facts come from the former version
    seconds: float = 0.0  # spent on writing the rest
    whole: bool = False  # whether the writing has ended

    @property
    def old(self) -> list[Fact]:
        return self.facts[: self.rehearsed]

    @property
    def new(self) -> list[Fact]:
        return self.facts[self.rehearsed :]

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            dataset = TypeAdapter(cls).validate_json((folder / DATASET).read_bytes())
            dataset._check()
        except (OSError, ValueError) as error:
            raise StoreError(
                f"The study material {folder / DATASET} is missing, damaged or of a newer byheart. "
                "Upgrade byheart, or reset the memory and learn its text again."
            ) from error
        return dataset

    def _check(self) -> None:
        """Refuse empty and overlong texts, which an imported memory may have."""
        texts = [text for fact in self.facts for text in (fact.text, fact.held_out, *(fact.questions or [""]))]
        texts += [anchor.question + anchor.text for anchor in self.anchors]
        if not all(0 < len(text) <= _MAX_CHARACTERS for text in texts):
            raise ValueError("a text is empty or too long")

    def save(self, folder: Path) -> None:
        with replacing(folder / DATASET) as temporary:
            temporary.write_bytes(TypeAdapter(Dataset).dump_json(self, indent=1))
