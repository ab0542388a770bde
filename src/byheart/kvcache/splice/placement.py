"""The blocks that a prompt and its answer have been put together from so far, which become its recipe."""

from collections.abc import Iterable

from byheart.kvcache.hashing import extend_key, hash_blocks
from byheart.kvcache.splice.recipes import Placed, Recipe, Recipes
from byheart.store import BlockHash, Tags


class Placement:
    """A splicer fills this, and the cache keeps it until the answer ends. Positions count from `origin`."""

    def __init__(self, recipes: Recipes, exact: list[BlockHash], origin: int, key: bytes, tags: Tags) -> None:
        """`exact` has the text's hashes as they would be with nothing moved. `key` stands for all before it."""
        self._recipes, self.exact, self.origin = recipes, exact, origin
        self.blocks: list[Placed] = []
        self.key = key  # of the last block
        self.tags = tags  # of what is read from here on

    @property
    def end(self) -> int:
        return self.blocks[-1].end if self.blocks else 0

    def note(self, blocks: Iterable[BlockHash]) -> None:
        """Take note of blocks that have followed exactly."""
        for block in blocks:
            self.blocks.append(Placed(block, self.end, len(block.tokens), self.end, moved=False))
            self.key = block.key

    def note_attached(self, placed: Placed, size: int) -> None:
        """Only a block that follows from our key keeps its own, so nothing after a moved one passes for exact."""
        key, tokens = placed.block
        follows = hash_blocks(self.key, tokens[: placed.length], size)[0].key == key
        self.key = key if follows else extend_key(self.key, "spliced", key, str(placed.length))
        self.blocks.append(placed._replace(moved=not follows))

    def save(self) -> None:
        self._recipes.save(Recipe(self.blocks), self.exact, self.tags)

    def moves(self) -> list[dict[str, int]]:
        """Describe the stretches whose pages were read behind other text."""
        moves: list[dict[str, int]] = []
        for placed in filter(lambda placed: placed.moved, self.blocks):
            start, shift = self.origin + placed.start, placed.start - placed.read_at
            if moves and (moves[-1]["start"] + moves[-1]["tokens"], moves[-1]["shift"]) == (start, shift):
                moves[-1]["tokens"] += placed.length
            else:
                moves.append({"start": start, "tokens": placed.length, "shift": shift})
        return moves
