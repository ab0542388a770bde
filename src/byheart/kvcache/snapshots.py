"""Reuse by snapshots, for models that the hook cannot serve: the engine's whole state, saved at page borders."""

from collections.abc import Sequence

from byheart.chat.prompt import Part, Prompt
from byheart.engines.base import Logits, SnapshotEngine, Step
from byheart.kvcache.base import Reader, Scope, stands_alone
from byheart.kvcache.session import Shelf, chain
from byheart.pages import PAGE_TOKENS
from byheart.store import Link, Match, Segment, Tags
from byheart.store.segments import Blob
from byheart.work import Emit, Work

CHECKPOINT_LINKS = 32  # a long read is saved this often, for a run that is killed
LOST_LINKS = 4  # a snapshot is superseded by one that lacks at most this much of its tail
OPENING_TOKENS = 8  # a template may render the opening of the assistant's turn otherwise once that is history


class SnapshotReader(Reader):
    def __init__(
        self, engine: SnapshotEngine, live: list[Link], scope: Scope, shelf: Shelf, total: int, emit: Emit
    ) -> None:
        """`live` is what the engine's state is known to hold. It passes from each reader to the next."""
        super().__init__(scope, shelf, total, emit)
        self._engine, self._live = engine, live
        self._links: list[Link] = []  # the prompt's
        self._tags: list[Tags] = []  # for a snapshot that ends with each link
        self._ends: set[int] = set()  # lengths, in links, at which a whole block ends
        self._held = 0  # how many links the engine holds for us; none while that is uncertain
        self._open_end = False
        self._saved: list[Link] = []  # the latest snapshot's, which may not be in the store yet
        self._spare: tuple[int, Blob] | None = None  # a length and its state, when the store will not have it

    def read(self, prompt: Prompt) -> Work[Logits]:
        self._open_end = True
        logits = yield from self._cover(prompt.parts, prompt.head)
        assert logits is not None
        return logits

    def read_block(self, head: list[int], part: Part) -> Work[None]:
        yield from self._cover([Part(head), part], head)
        self.finish([])

    def decode(self, token: int, *drafts: int) -> Step:
        assert not drafts
        return Step(None, [token], True, self.scope.adapter, decoding=True)

    def finish(self, decoded: Sequence[int]) -> None:
        links, self._held = self._links[: self._held], 0
        if links and self._open_end and len(links) == len(self._links):
            links = self._close_answer(decoded)
        if links:
            self._save(links)
            self._live[:] = links
        self.shelf.flush()

    def _close_answer(self, decoded: Sequence[int]) -> list[Link]:
        """Take the engine back to a page border, if it can go there. Returns what it then holds."""
        *links, last = self._links
        if self._engine.trimmable:
            more = chain(links[-1].key if links else self.scope.seed(), [*last.tokens, *decoded])
            links += [link for link in more if len(link.tokens) == PAGE_TOKENS]
            self._engine.trim(_tokens(links))
            return links
        return links[: self._spare[0]] if self._spare and self._engine.restore(self._spare[1]) else []

    def _plan(self, parts: Sequence[Part], head: list[int]) -> set[int]:
        """Lay out the prompt's links. Returns the lengths at which to save a snapshot."""
        links: list[Link] = []
        self._tags, self._ends = [], set()
        sources: frozenset[str] = frozenset()
        for index, part in enumerate(parts):
            links += chain(links[-1].key if links else self.scope.seed(), part.tokens)
            tags = self.scope.tags(part.block, sources)
            self._tags += [tags] * (len(links) - len(self._tags))
            if stands_alone(parts, index, head):
                self._tags[-1] = self.scope.tags(part.block, alone=True)
            if part.block and part.block.whole:
                self._ends.add(len(links))
            sources = tags.sources
        self._links = links
        stops = self._ends | set(range(CHECKPOINT_LINKS, len(links) - LOST_LINKS, CHECKPOINT_LINKS))
        if self._open_end and not self._engine.trimmable:  # what the next turn of a chat will go on from
            short = len(links[-1].tokens) < OPENING_TOKENS and len(links) - 1 not in self._ends
            stops.add(len(links) - 1 - short)
        return stops

    def _cover(self, parts: Sequence[Part], head: list[int]) -> Work[Logits | None]:
        stops = self._plan(parts, head)
        links, logits = self._links, None
        room = yield from self._turn(links)
        done = self._restore(links[: len(links) - self._open_end])
        self._count(cached=_tokens(links[:done]))
        while True:
            self._held = done
            if done in stops:
                self._checkpoint(links[:done])
            if done == len(links):
                return logits
            if self.computed:
                room = yield from self._turn(())
            end = min(done + room // PAGE_TOKENS, len(links), *(stop for stop in stops if stop > done))
            tokens = [token for link in links[done:end] for token in link.tokens]
            self._held = 0  # a step that fails leaves a state that must not be saved
            logits = yield Step(None, tokens, self._open_end and end == len(links), self.scope.adapter)
            self._count(computed=len(tokens))
            done = end

    def _restore(self, links: list[Link]) -> int:
        """Bring the engine to the longest start of `links` that it or a snapshot holds. Returns its length."""
        count = sum(1 for ours, theirs in zip(links, self._live, strict=False) if ours == theirs)
        if count < len(self._live) and not self._engine.trimmable:
            count = 0
        self._live.clear()
        found = self.shelf.find(links)
        shared = _shared(found)
        for match in sorted(shared, key=lambda match: (-match.place, match.links)):  # the best, then the smallest
            if match.place >= count:
                count = self._load(match, links)
            if count > match.place:
                self.shelf.use(match.segment, Tags())
                break
        for match in shared:
            if match.links == match.place + 1 and match.links in self._ends:
                self.shelf.use(match.segment, self._tags[match.place])
        self._engine.trim(_tokens(links[:count]))
        return count

    def _load(self, match: Match, links: list[Link]) -> int:
        """Returns how many of `links` the engine may then be taken to hold."""
        if segment := self.shelf.open(match._replace(place=0), links[: match.place + 1]):
            if self._engine.restore(segment.blobs[0]):
                return match.place + 1
            self.shelf.reject(match.segment, "llama.cpp refused it")
        return 0

    def _checkpoint(self, links: list[Link]) -> None:
        self._save(links)
        if links and not self.shelf.writes and not self._engine.trimmable:
            self._spare = (len(links), self._engine.save())

    def _save(self, links: list[Link]) -> None:
        """The engine must hold exactly `links`. A block's end gets a snapshot even if a longer one would serve."""
        if not links or not self.shelf.writes or links == self._saved:
            return
        if any(match.links == len(links) or len(links) not in self._ends for match in self.shelf.find(links[-1:])[0]):
            return
        self._saved = links
        tags = self._tags[min(len(links), len(self._tags)) - 1]
        findable_from = 0 if self._engine.trimmable else len(links) - 1
        self.shelf.put(Segment(links, [self._engine.save()]), "snapshot", 0, tags, findable_from)
        ends = self._ends
        self.shelf.thin(lambda: self._superseded(links, ends), only_of=tags.holders)

    def _superseded(self, links: list[Link], ends: set[int]) -> list[str]:
        """The snapshots that the new one of `links` makes needless. Those at the `ends` of blocks stay."""
        length, name = len(links), Segment(links, []).name
        shared = [match for match in _shared(self.shelf.find(links)) if match.segment != name]
        older = [
            match.segment
            for match in sorted(shared, key=lambda match: match.links)
            if match.links - (match.place + 1) <= min(LOST_LINKS, match.place)
            and match.links not in ends
            and not (match.place + 1 == length < match.links)  # that one goes on from the new one
        ]
        # A state that cannot be trimmed serves no branch, so the first and the latest before it stay.
        return older if self._engine.trimmable else older[1:-1]


def _shared(found: list[list[Match]]) -> list[Match]:
    """Each snapshot that was found, at the last link that it shares."""
    return list({match.segment: match for matches in found for match in matches}.values())


def _tokens(links: Sequence[Link]) -> int:
    return sum(len(link.tokens) for link in links)
