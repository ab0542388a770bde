"""One request's sheets on their way from and to the store."""

from byheart.kvcache.session import Shelf
from byheart.pages import Context, KVBlock, Shape
from byheart.store import Link, Match, Segment, Tags
from byheart.store.segments import Blob

AtHand = dict[bytes, KVBlock | Blob]  # sheets and recurrent states that are held in memory, by key


class Sheets:
    def __init__(self, shape: Shape, size: int, shelf: Shelf, at_hand: AtHand, inherited: AtHand) -> None:
        self._shape, self._size, self._shelf = shape, size, shelf
        self._at_hand, self._inherited = at_hand, inherited

    def stored(self, links: list[Link], position: int, tags: Tags) -> list[KVBlock]:
        """The sheets of the longest start of `links` that need not be read."""
        sheets: list[KVBlock] = []
        found = self._shelf.find(links)
        while (at := len(sheets)) < len(links):
            if found[at]:
                count, _, match = max((_run_length(found, at, match), -match.links, match) for match in found[at])
                sheets += self._open(match, links[at : at + count], position + at * self._size, tags)
                if len(sheets) == at:
                    found[at].remove(match)
            elif isinstance(sheet := self._at_hand.get(links[at].key, self._inherited.get(links[at].key)), KVBlock):
                self._at_hand[links[at].key] = sheet
                sheets.append(sheet)
            else:
                break
        return sheets

    def _open(self, match: Match, links: list[Link], position: int, tags: Tags) -> list[KVBlock]:
        if not (segment := self._shelf.open(match, links)):
            return []
        blobs = segment.blobs[match.place : match.place + len(links)]
        try:
            sheets = [KVBlock(self._shape, blob) for blob, _ in zip(blobs, links, strict=True)]
        except ValueError as error:
            self._shelf.reject(match.segment, str(error))
            return []
        if tags.holders and len(links) < match.links:
            # To hold all of it would keep the rest on disk after its own pack or chat has gone.
            self._shelf.put(Segment(links, blobs), "pages", position, tags)
        else:
            self._shelf.use(match.segment, tags)
        return sheets

    def keep(self, context: Context, first_slot: int, links: list[Link], tags: Tags) -> None:
        sheets = {link.key: context.sealed(first_slot + i) for i, link in enumerate(links)}
        self._at_hand.update(sheets)
        if not tags.holders:  # a prompt's last page is computed even when it is stored
            links = [link for link, matches in zip(links, self._shelf.find(links), strict=True) if not matches]
        if links:
            segment = Segment(links, [sheets[link.key].bytes() for link in links])
            self._shelf.put(segment, "pages", context.length - segment.tokens, tags)


def _run_length(found: list[list[Match]], at: int, match: Match) -> int:
    """How many links from `at` on follow each other in the matched segment."""
    count = 1
    while at + count < len(found) and match._replace(place=match.place + count) in found[at + count]:
        count += 1
    return count
