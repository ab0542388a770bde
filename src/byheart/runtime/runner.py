"""One loaded model, and the one path by which every front end asks it."""

import atexit
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from itertools import accumulate

from byheart import models
from byheart.chat.chunks import chat_tag
from byheart.chat.output import Reply
from byheart.chat.prompt import Part, Prompt, Prompter
from byheart.chat.retrieval import Check
from byheart.engines import open_engine
from byheart.engines.base import Adapter, PagedEngine, SnapshotEngine
from byheart.kvcache.base import Reader, Scope
from byheart.kvcache.blocks import AtHand
from byheart.kvcache.paged import PageReader
from byheart.kvcache.selectors import resolve_pages
from byheart.kvcache.session import Shelf, as_imported, chain
from byheart.kvcache.snapshots import SnapshotReader
from byheart.kvcache.writer import StoreWriter
from byheart.pages import LAYOUT_VERSION, PageFormat
from byheart.protocol import Answer, Progress, Request, Source, Timings, Usage
from byheart.runtime.decode import Decoding
from byheart.runtime.scheduler import Scheduler
from byheart.runtime.speculative import Drafter
from byheart.runtime.trace import describe_adapter, describe_answer, describe_reuse, keep_answer, keeping_failure, since
from byheart.settings import Settings
from byheart.store import Link, Store
from byheart.work import Cancelled, Emit, Job, Leave, Listener, Result, Work

NAMESPACES_KEPT = 4


@dataclass
class _Asking:
    """One request on its way."""

    request: Request
    prompt: Prompt
    reply: Reply
    shelf: Shelf
    started: float
    marks: dict[str, float]  # when each step ended

    def mark(self, step: str) -> None:
        self.marks.setdefault(step, since(self.started))


