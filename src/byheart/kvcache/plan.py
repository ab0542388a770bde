"""The links that a context is to be continued with, and where it is worth stopping among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from byheart.chat.chunks import Block
from byheart.store import Link, Tags


@dataclass
class Plan:
    """Places in it are counts of links."""

    links: list[Link] = field(default_factory=list)
    tags: list[Tags] = field(default_factory=list)  # of each link
    ends: dict[int, Block | None] = field(default_factory=dict)  # where each part ends, with its block
    uncounted: int = 0  # the links at the start that are no part of the request's tokens
    open_end: bool = False  # whether the last link is computed for its logits, and left open for decoding

    def add(self, links: list[Link], tags: Tags, block: Block | None = None) -> None:
        self.links += links
        self.tags += [tags] * len(links)
        self.ends[len(self.links)] = block

    @property
    def reusable(self) -> int:
        return len(self.links) - self.open_end

    def parts(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The range, cut where parts end."""
        for part_end in self.ends:
            if start < (stop := min(part_end, end)):
                yield start, stop
                start = stop

    def tokens(self, start: int, end: int) -> int:
        return sum(len(link.tokens) for link in self.links[start:end])
