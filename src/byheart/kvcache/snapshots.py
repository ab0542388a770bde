"""Reuse by snapshots, for models that the hook cannot serve: the engine's whole state, saved at page borders."""

from collections.abc import Sequence

from byheart.chat.prompt import Part, Prompt
from byheart.engines.base import Logits, SnapshotEngine, Step
from byheart.kvcache.base import KVCache, stands_alone
from byheart.kvcache.hashing import hash_blocks
from byheart.kvcache.session import CacheSession
from byheart.pages import PAGE_TOKENS
from byheart.store import BlockHash, Match, Segment, Tags
from byheart.store.segments import Blob
from byheart.work import Emit, Work

CHECKPOINT_BLOCKS = 32  # a long read is saved this often, for a run that is killed
LOST_BLOCKS = 4  # a snapshot is superseded by one that lacks at most this much of its tail
OPENING_TOKENS = 8  # a template may render the opening of the assistant's turn otherwise once that is history


class SnapshotKVCache(KVCache):
    """Restores the snapshot that shares the longest prefix with a prompt, and prefills the rest."""

    def __init__(
        self, engine: SnapshotEngine, live: list[BlockHash], session: CacheSession, total: int, emit: Emit
    ) -> None:
        """Take over the engine's state, which is known to hold `live`. That list passes from each cache to the next."""
        super().__init__(session, total, emit)
        self._engine, self._live = engine, live
        self._hashes: list[BlockHash] = []  # the prompt's
        self._tags: list[Tags] = []  # for a snapshot that ends with each block
        self._ends: set[int] = set()  # lengths, in blocks, at which a whole chunk ends
        self._held = 0  # how many blocks the engine holds for us; none while that is uncertain
        self._open_end = False
        self._saved: list[BlockHash] = []  # the latest snapshot's, which may not be in the store yet
        self._spare: tuple[int, Blob] | None = None  # a length and its state, when the store will not have it

    def prefill(self, prompt: Prompt) -> Work[Logits]:
        self._open_end = True
        logits = yield from self._cover(prompt.parts, prompt.prefix)
        assert logits is not None
        return logits

    def prefill_chunk(self, prefix: list[int], part: Part) -> Work[None]:
        yield from self._cover([Part(prefix), part], prefix)
        self.finish([])

    def decode(self, token: int, *drafts: int) -> Step:
        assert not drafts
        return Step(None, [token], True, self.salt.adapter, decoding=True)

    def finish(self, decoded: Sequence[int]) -> None:
        hashes, self._held = self._hashes[: self._held], 0
        if hashes and self._open_end and len(hashes) == len(self._hashes):
            hashes = self._close_answer(decoded)
        if hashes:
            self._save(hashes)
            self._live[:] = hashes
        self.session.flush()

    def _close_answer(self, decoded: Sequence[int]) -> list[BlockHash]:
        """Take the engine back to a page border, if it can go there. Returns what it then holds."""
        *hashes, last = self._hashes
        if self._engine.trimmable:
            more = hash_blocks(hashes[-1].key if hashes else self.salt.seed(), [*last.tokens, *decoded])
            hashes += [block_hash for block_hash in more if len(block_hash.tokens) == PAGE_TOKENS]
            self._engine.trim(_tokens(hashes))
            return hashes
        return hashes[: self._spare[0]] if self._spare and self._engine.restore(self._spare[1]) else []

    def _plan(self, parts: Sequence[Part], prefix: list[int]) -> set[int]:
        """Lay out the prompt's blocks. Returns the lengths at which to save a snapshot."""
        hashes: list[BlockHash] = []
        self._tags, self._ends = [], set()
        sources: frozenset[str] = frozenset()
        for index, part in enumerate(parts):
            hashes += hash_blocks(hashes[-1].key if hashes else self.salt.seed(), part.tokens)
            tags = self.salt.tags(part.chunk, sources)
            self._tags += [tags] * (len(hashes) - len(self._tags))
            if stands_alone(parts, index, prefix):
                self._tags[-1] = self.salt.tags(part.chunk, alone=True)
            if part.chunk and part.chunk.whole:
                self._ends.add(len(hashes))
            sources = tags.sources
        self._hashes = hashes
        stops = self._ends | set(range(CHECKPOINT_BLOCKS, len(hashes) - LOST_BLOCKS, CHECKPOINT_BLOCKS))
        if self._open_end and not self._engine.trimmable:  # what the next turn of a chat will go on from
            short = len(hashes[-1].tokens) < OPENING_TOKENS and len(hashes) - 1 not in self._ends
            stops.add(len(hashes) - 2 if short else len(hashes) - 1)
        return stops

    def _cover(self, parts: Sequence[Part], prefix: list[int]) -> Work[Logits | None]:
        stops = self._plan(parts, prefix)
        hashes, logits = self._hashes, None
        budget = yield from self._turn(hashes)
        done = self._restore(hashes[:-1] if self._open_end else hashes)
        self._count(cached=_tokens(hashes[:done]))
        while True:
            self._held = done
            if done in stops:
                self._checkpoint(hashes[:done])
            if done == len(hashes):
                return logits
            if self.computed:
                budget = yield from self._turn(())
            end = min(done + budget // PAGE_TOKENS, len(hashes), *(stop for stop in stops if stop > done))
            tokens = [token for block_hash in hashes[done:end] for token in block_hash.tokens]
            self._held = 0  # a step that fails leaves a state that must not be saved
            logits = yield Step(None, tokens, self._open_end and end == len(hashes), self.salt.adapter)
            self._count(computed=len(tokens))
            done = end

    def _restore(self, hashes: list[BlockHash]) -> int:
        """Bring the engine to the longest start of `hashes` that it or a snapshot holds. Returns its length."""
        count = sum(1 for ours, theirs in zip(hashes, self._live, strict=False) if ours == theirs)
        if count < len(self._live) and not self._engine.trimmable:
            count = 0
        self._live.clear()
        found = self.session.find(hashes)
        shared = _shared(found)
        for match in sorted(shared, key=lambda match: (-match.place, match.blocks)):  # the best, then the smallest
            if match.place >= count:
                count = self._load(match, hashes)
            if count > match.place:
                self.session.use(match.segment, Tags())
                break
        for match in shared:
            if match.blocks == match.place + 1 and match.blocks in self._ends:
                self.session.use(match.segment, self._tags[match.place])
        self._engine.trim(_tokens(hashes[:count]))
        return count

    def _load(self, match: Match, hashes: list[BlockHash]) -> int:
        """Restore a snapshot. Returns how many of `hashes` the engine may then be taken to hold."""
        if segment := self.session.open(match._replace(place=0), hashes[: match.place + 1]):
            if self._engine.restore(segment.blobs[0]):
                return match.place + 1
            self.session.reject(match.segment, "llama.cpp refused it")
        return 0

    def _checkpoint(self, hashes: list[BlockHash]) -> None:
        self._save(hashes)
        if hashes and not self.session.writes and not self._engine.trimmable:
            self._spare = (len(hashes), self._engine.save())

    def _save(self, hashes: list[BlockHash]) -> None:
        """Store the engine's state, which holds exactly `hashes`. A chunk's end gets one even if a longer serves."""
        if not hashes or not self.session.writes or hashes == self._saved:
            return
        if any(
            match.blocks == len(hashes) or len(hashes) not in self._ends for match in self.session.find(hashes[-1:])[0]
        ):
            return
        self._saved = hashes
        tags = self._tags[min(len(hashes), len(self._tags)) - 1]
        findable_from = 0 if self._engine.trimmable else len(hashes) - 1
        self.session.put(Segment(hashes, [self._engine.save()]), "snapshot", 0, tags, findable_from)
        ends = self._ends
        self.session.thin(lambda: self._superseded(hashes, ends), only_of=tags.holders)

    def _superseded(self, hashes: list[BlockHash], ends: set[int]) -> list[str]:
        """The snapshots that the new one of `hashes` makes needless. Those at the `ends` of chunks stay."""
        length, name = len(hashes), Segment(hashes, []).name
        shared = [match for match in _shared(self.session.find(hashes)) if match.segment != name]
        older = [
            match.segment
            for match in sorted(shared, key=lambda match: match.blocks)
            if match.blocks - (match.place + 1) <= min(LOST_BLOCKS, match.place)
            and match.blocks not in ends
            and not (match.place + 1 == length < match.blocks)  # that one goes on from the new one
        ]
        # A state that cannot be trimmed serves no branch, so the first and the latest before it stay.
        return older if self._engine.trimmable else older[1:-1]


def _shared(found: list[list[Match]]) -> list[Match]:
    """Each snapshot that was found, at the last block that it shares."""
    return list({match.segment: match for matches in found for match in matches}.values())


def _tokens(hashes: Sequence[BlockHash]) -> int:
    return sum(len(block_hash.tokens) for block_hash in hashes)
