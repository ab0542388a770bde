"""What the two ways of reuse, pages and snapshots, have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from byheart.chat.chunks import Block
from byheart.chat.prompt import Part, Prompt
from byheart.engines.base import Adapter, Logits, Step
from byheart.kvcache.session import Shelf, extend_key
from byheart.protocol import Progress
from byheart.store import Link, Tags
from byheart.work import Emit, Turn, Work


@dataclass(frozen=True)
class Scope:
    """Whom a reader works for."""

    identity: str  # the engine's, with the page format
    adapter: Adapter | None
    namespace: str
    holders: frozenset[str] = frozenset()  # the saved chat, if it is one

    def seed(self, namespace: str | None = None) -> bytes:
        """The key from which every chain of links starts."""
        adapter = f"{self.adapter.digest} {self.adapter.scale!r}" if self.adapter else ""
        return extend_key(b"byheart", self.identity, adapter, self.namespace if namespace is None else namespace)

    def owns(self, block: Block) -> bool:
        """Whether the block is of a saved pack of this namespace, and not of one that is shared with it."""
        return bool(block.owner) and block.namespace == self.namespace

    def tags(self, block: Block | None, sources: frozenset[str] = frozenset(), *, alone: bool = False) -> Tags:
        """Whose a part's pages are. A pack holds only its owner's reading of a block `alone` behind the head.

        Any other reading has someone's prompt in it, or shows what they asked about.
        """
        if not (block and block.owner):
            return Tags(self.holders, sources)
        return Tags(frozenset({block.tag})) if alone and self.owns(block) else Tags(self.holders, sources | {block.tag})


def stands_alone(parts: Sequence[Part], index: int, head: list[int]) -> bool:
    """Whether a prompt's part is a whole block with only the head before it."""
    block = parts[index].block
    return bool(block and block.whole) and index == 1 and parts[0].tokens == head


class Reader(ABC):
    """Puts one prompt in place, reading only what the store lacks, and stores what it reads."""

    drafts = False  # whether guessed tokens may be decoded, and then taken back

    def __init__(self, scope: Scope, shelf: Shelf, total: int, emit: Emit) -> None:
        self.scope, self.shelf = scope, shelf
        self.cached = self.computed = 0
        self.first_read: int | None = None  # how many tokens were reused before any had to be read
        self._total, self._emit = total, emit

    @abstractmethod
    def read(self, prompt: Prompt) -> Work[Logits]:
        """Returns the logits of the last token, which is therefore always computed."""

    @abstractmethod
    def read_block(self, head: list[int], part: Part) -> Work[None]:
        """Store a block's pages, with no question after it."""

    @abstractmethod
    def decode(self, token: int, *drafts: int) -> Step:
        """With drafts, the step gives the logits after each of its tokens."""

    def retract(self, tokens: int) -> None:
        """Take back the last drafts of the latest step."""
        raise NotImplementedError

    def end_turn(self, decoded: list[int], answer: Sequence[int]) -> Work[None]:
        """Prepare for a next turn, which will start with this prompt and `answer`. This may add to `decoded`."""
        yield from ()

    @abstractmethod
    def finish(self, decoded: Sequence[int]) -> None:
        """Store what is pending. `decoded` has the tokens whose `decode` steps have run."""

    def _turn(self, links: Sequence[Link]) -> Work[int]:
        """Wait for a turn at which the store has all that was read of `links`. Returns how many tokens it may read."""
        while True:
            room: int = yield Turn(self._total - self.cached - self.computed)
            if not (write := self.shelf.unfinished(links)):
                return room
            yield write

    def _count(self, *, cached: int = 0, computed: int = 0) -> None:
        if computed and self.first_read is None:
            self.first_read = self.cached
        self.cached += cached
        self.computed += computed
        if cached or computed:
            self._emit(Progress(self.cached + self.computed, self._total, self.cached))
