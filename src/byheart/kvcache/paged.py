"""Reuse by pages: a context is put together from stored sheets, and only the gaps are read."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from byheart.chat.chunks import Block, imported_tag
from byheart.chat.prompt import Part, Prompt
from byheart.chat.turns import ends_early
from byheart.engines.base import Logits, PagedEngine, Step
from byheart.errors import ModelError
from byheart.kvcache.base import Reader, Scope, stands_alone
from byheart.kvcache.blocks import AtHand, Sheets
from byheart.kvcache.checkpoints import Checkpoints, state_link
from byheart.kvcache.plan import Plan
from byheart.kvcache.session import Shelf, as_imported, chain, extend_key
from byheart.pages import Context, KVBlock, PageFormat
from byheart.store import Link, Tags
from byheart.store.segments import Blob
from byheart.work import Cancelled, Emit, Work


class _Reading(NamedTuple):
    """A block as it is behind the head alone."""

    links: list[Link]
    tags: Tags
    state: Link  # of recurrent layers, after it


class PageReader(Reader):
    def __init__(
        self, engine: PagedEngine, pages: PageFormat, scope: Scope, shelf: Shelf, total: int, emit: Emit
    ) -> None:
        super().__init__(scope, shelf, total, emit)
        self.at_hand: AtHand = {}  # what was read here, which may not have been stored
        self.inherited: AtHand = {}  # what an earlier request left
        self.drafts = not engine.recurrent
        self._engine, self._pages = engine, pages
        self._context = engine.new_context(pages)
        self._tail: tuple[bytes, list[int], Tags] | None = None  # the prompt's short last page, and its key
        self._prompt_tokens = 0
        self._closed = False  # whether the answer's short last page is to be stored too
        self._goes_on = False  # whether a next turn is expected
        self._border: Blob | None = None  # the recurrent state at the answer's latest page border

    @functools.cached_property
    def _sheets(self) -> Sheets:
        return Sheets(self._engine.shape, self._pages.size, self.shelf, self.at_hand, self.inherited)

    @functools.cached_property
    def _checkpoints(self) -> Checkpoints | None:
        return Checkpoints(self._engine, self.shelf, self.at_hand, self.inherited) if self._engine.recurrent else None

    def read(self, prompt: Prompt) -> Work[Logits]:
        context, key, plan = self._context, self.scope.seed(), Plan()
        sources: frozenset[str] = frozenset()  # the tags of the packs' blocks so far
        for index, part in enumerate(prompt.parts[:-1]):
            alone, found = stands_alone(prompt.parts, index, prompt.head), None
            if part.block and (prompt.apart or (alone and self._is_lent(prompt.head, part))):
                yield from self._cover(context, plan)
                plan = Plan()
                found = yield from (self._read_apart if prompt.apart else self._find_block)(prompt.head, part)
            if found:
                (links, tags, _), sheets = found
                shift = context.length - len(prompt.head)
                for link, sheet in zip(links, sheets, strict=True):
                    context.attach(sheet, len(link.tokens), shift)
                key = extend_key(key, "moved", links[-1].key)
            else:
                links, tags = self._chain(key, part.tokens), self.scope.tags(part.block, sources, alone=alone)
                is_head = index == 0 and part.tokens == prompt.head
                plan.add(links, self._head_tags(prompt.parts[1].block) if is_head else tags, part.block)
                key = links[-1].key
            sources |= (tags.holders | tags.sources) - self.scope.holders
        tokens, tags = prompt.parts[-1].tokens, Tags(self.scope.holders, sources)
        plan.add(links := self._chain(key, tokens), tags)
        plan.open_end = True
        logits = yield from self._cover(context, plan)
        whole = len(tokens) // self._pages.size
        self._prompt_tokens = context.length
        self._tail = (links[whole - 1].key if whole else key, tokens[whole * self._pages.size :], tags)
        assert logits is not None
        return logits

    def read_block(self, head: list[int], part: Part) -> Work[None]:
        yield from self._read_apart(head, part)
        self.at_hand.clear()  # a large pack would not fit in memory

    def decode(self, token: int, *drafts: int) -> Step:
        assert self.drafts or not drafts
        if self._checkpoints and self._at_border():
            self._border = self._engine.save_state(self._context)
        return Step(self._context, [token, *drafts], True, self.scope.adapter, decoding=True, every=bool(drafts))

    def retract(self, tokens: int) -> None:
        self._context.retract(tokens)

    def end_turn(self, decoded: list[int], answer: Sequence[int]) -> Work[None]:
        assert self._tail
        self._goes_on = True
        short, first = len(self._tail[1]) + len(answer), self._context.slots == 1
        if ends_early(short, self._pages.size, opening=first):
            if len(decoded) < len(answer):  # an answer that was cut off has not run its last token
                yield Step(self._context, answer[-1:], False, self.scope.adapter, decoding=True)
                decoded.append(answer[-1])
            self._context.close()
            self._closed = True

    def finish(self, decoded: Sequence[int]) -> None:
        if self._tail and self._context.finite:
            key, tokens, tags = self._tail
            links = self._chain(key, [*tokens, *decoded])
            first_slot = self._context.slots - len(links)
            sealed = [link for link in links if self._closed or len(link.tokens) == self._pages.size]
            self._sheets.keep(self._context, first_slot, sealed, tags)
            if self._checkpoints and self._goes_on:
                state = self._engine.save_state(self._context) if len(sealed) == len(links) else self._border
                # A template may drop an answer's reasoning, so a chat holds this only once a turn has used it.
                loose = Tags(sources=tags.holders | tags.sources)
                if state is not None:
                    self._checkpoints.put(sealed[-1].key if sealed else key, state, self._context.length, loose)
        self.shelf.flush()

    def _at_border(self) -> bool:
        assert self._tail
        return (len(self._tail[1]) + self._context.length - self._prompt_tokens) % self._pages.size == 0

    def _readings(self, head: list[int], part: Part) -> list[_Reading]:
        """Our own first. What the pack's owner read or imported serves everyone.

        What we read stays in our own namespace, where nobody else can tell from it what we asked about.
        """
        assert part.block
        block, links = part.block, self._chain(self._chain(self.scope.seed(), head)[-1].key, part.tokens)
        readings = [_Reading(links, self.scope.tags(block, alone=True), state_link(links[-1].key))]
        if block.owner:
            owners = self._chain(self._chain(self.scope.seed(block.namespace), head)[-1].key, part.tokens)
            state = state_link(owners[-1].key)
            if not self.scope.owns(block):
                readings.append(_Reading(owners, Tags(frozenset({block.tag})), state))
            *imported, state = as_imported([*owners, state], block.owner)
            readings.append(_Reading(imported, Tags(frozenset({imported_tag(block.owner)})), state))
        return readings

    def _is_listed(self, reading: _Reading) -> bool:
        return all(self.shelf.find(reading.links + [reading.state] * self._engine.recurrent))

    def _is_lent(self, head: list[int], part: Part) -> bool:
        """Whether only another's reading of the block is stored."""
        ours, *others = self._readings(head, part)
        return any(map(self._is_listed, others)) and not self._is_listed(ours)

    def _find_block(self, head: list[int], part: Part) -> Work[tuple[_Reading, list[KVBlock]] | None]:
        """A reading that is stored whole. Our context takes on its recurrent state."""
        readings = self._readings(head, part)
        yield from self._turn([link for reading in readings for link in reading.links])
        for reading in filter(self._is_listed, readings):
            sheets = self._sheets.stored(reading.links, len(head), reading.tags)
            if len(sheets) == len(reading.links) and (
                not self._checkpoints or self._checkpoints.load(self._context, reading.state, reading.tags)
            ):
                self._count(cached=len(part.tokens))
                return reading, sheets
        return None

    def _read_apart(self, head: list[int], part: Part) -> Work[tuple[_Reading, list[KVBlock]]]:
        if found := (yield from self._find_block(head, part)):
            return found
        head_links, reading = self._chain(self.scope.seed(), head), self._readings(head, part)[0]
        side, plan = self._engine.new_context(self._pages), Plan(uncounted=len(head_links))
        plan.add(head_links, self._head_tags(part.block))
        plan.add(reading.links, reading.tags, part.block)
        yield from self._cover(side, plan)
        return reading, [side.sealed(slot) for slot in range(len(head_links), side.slots)]

    def _chain(self, key: bytes, tokens: Sequence[int]) -> list[Link]:
        return chain(key, tokens, self._pages.size)

    def _head_tags(self, block: Block | None) -> Tags:
        return Tags(frozenset({block.owner}) if block and self.scope.owns(block) else self.scope.holders)

    def _cover(self, context: Context, plan: Plan) -> Work[Logits | None]:
        """Continue `context` with the plan's links."""
        checkpoints, size = self._checkpoints, self._pages.size
        places = checkpoints.places(plan, size) if checkpoints else set()
        done, unsaved, logits = 0, False, None
        while done < len(plan.links):
            try:
                room = yield from self._turn(plan.links[done:])
            except Cancelled:
                if checkpoints and unsaved:
                    checkpoints.save(context, plan, done)
                raise
            done, stored = self._attach(context, plan, done)
            if done == len(plan.links):
                break
            if plan.tokens(done, stored) >= size:  # prompts part here, and this one found no checkpoint
                places.add(stored)
            end = min(done + max(1, room // size), *(place for place in (*plan.ends, *places) if place > done))
            logits = yield from self._read(context, plan, done, end, stored)
            done, unsaved = end, end not in places
            if checkpoints and not unsaved:
                checkpoints.save(context, plan, done)
        return logits

    def _attach(self, context: Context, plan: Plan, start: int) -> tuple[int, int]:
        """Returns the place that the context reaches with no reading, and the place up to which there are sheets."""
        sheets: list[KVBlock] = []
        for first, end in plan.parts(start, plan.reusable):
            position = context.length + plan.tokens(start, first)
            sheets += self._sheets.stored(plan.links[first:end], position, plan.tags[first])
            if start + len(sheets) < end:
                break
        stored = start + len(sheets)
        done = self._checkpoints.resume(context, plan, start, stored) if self._checkpoints else stored
        for link, sheet in zip(plan.links[start:done], sheets, strict=False):
            context.attach(sheet, len(link.tokens), 0)
        self._count(cached=plan.tokens(max(start, plan.uncounted), done))
        return done, stored

    def _read(self, context: Context, plan: Plan, start: int, end: int, stored: int) -> Work[Logits | None]:
        """Compute links of one part, and keep those from `stored` on."""
        tokens = [token for link in plan.links[start:end] for token in link.tokens]
        live, first_slot = end > plan.reusable, context.slots
        logits: Logits | None = yield Step(context, tokens, live, self.scope.adapter)
        if not context.finite:
            raise ModelError("The model's keys or values overflow float16. Use other weights or no adapter.")
        if live:
            end = start + len(tokens) // self._pages.size
        else:
            context.close()
        self._sheets.keep(context, first_slot + stored - start, plan.links[stored:end], plan.tags[start])
        self._count(computed=len(tokens) * (start >= plan.uncounted))
        return logits
