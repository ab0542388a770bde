"""Checkpoints: the state of a model's recurrent layers, stored beside the sheets.

Such a state cannot be cut back or put together, so reading can go on only from a place that has a checkpoint, and
sheets for all before it.
"""

import math

from byheart.engines.base import PagedEngine
from byheart.kvcache.blocks import AtHand
from byheart.kvcache.plan import Plan
from byheart.kvcache.session import Shelf, extend_key
from byheart.pages import Context, KVBlock
from byheart.store import Link, Segment, Tags
from byheart.store.segments import Blob

INTERVAL_TOKENS = 1024
MOST_IN_A_ROW = 6  # between two that are pinned
MOST_AT_HAND = 3  # a file's end, a prompt's and an answer's


def state_link(key: bytes) -> Link:
    """What the state after the link with this key is stored under."""
    return Link(extend_key(key, "state"), [])


class Checkpoints:
    def __init__(self, engine: PagedEngine, shelf: Shelf, at_hand: AtHand, inherited: AtHand) -> None:
        self._engine, self._shelf = engine, shelf
        self._at_hand, self._inherited = at_hand, inherited

    def load(self, context: Context, link: Link, tags: Tags) -> bool:
        for match in self._shelf.find([link])[0]:
            if segment := self._shelf.open(match, [link]):
                if self._engine.load_state(context, segment.blobs[0]):
                    self._shelf.use(match.segment, tags)
                    return True
                self._shelf.reject(match.segment, "the engine refused its state")
        state = self._at_hand.get(link.key, self._inherited.get(link.key))
        if state is None or isinstance(state, KVBlock):
            return False
        self._hold(link, state)
        return self._engine.load_state(context, state)

    def put(self, key: bytes, state: Blob, position: int, tags: Tags, *, exported: bool = False) -> None:
        link = state_link(key)
        self._shelf.put(Segment([link], [state]), "pages" if exported else "snapshot", position, tags, after=key)
        if not self._shelf.writes:
            self._hold(link, state)

    def resume(self, context: Context, plan: Plan, start: int, end: int) -> int:
        """Load the last state that `plan` has after `start` and up to `end`. Returns its place, or else `start`."""
        links = [state_link(link.key) for link in plan.links[start:end]]
        found, reached = self._shelf.find(links), start
        for at, link, matches in reversed(list(zip(range(start, end), links, found, strict=True))):
            if reached > start:  # an earlier one must stay for as long as its sheets
                for match in matches:
                    self._shelf.use(match.segment, plan.tags[at])
            elif (matches or link.key in self._at_hand or link.key in self._inherited) and self.load(
                context, link, plan.tags[at]
            ):
                reached = at + 1
        return reached

    def places(self, plan: Plan, size: int) -> set[int]:
        """Where later prompts are likely to part from this one, and now and then in between."""
        step = INTERVAL_TOKENS // size
        last_blocks = [end for end, block in plan.ends.items() if block and not _next_block(plan, end)]
        return {*self._pins(plan), *last_blocks, *self._turns(plan), *range(step, plan.reusable, step), plan.reusable}

    def save(self, context: Context, plan: Plan, place: int) -> None:
        """Store the state of a context that has reached `place`, and drop one before it if there are too many."""
        block, tags = plan.ends.get(place), plan.tags[place - 1]
        state = self._engine.save_state(context)
        self.put(plan.links[place - 1].key, state, context.length, tags, exported=bool(block and block.whole))
        self._shelf.thin(lambda: self._surplus(plan, place), only_of=tags.holders)

    def _surplus(self, plan: Plan, place: int) -> list[str]:
        pin = max((pin for pin in self._pins(plan) if pin < place), default=0)
        found = self._shelf.find([state_link(link.key) for link in plan.links[pin:place]])
        names = {at: matches[0].segment for at, matches in enumerate(found, pin + 1) if matches}
        surplus = []
        while len(names) > MOST_IN_A_ROW:
            surplus.append(names.pop(_least_missed([pin, *names])))
        return surplus

    def _pins(self, plan: Plan) -> list[int]:
        """The ends of whole blocks and of the system prompt, which many prompts share."""
        return [*(end for end, block in plan.ends.items() if block and block.whole), *self._turns(plan)[:1]]

    def _turns(self, plan: Plan) -> list[int]:
        """The start of each link in which a turn ends."""
        endings = self._engine.tokenizer.endings
        return [at for at, link in enumerate(plan.links) if not endings.isdisjoint(link.tokens)]

    def _hold(self, link: Link, state: Blob) -> None:
        self._at_hand.pop(link.key, None)
        self._at_hand[link.key] = state
        for key in [key for key, held in self._at_hand.items() if not isinstance(held, KVBlock)][:-MOST_AT_HAND]:
            del self._at_hand[key]


def _next_block(plan: Plan, end: int) -> bool:
    return bool(next((block for later, block in plan.ends.items() if later > end), None))


def _least_missed(places: list[int]) -> int:
    """The inner place whose loss leaves the smallest gap, where a gap counts for more the nearer it is to the end."""
    triples = zip(places, places[1:], places[2:], strict=False)
    return min(((after - before) / math.sqrt(places[-1] - before), at) for before, at, after in triples)[1]
