"""Storing what the workers read.

The driver goes through a local warm, with the same reader, and answers each step of it with a worker's sheets
instead of the engine. So links, segments, tags and counts are the local ones by construction.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress

from byheart.chat.prompt import Part
from byheart.engines.base import Adapter, PagedEngine, Step
from byheart.errors import ModelError
from byheart.jobs.cluster.messages import Terms, decode_sheets, encode_tokens
from byheart.kvcache.paged import PageReader
from byheart.kvcache.session import Shelf
from byheart.pages import KVBlock
from byheart.protocol import Progress
from byheart.runtime.runner import Runner
from byheart.store import DamagedError
from byheart.work import Emit, Job, Work

# From encoded passages to each one's place among them, the name of its worker and the reply, in any order.
Read = Callable[[Sequence[bytes]], Iterable[tuple[int, str, bytes]]]


def spread(
    runner: Runner, adapter: Adapter | None, terms: Terms, read: Read, parts: Sequence[Part], began: float | None = None
) -> Iterator[Progress]:
    """Have the passages of one pack that the store lacks read elsewhere, and store each as it comes back."""
    engine, size, total = runner.engine, runner.pages.size, sum(len(part.tokens) for part in parts)
    assert isinstance(engine, PagedEngine) and parts[0].block
    shelf = Shelf(runner.store, runner.name, writes=True, strict=True, adapter=adapter, began=began)
    scope = runner.scope(adapter, parts[0].block.namespace)
    reader = PageReader(engine, runner.pages, scope, shelf, total, lambda _: None)

    def keep(part: Part, sheets: Sequence[KVBlock]) -> Progress:
        def work(_: Emit) -> Work[None]:
            with engine.holding(adapter) if adapter else nullcontext():
                yield from _supplied(reader.read_block(terms.head, part), sheets, len(terms.head), size)
            shelf.flush()

        runner.scheduler.submit(job := Job(work))
        job.next_event()
        return Progress(reader.cached + reader.computed, total, reader.cached)

    missing = []
    for part in parts:
        if runner.unread([part], adapter):
            missing.append(part)
        else:  # it is checked and tagged for this pack, and read again here if it turns out to be damaged
            yield keep(part, [])
    for place, worker, reply in read([encode_tokens(part.tokens) for part in missing]):
        try:
            sheets = decode_sheets(terms, missing[place].tokens, engine.shape, reply)
        except DamagedError as error:
            raise ModelError(
                f"The worker {worker} sent pages that cannot be used: {error}. "
                "Take it out of the cluster, and run this again to go on."
            ) from None
        yield keep(missing[place], sheets)


def _supplied(work: Work[None], sheets: Sequence[KVBlock], head: int, size: int) -> Work[None]:
    """`work`, with the steps after the head's tokens answered from `sheets`, if there are any."""
    with suppress(StopIteration):
        need = next(work)
        while True:
            if sheets and isinstance(need, Step) and need.context and need.context.length >= head:
                first = (need.context.length - head) // size
                for place, start in enumerate(range(0, len(need.tokens), size), first):
                    need.context.attach(sheets[place], min(size, len(need.tokens) - start), 0)
                need = work.send(None)
            else:
                need = work.send((yield need))
