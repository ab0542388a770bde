"""Reuse by pages: a context is put together from stored blocks, and only the gaps are read."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from byheart.chat.chunks import Chunk, imported_tag
from byheart.chat.prompt import Part, Prompt
from byheart.chat.turns import ends_early
from byheart.engines.base import Logits, PagedEngine, Step
from byheart.errors import ModelError
from byheart.kvcache.base import KVCache, stands_alone, text_start
from byheart.kvcache.blocks import BlockManager, MemoryTier
from byheart.kvcache.checkpoints import Checkpoints, state_hash
from byheart.kvcache.hashing import as_imported, extend_key, hash_blocks, hash_chunk
from byheart.kvcache.plan import Plan
from byheart.kvcache.session import CacheSession
from byheart.kvcache.splice.placement import Placement
from byheart.kvcache.splice.recipes import Recipes
from byheart.kvcache.splice.splicer import LEAST_TOKENS, Splicer, Splicing, Target
from byheart.pages import Context, KVBlock, PageFormat
from byheart.store import BlockHash, Tags
from byheart.store.segments import Blob
from byheart.work import Cancelled, Emit, Work


class _ChunkCopy(NamedTuple):
    """A chunk as it is behind the prefix alone."""

    hashes: list[BlockHash]
    tags: Tags
    state: BlockHash  # of recurrent layers, after it


class PagedKVCache(KVCache):
    """Keeps a sequence as KV blocks, so that any stored prefix, and any stored chunk, is attached as it is."""

    def __init__(
        self,
        engine: PagedEngine,
        pages: PageFormat,
        session: CacheSession,
        total: int,
        emit: Emit,
        memory: MemoryTier | None = None,
        splicing: Splicing | None = None,
    ) -> None:
        """Start an empty sequence. What it computes is also put in `memory`, since it may not be stored.

        With `splicing`, text that was stored behind other text is reused too.
        """
        super().__init__(session, total, emit)
        memory = MemoryTier() if memory is None else memory
        self.drafts = not engine.recurrent
        self._engine, self._pages = engine, pages
        self._memory, self._blocks = memory, BlockManager(engine.layout, pages.size, session, memory)
        self._checkpoints = Checkpoints(engine, session, memory) if engine.recurrent else None
        self._context = engine.new_context(pages)
        self._tail: tuple[bytes, list[int], Tags] | None = None  # the prompt's short last page, and its key
        self._splicing = splicing if engine.movable and not engine.recurrent else None
        self._placement: Placement | None = None
        self._prompt_tokens = 0
        self._closed = False  # whether the answer's short last page is to be stored too
        self._goes_on = False  # whether a next turn is expected
        self._border: Blob | None = None  # the recurrent state at the answer's latest page border

    def prefill(self, prompt: Prompt) -> Work[Logits]:
        context, key, plan = self._context, self.salt.seed(), Plan()
        sources: frozenset[str] = frozenset()  # the tags of the packs' chunks so far
        text = text_start(prompt.parts)
        for index, part in enumerate(prompt.parts[:text]):
            alone, found = stands_alone(prompt.parts, index, prompt.prefix), None
            if part.chunk and (prompt.apart or (alone and self._is_lent(prompt.prefix, part))):
                yield from self._cover(context, plan)
                plan = Plan()
                found = yield from (self._prefill_apart if prompt.apart else self._find_chunk)(prompt.prefix, part)
            if found:
                (hashes, tags, _), blocks = found
                shift = context.length - len(prompt.prefix)
                for block_hash, block in zip(hashes, blocks, strict=True):
                    context.attach(block, len(block_hash.tokens), shift)
                key = extend_key(key, "moved", hashes[-1].key)
            else:
                hashes, tags = self._hash_blocks(key, part.tokens), self.salt.tags(part.chunk, sources, alone=alone)
                is_prefix = index == 0 and part.tokens == prompt.prefix
                plan.add(hashes, self._prefix_tags(prompt.parts[1].chunk) if is_prefix else tags, part.chunk)
                key = hashes[-1].key
            sources |= (tags.holders | tags.sources) - self.salt.holders
        rest, tags = [part.tokens for part in prompt.parts[text:]], Tags(self.salt.holders, sources)
        if self._splicing and sum(map(len, rest)) >= LEAST_TOKENS:
            yield from self._cover(context, plan)
            plan = Plan()
            key, rest, tags = yield from self._splice(prompt, key, tags)
        keys = [key, *(block_hash.key for block_hash in plan.extend(key, rest, self._pages.size, tags))]
        plan.open_end = True
        logits = yield from self._cover(context, plan)
        last = plan.hashes[-1]
        is_full = len(last.tokens) == self._pages.size
        self._tail = (last.key, [], tags) if is_full else (keys[-2], last.tokens, tags)
        self._prompt_tokens = context.length
        if self._placement:
            self._placement.note(plan.hashes if is_full else plan.hashes[:-1])
        assert logits is not None
        return logits

    def _splice(self, prompt: Prompt, key: bytes, tags: Tags) -> Work[tuple[bytes, list[list[int]], Tags]]:
        """Go on with the text after the prompt's chunks, as far as it is stored anywhere.

        Returns the key so far, and the parts that are left, with their tags.
        """
        assert self._splicing
        context = self._context
        tokens = prompt.tokens[context.length :]
        protected = self._splicing.turns.first_question(prompt.tokens) - context.length if tags.holders else None
        cover = functools.partial(self._cover, context)
        target = Target(context, self._blocks, self.session, tags, cover, lambda tokens: self._count(cached=tokens))
        recipes = Recipes(self.session, self._memory, key, self._pages.size)
        # The splicer refers to this cache. Kept here, it would form a cycle that holds the pages past the request.
        splicer = Splicer(self._splicing, target, recipes, key, tokens, protected)
        self._placement = placement = splicer.placement
        try:
            yield from self._turn(placement.exact)
            rest = yield from splicer.place()
            return placement.key, rest, placement.tags
        finally:
            self.moves = placement.moves()

    def prefill_chunk(self, prefix: list[int], part: Part) -> Work[None]:
        yield from self._prefill_apart(prefix, part)
        self._memory.clear()  # a large pack would not fit in memory

    def decode(self, token: int, *drafts: int) -> Step:
        assert self.drafts or not drafts
        if self._checkpoints and self._at_border():
            self._border = self._engine.save_state(self._context)
        return Step(self._context, [token, *drafts], True, self.salt.adapter, decoding=True, every=bool(drafts))

    def retract(self, tokens: int) -> None:
        self._context.retract(tokens)

    def end_turn(self, decoded: list[int], answer: Sequence[int]) -> Work[None]:
        assert self._tail
        self._goes_on = True
        short, first = len(self._tail[1]) + len(answer), self._context.slots == 1
        if ends_early(short, self._pages.size, opening=first):
            if len(decoded) < len(answer):  # an answer that was cut off has not run its last token
                yield Step(self._context, answer[-1:], False, self.salt.adapter, decoding=True)
                decoded.append(answer[-1])
            self._context.close()
            self._closed = True

    def finish(self, decoded: Sequence[int]) -> None:
        if self._tail and self._context.finite:
            key, tokens, tags = self._tail
            hashes = self._hash_blocks(key, [*tokens, *decoded])
            first_slot = self._context.slots - len(hashes)
            sealed = [block_hash for block_hash in hashes if self._closed or len(block_hash.tokens) == self._pages.size]
            self._blocks.insert(self._context, first_slot, sealed, tags)
            if self._placement:
                self._placement.note(sealed)
                self._placement.save()
            if self._checkpoints and self._goes_on:
                state = self._engine.save_state(self._context) if len(sealed) == len(hashes) else self._border
                # A template may drop an answer's reasoning, so a chat holds this only once a turn has used it.
                loose = Tags(sources=tags.holders | tags.sources)
                if state is not None:
                    self._checkpoints.put(sealed[-1].key if sealed else key, state, self._context.length, loose)
        self.session.flush()

    def _at_border(self) -> bool:
        assert self._tail
        return (len(self._tail[1]) + self._context.length - self._prompt_tokens) % self._pages.size == 0

    def _copies(self, prefix: list[int], part: Part) -> list[_ChunkCopy]:
        """List where a chunk may be stored: our own copy, then what its pack's owner read or imported.

        What we read stays in our own namespace, where nobody else can tell from it what we asked about.
        """
        assert part.chunk
        chunk, hashes = part.chunk, hash_chunk(self.salt.seed(), prefix, part.tokens, self._pages.size)
        copies = [_ChunkCopy(hashes, self.salt.tags(chunk, alone=True), state_hash(hashes[-1].key))]
        if chunk.owner:
            if not self.salt.owns(chunk):
                hashes = hash_chunk(self.salt.seed(chunk.namespace), prefix, part.tokens, self._pages.size)
                copies.append(_ChunkCopy(hashes, Tags(frozenset({chunk.tag})), state_hash(hashes[-1].key)))
            *imported, state = as_imported([*hashes, copies[-1].state], chunk.owner)
            copies.append(_ChunkCopy(imported, Tags(frozenset({imported_tag(chunk.owner)})), state))
        return copies

    def _is_listed(self, copy: _ChunkCopy) -> bool:
        return all(self.session.find([*copy.hashes, copy.state] if self._engine.recurrent else copy.hashes))

    def _is_lent(self, prefix: list[int], part: Part) -> bool:
        """Whether only another's reading of the chunk is stored."""
        ours, *others = self._copies(prefix, part)
        return any(map(self._is_listed, others)) and not self._is_listed(ours)

    def _find_chunk(self, prefix: list[int], part: Part) -> Work[tuple[_ChunkCopy, list[KVBlock]] | None]:
        """Find a copy of the chunk that is stored whole. Our context takes on its recurrent state."""
        copies = self._copies(prefix, part)
        yield from self._turn([block_hash for copy in copies for block_hash in copy.hashes])
        for copy in filter(self._is_listed, copies):
            blocks = self._blocks.match_prefix(copy.hashes, len(prefix), copy.tags)
            blocks = self._blocks.with_window(blocks, [len(each.tokens) for each in copy.hashes])
            if len(blocks) == len(copy.hashes) and (
                not self._checkpoints or self._checkpoints.load(self._context, copy.state, copy.tags)
            ):
                self._count(cached=len(part.tokens))
                return copy, blocks
        return None

    def _prefill_apart(self, prefix: list[int], part: Part) -> Work[tuple[_ChunkCopy, list[KVBlock]]]:
        if found := (yield from self._find_chunk(prefix, part)):
            return found
        prefix_hashes, copy = self._hash_blocks(self.salt.seed(), prefix), self._copies(prefix, part)[0]
        side, plan = self._engine.new_context(self._pages), Plan(uncounted=len(prefix_hashes))
        plan.add(prefix_hashes, self._prefix_tags(part.chunk))
        plan.add(copy.hashes, copy.tags, part.chunk)
        yield from self._cover(side, plan)
        return copy, [side.sealed(slot) for slot in range(len(prefix_hashes), side.slots)]

    def _hash_blocks(self, key: bytes, tokens: Sequence[int]) -> list[BlockHash]:
        return hash_blocks(key, tokens, self._pages.size)

    def _prefix_tags(self, chunk: Chunk | None) -> Tags:
        return Tags(frozenset({chunk.owner}) if chunk and self.salt.owns(chunk) else self.salt.holders)

    def _cover(self, context: Context, plan: Plan) -> Work[Logits | None]:
        """Continue `context` with the plan's blocks."""
        checkpoints, size = self._checkpoints, self._pages.size
        places = checkpoints.places(plan, size) if checkpoints else set()
        done, unsaved, logits = 0, False, None
        while done < len(plan.hashes):
            try:
                budget = yield from self._turn(plan.hashes[done:])
            except Cancelled:
                if checkpoints and unsaved:
                    checkpoints.save(context, plan, done)
                raise
            done, stored = self._attach(context, plan, done)
            if done == len(plan.hashes):
                break
            if plan.tokens(done, stored) >= size:  # prompts part here, and this one found no checkpoint
                places.add(stored)
            end = min(done + max(1, budget // size), *(place for place in (*plan.ends, *places) if place > done))
            logits = yield from self._compute(context, plan, done, end, stored)
            done, unsaved = end, end not in places
            if checkpoints and not unsaved:
                checkpoints.save(context, plan, done)
        return logits

    def _attach(self, context: Context, plan: Plan, start: int) -> tuple[int, int]:
        """Attach cached blocks. Returns the place that the context reaches, and that up to which there are blocks."""
        blocks: list[KVBlock] = []
        for first, end in plan.parts(start, plan.reusable):
            position = context.length + plan.tokens(start, first)
            blocks += self._blocks.match_prefix(plan.hashes[first:end], position, plan.tags[first])
            if start + len(blocks) < end:
                break
        blocks = self._blocks.with_window(blocks, [len(each.tokens) for each in plan.hashes[start:]])
        stored = start + len(blocks)
        done = self._checkpoints.resume(context, plan, start, stored) if self._checkpoints else stored
        for block_hash, block in zip(plan.hashes[start:done], blocks, strict=False):
            context.attach(block, len(block_hash.tokens), 0)
        self._count(cached=plan.tokens(max(start, plan.uncounted), done))
        return done, stored

    def _compute(self, context: Context, plan: Plan, start: int, end: int, stored: int) -> Work[Logits | None]:
        """Compute blocks of one part, and keep those from `stored` on."""
        tokens = [token for block_hash in plan.hashes[start:end] for token in block_hash.tokens]
        live, first_slot = end > plan.reusable, context.slots
        logits: Logits | None = yield Step(context, tokens, live, self.salt.adapter)
        if not context.finite:
            raise ModelError("The model's keys or values overflow float16. Use other weights or no adapter.")
        if live:
            end = start + len(tokens) // self._pages.size
        else:
            context.close()
        self._blocks.insert(context, first_slot + stored - start, plan.hashes[stored:end], plan.tags[start])
        if start >= plan.uncounted:
            self._count(computed=len(tokens))
        return logits
