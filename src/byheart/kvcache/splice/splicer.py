"""Putting a text together from stored blocks wherever they were read, and reading what an edit may have reached.

After an edit the text is read again until its values agree with the stored ones. Blocks are then moved, up to the
next token that may depend on the edit, where reading starts again under the same rule. If text is gone that all the
next tokens had taken up, any later one may refer to it, and nothing that was read behind it is moved.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from byheart.chat.turns import Turns
from byheart.kvcache.blocks import BlockManager
from byheart.kvcache.plan import Plan
from byheart.kvcache.session import CacheSession
from byheart.kvcache.splice.alignment import common_length
from byheart.kvcache.splice.drift import Distances, Rows, drift, is_pervasive, is_slight
from byheart.kvcache.splice.placement import Placement
from byheart.kvcache.splice.recipes import Placed, Recipe, Recipes
from byheart.kvcache.splice.runs import SharedRun, choose, find_runs, word_places
from byheart.kvcache.splice.words import Vocabulary
from byheart.pages import Context, PageFormat
from byheart.store import Tags
from byheart.work import Work

LEAST_TOKENS = 256  # a shorter text is read whole, and gets no recipe
LEAST_BLOCKS = 2  # fewer are not worth giving up an exact reading for
WINDOW = 32  # tokens that are read after an edit in any case, and at the end of the prompt
NEAR = 12  # tokens after an edit that drift whatever it was, and after a reference that may take it up
LEAST_PIECE = 16  # a block is not attached for fewer of its tokens


@dataclass(frozen=True)
class Splicing:
    """What a model that splices keeps from one request to the next."""

    vocabulary: Vocabulary
    turns: Turns
    pages: PageFormat


@dataclass(frozen=True)
class Target:
    """The sequence that a splicer continues."""

    context: Context
    blocks: BlockManager
    session: CacheSession
    tags: Tags
    cover: Callable[[Plan], Work[object]]  # attaches or computes blocks that follow exactly
    count: Callable[[int], None]  # is told how many tokens were attached otherwise


class Splicer:
    """Places a prompt's last stretch of text, which is all that follows its chunks. Positions count from there."""

    def __init__(
        self, splicing: Splicing, target: Target, recipes: Recipes, key: bytes, tokens: list[int], protected: int | None
    ) -> None:
        """`key` stands for all that the context has. A saved chat's messages start at `protected`."""
        self._splicing, self._target, self._recipes = splicing, target, recipes
        self._tokens, self._protected = tokens, protected
        self._size = splicing.pages.size
        self._origin, self._first_slot = target.context.length, target.context.slots
        self._missed = False  # whether text that is gone has turned out to bear on all that follows
        exact = Plan().extend(key, self._split(0, len(tokens)), self._size, target.tags)
        self.placement = Placement(recipes, exact, self._origin, key, target.tags)

    def place(self) -> Work[list[list[int]]]:
        """Attach what is stored, reading the gaps. Returns the parts that are left to follow it."""
        exact, stored = self.placement.exact, self._stored_length()
        own = self._recipes.own(exact)
        shared = self._shared(own) if own else []
        if shared and all(self._target.blocks.has([placed.block for placed in shared])):
            yield from self._attach(shared)
        elif len(self._tokens) - stored > self._size:
            shared = max(map(self._shared, self._recipes.continued(exact)), key=len, default=[])
            if (shared := self._stored(shared)) and shared[-1].end > stored:
                yield from self._attach(shared)
            for run, choices in groupby(self._choose(max(stored, self._end)), lambda choice: choice[0]):
                if not (run.removed and self._missed):
                    yield from self._splice(run, [placed for _, placed in choices])
        return self._split(self._end, len(self._tokens))

    @property
    def _end(self) -> int:
        return self.placement.end

    def _stored_length(self) -> int:
        """Where the last block ends that is stored just as this prompt would read it."""
        found = self._target.blocks.has(self.placement.exact[:-1])
        count = max((at for at, stored in enumerate(found, 1) if stored), default=0)
        return sum(len(block.tokens) for block in self.placement.exact[:count])

    def _shared(self, recipe: Recipe) -> list[Placed]:
        """The blocks that a recipe starts with in common with the prompt, whose last token is always read."""
        length = common_length(recipe.tokens, self._tokens[:-1])
        return list(takewhile(lambda placed: placed.end <= length, recipe.blocks))

    def _stored(self, blocks: Sequence[Placed]) -> list[Placed]:
        found = self._target.blocks.has([placed.block for placed in blocks])
        return [placed for placed, stored in zip(blocks, found, strict=True) if stored]

    def _choose(self, start: int) -> list[tuple[SharedRun, Placed]]:
        # The first pages hold the attention sink, which must be neither moved nor replaced.
        sink = max(self._splicing.pages.first, 1) * self._size - self._origin
        offers = []
        for recipe in self._recipes.similar(self._tokens[start:]):
            for run in find_runs(recipe, self._tokens, self._splicing.vocabulary, self._protected):
                wanted = [each for each in run.movable if each.start >= max(start, sink) and each.read_at >= sink]
                offers.append((run, self._stored(wanted)))
        chosen = choose(offers, len(self._tokens))
        return chosen if len(chosen) >= LEAST_BLOCKS else []

    def _splice(self, run: SharedRun, blocks: Iterable[Placed]) -> Work[None]:
        """Move those of a run's blocks that the edits before it have not reached."""
        last = len(self._tokens) - WINDOW
        suspects, markers = {*run.references(self._places), last}, self._markers(run)
        unchecked: int | None = max(self._end, run.start + NEAR)  # where the tokens start that are yet to be compared
        resume, stride, moving = max(self._end, run.start) + WINDOW, self._size, list[Placed]()
        after_edit = unchecked
        for placed in blocks:
            if placed.start < resume or placed.start >= last:
                continue
            if unchecked is not None:
                yield from self._attach(moving)
                yield from self._read(placed.start)
                checked, moving, unchecked = range(unchecked, placed.start), [], placed.start
                distances = self._drift(run, checked)
                if run.removed and checked.start == after_edit and is_pervasive(distances):
                    self._missed = True
                    return
                agrees = is_slight(distances)
                if agrees and not markers.isdisjoint(checked):
                    markers = set()
                if run.edited and not agrees:
                    resume, stride = placed.start + stride, 2 * stride
                    continue
                unchecked, stride = None, self._size
            suspect = next((at for at in range(placed.start, placed.end) if at in suspects or at in markers), None)
            if suspect is None:
                moving.append(placed)
                continue
            if suspect - placed.start >= LEAST_PIECE:
                moving.append(placed._replace(length=suspect - placed.start))
            unchecked, resume = suspect, suspect + NEAR
        yield from self._attach(moving)

    def _markers(self, run: SharedRun) -> set[int]:
        """A turn's end gathers the instructions before it, so each is read until one comes out as it was stored."""
        return {at for at in range(run.start, run.end) if self._tokens[at] in self._splicing.turns.markers}

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        return word_places(self._splicing.vocabulary, self._tokens)

    def _drift(self, run: SharedRun, span: range) -> Distances:
        """How far each token of `span` differs from its stored self. There are none if that cannot be told."""
        distances: Distances = []
        for old in run.blocks:
            start, end = max(old.start, span.start), min(old.end, span.stop)
            if start >= end:
                continue
            found = self._target.blocks.match_prefix([old.block], self._origin + old.read_at, Tags())
            if not (found := self._target.blocks.with_window(found, [old.length])):
                return []
            fresh = [
                (self._target.context.sealed(slot), _rows(placed, start, end))
                for slot, placed in enumerate(self.placement.blocks, self._first_slot)
                if placed.start < end and start < placed.end
            ]
            distances += drift(Rows.of([(found[0], _rows(old, start, end))]), Rows.of(fresh))
        return distances

    def _attach(self, blocks: Sequence[Placed]) -> Work[None]:
        """Attach blocks at their places. What lies between them, or turns out to be damaged, is read."""
        target, placement = self._target, self.placement
        while blocks:
            yield from self._read(blocks[0].start)
            count = next((at for at in range(1, len(blocks)) if blocks[at].start > blocks[at - 1].end), len(blocks))
            found = target.blocks.match_prefix(
                [each.block for each in blocks[:count]], target.context.length, target.tags
            )
            found = target.blocks.with_window(found, [each.length for each in blocks])
            for placed, block in zip(blocks, found, strict=False):
                target.context.attach(block, placed.length, placed.start - placed.read_at)
                placement.note_attached(placed, self._size)
            if moved := [each.block for each in placement.blocks[len(placement.blocks) - len(found) :] if each.moved]:
                placement.tags = target.session.derived(placement.tags, moved)
            target.count(sum(placed.length for placed in blocks[: len(found)]))
            blocks = blocks[min(len(found) + 1, count) :]

    def _read(self, end: int) -> Work[None]:
        if end > self._end:
            plan = Plan()
            plan.extend(self.placement.key, self._split(self._end, end), self._size, self.placement.tags)
            yield from self._target.cover(plan)
            self.placement.note(plan.hashes)

    def _split(self, start: int, end: int) -> list[list[int]]:
        return self._splicing.turns.split(self._tokens[start:end], opening=self._origin + start == 0)


def _rows(placed: Placed, start: int, end: int) -> slice:
    return slice(max(start - placed.start, 0), min(end - placed.start, placed.length))
