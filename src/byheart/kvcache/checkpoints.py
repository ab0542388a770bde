"""Checkpoints: the state of a model's recurrent layers, stored beside the blocks.

Such a state cannot be cut back or put together, so reading can go on only from a place that has a checkpoint, and
blocks for all before it.
"""

import math

from byheart.engines.base import PagedEngine
from byheart.kvcache.blocks import MemoryTier
from byheart.kvcache.hashing import extend_key
from byheart.kvcache.plan import Plan
from byheart.kvcache.session import CacheSession
from byheart.pages import Context, KVBlock
from byheart.store import BlockHash, Segment, Tags
from byheart.store.segments import Blob

INTERVAL_TOKENS = 1024
MOST_IN_A_ROW = 6  # between two that are pinned
MOST_IN_MEMORY = 3  # a file's end, a prompt's and an answer's


def state_hash(key: bytes) -> BlockHash:
    """What the state after the block with this key is stored under."""
    return BlockHash(extend_key(key, "state"), [])


class Checkpoints:
    """Decides where a prompt gets checkpoints, and saves, loads and thins them."""

    def __init__(self, engine: PagedEngine, session: CacheSession, memory: MemoryTier) -> None:
        self._engine, self._session, self._memory = engine, session, memory

    def load(self, context: Context, block_hash: BlockHash, tags: Tags) -> bool:
        for match in self._session.find([block_hash])[0]:
            if segment := self._session.open(match, [block_hash]):
                if self._engine.load_state(context, segment.blobs[0]):
                    self._session.use(match.segment, tags)
                    return True
                self._session.reject(match.segment, "the engine refused its state")
        state = self._memory.get(block_hash.key)
        if state is None or isinstance(state, KVBlock):
            return False
        self._hold(block_hash, state)
        return self._engine.load_state(context, state)

    def put(self, key: bytes, state: Blob, position: int, tags: Tags, *, exported: bool = False) -> None:
        block_hash = state_hash(key)
        self._session.put(
            Segment([block_hash], [state]), "pages" if exported else "snapshot", position, tags, after=key
        )
        if not self._session.writes:
            self._hold(block_hash, state)

    def resume(self, context: Context, plan: Plan, start: int, end: int) -> int:
        """Load the last state that `plan` has after `start` and up to `end`. Returns its place, or else `start`."""
        hashes = [state_hash(block_hash.key) for block_hash in plan.hashes[start:end]]
        found, reached = self._session.find(hashes), start
        for at, block_hash, matches in reversed(list(zip(range(start, end), hashes, found, strict=True))):
            if reached > start:  # an earlier one must stay for as long as its blocks
                for match in matches:
                    self._session.use(match.segment, plan.tags[at])
            elif (matches or block_hash.key in self._memory) and self.load(context, block_hash, plan.tags[at]):
                reached = at + 1
        return reached

    def places(self, plan: Plan, size: int) -> set[int]:
        """Where later prompts are likely to part from this one, and now and then in between."""
        step = INTERVAL_TOKENS // size
        last_chunks = [end for end, chunk in plan.ends.items() if chunk and not _next_chunk(plan, end)]
        return {*self._pins(plan), *last_chunks, *self._turns(plan), *range(step, plan.reusable, step), plan.reusable}

    def save(self, context: Context, plan: Plan, place: int) -> None:
        """Store the state of a context that has reached `place`, and drop one before it if there are too many."""
        chunk, tags = plan.ends.get(place), plan.tags[place - 1]
        state = self._engine.save_state(context)
        self.put(plan.hashes[place - 1].key, state, context.length, tags, exported=bool(chunk and chunk.whole))
        self._session.thin(lambda: self._surplus(plan, place), only_of=tags.holders)

    def _surplus(self, plan: Plan, place: int) -> list[str]:
        pin = max((pin for pin in self._pins(plan) if pin < place), default=0)
        found = self._session.find([state_hash(block_hash.key) for block_hash in plan.hashes[pin:place]])
        names = {at: matches[0].segment for at, matches in enumerate(found, pin + 1) if matches}
        surplus = []
        while len(names) > MOST_IN_A_ROW:
            surplus.append(names.pop(_least_missed([pin, *names])))
        return surplus

    def _pins(self, plan: Plan) -> list[int]:
        """The ends of whole chunks and of the system prompt, which many prompts share."""
        return [*(end for end, chunk in plan.ends.items() if chunk and chunk.whole), *self._turns(plan)[:1]]

    def _turns(self, plan: Plan) -> list[int]:
        """The start of each block in which a turn ends."""
        endings = self._engine.tokenizer.endings
        return [at for at, block_hash in enumerate(plan.hashes) if not endings.isdisjoint(block_hash.tokens)]

    def _hold(self, block_hash: BlockHash, state: Blob) -> None:
        own = self._memory.maps[0]
        own.pop(block_hash.key, None)
        own[block_hash.key] = state
        for key in [key for key, held in own.items() if not isinstance(held, KVBlock)][:-MOST_IN_MEMORY]:
            del own[key]


def _next_chunk(plan: Plan, end: int) -> bool:
    return bool(next((chunk for later, chunk in plan.ends.items() if later > end), None))


def _least_missed(places: list[int]) -> int:
    """The inner place whose loss leaves the smallest gap, where a gap counts for more the nearer it is to the end."""
    triples = zip(places, places[1:], places[2:], strict=False)
    return min(((after - before) / math.sqrt(places[-1] - before), at) for before, at, after in triples)[1]
