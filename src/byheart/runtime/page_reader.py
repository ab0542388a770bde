"""Reuse by pages: a context is put together from stored sheets, and only the gaps are read."""

from collections.abc import Sequence

from byheart.engines.base import Logits, PagedEngine, Step
from byheart.errors import ModelError
from byheart.pages import Context, PageFormat, Sheet
from byheart.runtime.blocks import Block, imported_tag
from byheart.runtime.prompt import Part, Prompt
from byheart.runtime.reader import Reader, Scope, stands_alone
from byheart.runtime.scheduler import Emit, Work
from byheart.runtime.shelf import Shelf, as_imported, chain, extend_key
from byheart.runtime.turns import ends_early
from byheart.store import Link, Match, Segment, Tags


class PageReader(Reader):
    def __init__(
        self, engine: PagedEngine, pages: PageFormat, scope: Scope, shelf: Shelf, total: int, emit: Emit
    ) -> None:
        super().__init__(scope, shelf, total, emit)
        self.at_hand: dict[bytes, Sheet] = {}  # the sheets read here, which may not have been stored
        self.inherited: dict[bytes, Sheet] = {}  # those that an earlier request left
        self.drafts = not engine.recurrent
        self._engine, self._pages = engine, pages
        self._context = engine.new_context(pages)
        self._tail: tuple[bytes, list[int], Tags] | None = None  # the prompt's short last page, and its key
        self._closed = False  # whether the answer's short last page is to be stored too

    def read(self, prompt: Prompt) -> Work[Logits]:
        context, key = self._context, self.scope.seed()
        sources: frozenset[str] = frozenset()  # the tags of the packs' blocks so far
        for index, part in enumerate(prompt.parts[:-1]):
            if part.block and prompt.apart:
                links, sheets, tags = yield from self._read_apart(prompt.head, part)
                shift = context.length - len(prompt.head)
                for link, sheet in zip(links, sheets, strict=True):
                    context.attach(sheet, len(link.tokens), shift)
                key = extend_key(key, "moved", links[-1].key)
            else:
                links = self._chain(key, part.tokens)
                tags = self.scope.tags(part.block, sources, alone=stands_alone(prompt.parts, index, prompt.head))
                is_head = index == 0 and part.tokens == prompt.head
                yield from self._cover(context, links, self._head_tags(prompt.parts[1].block) if is_head else tags)
                key = links[-1].key
            sources |= (tags.holders | tags.sources) - self.scope.holders
        tokens, tags = prompt.parts[-1].tokens, Tags(self.scope.holders, sources)
        links = self._chain(key, tokens)
        logits = yield from self._cover(context, links, tags, open_end=True)
        whole = len(tokens) // self._pages.size
        self._tail = (links[whole - 1].key if whole else key, tokens[whole * self._pages.size :], tags)
        assert logits is not None
        return logits

    def read_block(self, head: list[int], part: Part) -> Work[None]:
        yield from self._read_apart(head, part)
        self.at_hand.clear()  # a large pack would not fit in memory

    def decode(self, token: int, *drafts: int) -> Step:
        assert self.drafts or not drafts
        return Step(self._context, [token, *drafts], True, self.scope.adapter, decoding=True, every=bool(drafts))

    def retract(self, tokens: int) -> None:
        self._context.retract(tokens)

    def end_turn(self, decoded: list[int], answer: Sequence[int]) -> Work[None]:
        assert self._tail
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
            self._keep(self._context, first_slot, sealed, tags)
        self.shelf.flush()

    def _read_apart(self, head: list[int], part: Part) -> Work[tuple[list[Link], list[Sheet], Tags]]:
        """A block's sheets as they are behind the head alone, with their links and tags."""
        assert part.block
        block, tags = part.block, self.scope.tags(part.block, alone=True)
        head_links = self._chain(self.scope.seed(), head)
        links = self._chain(head_links[-1].key, part.tokens)
        # What the pack's owner read or imported serves everyone. What we read stays in our own namespace,
        # where nobody else can tell from it what we asked about.
        readings = [(links, tags)]
        if block.owner:
            owners = self._chain(self._chain(self.scope.seed(block.namespace), head)[-1].key, part.tokens)
            if not self.scope.owns(block):
                readings.append((owners, Tags(frozenset({block.tag}))))
            readings.append((as_imported(owners, block.owner), Tags(frozenset({imported_tag(block.owner)}))))
        yield self._turn()
        for ready, whose in readings:
            if all(self.shelf.find(ready)) and len(sheets := self._stored(ready, len(head), whose)) == len(ready):
                self._count(cached=len(part.tokens))
                return ready, sheets, whose
        side = self._engine.new_context(self._pages)
        yield from self._cover(side, head_links, self._head_tags(block), counted=False)
        yield from self._cover(side, links, tags)
        return links, [side.sealed(slot) for slot in range(len(head_links), side.slots)], tags

    def _chain(self, key: bytes, tokens: Sequence[int]) -> list[Link]:
        return chain(key, tokens, self._pages.size)

    def _head_tags(self, block: Block | None) -> Tags:
        return Tags(frozenset({block.owner}) if block and self.scope.owns(block) else self.scope.holders)

    def _cover(
        self, context: Context, links: list[Link], tags: Tags, *, open_end: bool = False, counted: bool = True
    ) -> Work[Logits | None]:
        """Continue `context` with `links`. An open end is computed for its logits, and left open for decoding."""
        done, logits = 0, None
        while done < len(links):
            room = yield self._turn()
            start = context.length
            for sheet in self._stored(links[done : len(links) - open_end], start, tags):
                context.attach(sheet, len(links[done].tokens), 0)
                done += 1
            self._count(cached=(context.length - start) * counted)
            if piece := links[done : done + max(1, room // self._pages.size)]:
                done += len(piece)
                live, first_slot = open_end and done == len(links), context.slots
                tokens = [token for link in piece for token in link.tokens]
                logits = yield Step(context, tokens, live, self.scope.adapter)
                if not context.finite:
                    raise ModelError("The model's keys or values overflow float16. Use other weights or no adapter.")
                if not live:
                    context.close()
                self._keep(context, first_slot, piece[: len(tokens) // self._pages.size] if live else piece, tags)
                self._count(computed=len(tokens) * counted)
        return logits

    def _stored(self, links: list[Link], position: int, tags: Tags) -> list[Sheet]:
        """The sheets of the longest start of `links` that need not be read."""
        sheets: list[Sheet] = []
        found = self.shelf.find(links)
        while (at := len(sheets)) < len(links):
            if found[at]:
                count, _, match = max((_run_length(found, at, match), -match.links, match) for match in found[at])
                sheets += self._open(match, links[at : at + count], position + at * self._pages.size, tags)
                if len(sheets) == at:
                    found[at].remove(match)
            elif sheet := self.at_hand.get(links[at].key) or self.inherited.get(links[at].key):
                self.at_hand[links[at].key] = sheet
                sheets.append(sheet)
            else:
                break
        return sheets

    def _open(self, match: Match, links: list[Link], position: int, tags: Tags) -> list[Sheet]:
        if not (segment := self.shelf.open(match, links)):
            return []
        blobs = segment.blobs[match.place : match.place + len(links)]
        try:
            sheets = [Sheet(self._engine.shape, blob) for blob, _ in zip(blobs, links, strict=True)]
        except ValueError as error:
            self.shelf.reject(match.segment, str(error))
            return []
        if tags.holders and len(links) < match.links:
            # To hold all of it would keep the rest on disk after its own pack or chat has gone.
            self.shelf.put(Segment(links, blobs), "pages", position, tags)
        else:
            self.shelf.use(match.segment, tags)
        return sheets

    def _keep(self, context: Context, first_slot: int, links: list[Link], tags: Tags) -> None:
        sheets = {link.key: context.sealed(first_slot + i) for i, link in enumerate(links)}
        self.at_hand.update(sheets)
        if not tags.holders:  # a prompt's last page is computed even when it is stored
            links = [link for link, matches in zip(links, self.shelf.find(links), strict=True) if not matches]
        if links:
            segment = Segment(links, [sheets[link.key].bytes() for link in links])
            self.shelf.put(segment, "pages", context.length - segment.tokens, tags)


def _run_length(found: list[list[Match]], at: int, match: Match) -> int:
    """How many links from `at` on follow each other in the matched segment."""
    count = 1
    while at + count < len(found) and match._replace(place=match.place + count) in found[at + count]:
        count += 1
    return count