class Runner:
    """Safe to call from any thread. The model runs on a thread of its own."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        *,
        download: bool = True,
        queue_limit: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        started = time.perf_counter()
        self.settings, self.store = settings, store
        self.name = models.parse_name(settings.model).name
        PageFormat.parse(settings.pages)  # so that a wrong one is refused before any loading
        self.engine = open_engine(settings, download=download, progress=progress)
        with ExitStack() as failing:
            failing.callback(self.engine.close)
            self.use_pages(settings.pages, progress)
            failing.pop_all()
        self.scheduler, self.writer = Scheduler(self.engine, queue_limit), StoreWriter()
        # What each namespace's last unstored request left in memory, so that such a chat avoids re-reading.
        self._last_sheets: dict[str, AtHand] = {}
        self._live: list[Link] = []
        self._load_ms = since(started)  # reported by the first answer
        atexit.register(self.close)

    def use_pages(self, text: str, progress: Callable[[str], None] | None = None) -> None:
        """Change the page format, while no job is running."""
        self.pages = resolve_pages(text, self.engine, self.settings.home, progress)
        self.settings = self.settings.model_copy(update={"pages": text})
        self.prompter = Prompter(self.engine, self.settings)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.scheduler.close()
        self.writer.close()
        self.engine.close()

    def submit(self, request: Request, listener: Listener | None = None, check: Check = lambda: None) -> Job:
        """Start answering. Faults of the request are raised here, and the job's last event is its Answer.

        `check` is called while the prompt is built, and may raise to end that.
        """

        def check_open() -> None:
            check()
            self.scheduler.require_open()

        with self._keeping_failure(request):
            job = Job(self._work(request, check_open), listener, request.namespace)
            self.scheduler.submit(job)
        return job

    def _work(self, request: Request, check: Check) -> Callable[[Emit], Work[None]]:
        started = time.perf_counter() - sum(request.steps_ms.values()) / 1000
        shelf = self._shelf(request.adapter, request.namespace, request.began, writes=request.store)
        prompt = self.prompter.build(request, check)
        room = self.engine.window - len(prompt.tokens)
        limit = min(request.max_tokens or self.engine.longest_answer or room, room)
        reply = Reply(self.prompter.template, request, prompt, limit)
        if request.max_tokens and request.max_tokens > room:
            prompt.notes.append(f"The window has room for {room} tokens of answer, so max_tokens is capped there.")
        marks = dict(zip(request.steps_ms, accumulate(request.steps_ms.values()), strict=True))
        asking = _Asking(request, prompt, reply, shelf, started, marks)
        asking.mark("prompt")

        def work(emit: Emit) -> Work[None]:
            with self._keeping_failure(request):
                reader, decoding = yield from self._stored(shelf, self._generate(asking, emit), request.adapter)
                self._conclude(asking, reader, decoding, emit)

        return work

    def _keeping_failure(self, request: Request) -> AbstractContextManager[None]:
        known = {**request.trace, "model": self.name, "adapter": describe_adapter(request.adapter)}
        return keeping_failure(self.settings, known, request.store, request.namespace)

    def submit_blocks(self, parts: Sequence[Part], adapter: Adapter | None = None, began: float | None = None) -> Job:
        """Start reading one pack's blocks into the store. The job's events are its Progress."""
        assert parts[0].block
        namespace = parts[0].block.namespace
        self._load_ms = 0.0  # no answer waited for the load

        shelf = self._shelf(adapter, namespace, began, strict=True)

        def read(emit: Emit) -> Work[None]:
            reader = self._reader(self.scope(adapter, namespace), shelf, sum(len(p.tokens) for p in parts), emit)
            try:
                for part in parts:
                    yield from reader.read_block(self.prompter.head, part)
            finally:
                reader.finish([])

        job = Job(lambda emit: self._stored(shelf, read(emit), adapter), namespace=namespace)
        self.scheduler.submit(job)
        return job

    def unread(self, parts: Sequence[Part], adapter: Adapter | None = None) -> list[Link]:
        """The links of blocks that the store has no pages for."""
        missing = []
        for part in parts:
            assert part.block
            head = chain(self.scope(adapter, part.block.namespace).seed(), self.prompter.head, self.pages.size)
            links = chain(head[-1].key, part.tokens, self.pages.size)
            if not all(self.store.find(as_imported(links, part.block.owner))):
                missing += [link for link, found in zip(links, self.store.find(links), strict=True) if not found]
        return missing

    def _shelf(
        self, adapter: Adapter | None, namespace: str, began: float | None, *, writes: bool = True, strict: bool = False
    ) -> Shelf:
        """When its request `began` keeps it from storing a pack, memory or chat that was removed since."""
        writes = writes and self.settings.store
        return Shelf(
            self.store,
            self.name,
            writes=writes,
            strict=strict,
            adapter=adapter,
            namespace=namespace,
            began=began,
            writer=self.writer,
        )

    def _stored(self, shelf: Shelf, work: Work[Result], adapter: Adapter | None) -> Work[Result]:
        """Do `work` under the adapter. However it ends, leave the model's thread and wait for its pages."""
        try:
            with self.engine.holding(adapter) if adapter else nullcontext():
                return (yield from work)
        finally:
            yield Leave()
            shelf.wait()

    def scope(self, adapter: Adapter | None, namespace: str, chat: str | None = None) -> Scope:
        layout = f" {self.pages.identity} {LAYOUT_VERSION}" if isinstance(self.engine, PagedEngine) else ""
        return Scope(self.engine.identity + layout, adapter, namespace, frozenset([chat_tag(chat)] if chat else []))

    def _reader(self, scope: Scope, shelf: Shelf, total: int, emit: Emit) -> Reader:
        if isinstance(self.engine, SnapshotEngine):
            return SnapshotReader(self.engine, self._live, scope, shelf, total, emit)
        assert isinstance(self.engine, PagedEngine)
        reader = PageReader(self.engine, self.pages, scope, shelf, total, emit)
        if not shelf.writes:
            reader.inherited = self._last_sheets.pop(scope.namespace, {})
            self._last_sheets[scope.namespace] = reader.at_hand
            self._last_sheets = dict(list(self._last_sheets.items())[-NAMESPACES_KEPT:])
        return reader

    def _generate(self, asking: _Asking, emit: Emit) -> Work[tuple[Reader, Decoding]]:
        """The part of a request that needs the model."""
        request, prompt, reply = asking.request, asking.prompt, asking.reply
        scope = self.scope(request.adapter, request.namespace, request.chat)
        reader = self._reader(scope, asking.shelf, len(prompt.tokens), emit)
        asking.mark("queue")
        decoding = Decoding(reader, reply, emit)
        emit(Progress(0, len(prompt.tokens), 0))
        try:
            decoding.take((yield from reader.read(prompt)))
            asking.mark("read")
            drafter = Drafter(prompt.tokens, self.engine.draft_overhead)
            # Beside other requests, a step has no idle arithmetic for drafts to use.
            yield from decoding.go_on(drafter, lambda: self.settings.drafts and self.scheduler.alone)
        except Cancelled:
            for event in reply.end("cancelled"):
                emit(event)
        asking.mark("read")
        asking.mark("decode")
        if reply.finish_reason in ("stop", "length") and not reply.stop_sequence and _may_go_on(request, prompt):
            with suppress(Cancelled):
                said = [token for token in reply.tokens if token not in self.engine.tokenizer.endings]
                yield from reader.end_turn(decoding.tokens, said)
        reader.finish(decoding.tokens)
        return reader, decoding

    def _conclude(self, asking: _Asking, reader: Reader, decoding: Decoding, emit: Emit) -> None:
        """Find the sources, and give the answer."""
        request, prompt, reply, marks = asking.request, asking.prompt, asking.reply, asking.marks
        asking.mark("store")
        sources = [Source.of(hit) for hit in prompt.sources(reply.text)]
        asking.mark("sources")
        # The first token comes from reading, and each of the others from a step.
        speed = 1000 * max(len(reply.tokens) - 1, 0) / max(marks["decode"] - marks["read"], 1e-3)
        load_ms, self._load_ms = self._load_ms, 0.0
        assert reply.finish_reason
        way = describe_reuse(self.engine, self.pages, prompt, reader)
        way |= {"tokens_drafted": decoding.drafted, "drafts_accepted": decoding.accepted}
        way["settings"] = {
            "window": self.engine.window,
            "batch": self.engine.batch,
            "threads": self.settings.threads,
            "store": self.settings.store and request.store,
        }
        answer = Answer(
            reply.text,
            reply.finish_reason,
            Usage(len(prompt.tokens), reader.cached, len(reply.tokens)),
            Timings(load_ms, marks["read"], marks["sources"], round(speed, 2)),
            sources,
            describe_answer(request, self.name, way, prompt.packs, marks, bool(sources)),
            reply.reasoning,
            reply.tool_calls,
            reply.logprobs,
            reply.stop_sequence,
        )
        emit(answer)
        keep_answer(self.settings, request, prompt.packs, answer)


def _may_go_on(request: Request, prompt: Prompt) -> bool:
    """Whether another turn is likely. Lone questions to a pack are many, and each would leave a page behind."""
    answered = any(message["role"] == "assistant" for message in request.messages)
    return not request.raw and bool(request.chat or answered or not prompt.packs)
