"""One loaded model, and the one path by which every front end asks it."""

import atexit
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from itertools import accumulate

from byheart import models
from byheart.chat.chunks import chat_tag
from byheart.chat.output import OutputProcessor
from byheart.chat.prompt import Part, Prompt, Prompter
from byheart.chat.retrieval import Check
from byheart.engines import open_engine
from byheart.engines.base import Adapter, PagedEngine, SnapshotEngine
from byheart.kvcache.base import CacheSalt, KVCache
from byheart.kvcache.blocks import MemoryTier
from byheart.kvcache.paged import PagedKVCache
from byheart.kvcache.selectors import resolve_pages
from byheart.kvcache.session import CacheSession, as_imported, hash_blocks
from byheart.kvcache.snapshots import SnapshotKVCache
from byheart.kvcache.writer import StoreWriter
from byheart.pages import LAYOUT_VERSION, PageFormat
from byheart.protocol import Answer, Progress, Request, Source, Timings, Usage
from byheart.runtime.decode import Decoding
from byheart.runtime.scheduler import Scheduler
from byheart.runtime.speculative import NgramDrafter
from byheart.runtime.trace import describe_adapter, describe_answer, describe_reuse, save_trace, since, tracing_failure
from byheart.settings import Settings
from byheart.store import BlockHash, Store
from byheart.work import Cancelled, Emit, Job, Leave, Listener, Result, Work

NAMESPACES_KEPT = 4


@dataclass
class _Asking:
    """One request on its way."""

    request: Request
    prompt: Prompt
    output: OutputProcessor
    session: CacheSession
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
        self._last_blocks: dict[str, MemoryTier] = {}
        self._live: list[BlockHash] = []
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

        with self._tracing_failure(request):
            job = Job(self._work(request, check_open), listener, request.namespace)
            self.scheduler.submit(job)
        return job

    def _work(self, request: Request, check: Check) -> Callable[[Emit], Work[None]]:
        started = time.perf_counter() - sum(request.steps_ms.values()) / 1000
        session = self._session(request.adapter, request.namespace, request.began, writes=request.store)
        prompt = self.prompter.build(request, check)
        budget = self.engine.window - len(prompt.tokens)
        limit = min(request.max_tokens or self.engine.longest_answer or budget, budget)
        output = OutputProcessor(self.prompter.template, request, prompt, limit)
        if request.max_tokens and request.max_tokens > budget:
            prompt.notes.append(f"The window has room for {budget} tokens of answer, so max_tokens is capped there.")
        marks = dict(zip(request.steps_ms, accumulate(request.steps_ms.values()), strict=True))
        asking = _Asking(request, prompt, output, session, started, marks)
        asking.mark("prompt")

        def work(emit: Emit) -> Work[None]:
            with self._tracing_failure(request):
                cache, decoding = yield from self._stored(session, self._generate(asking, emit), request.adapter)
                self._conclude(asking, cache, decoding, emit)

        return work

    def _tracing_failure(self, request: Request) -> AbstractContextManager[None]:
        known = {**request.trace, "model": self.name, "adapter": describe_adapter(request.adapter)}
        return tracing_failure(self.settings, known, request.store, request.namespace)

    def submit_chunks(self, parts: Sequence[Part], adapter: Adapter | None = None, began: float | None = None) -> Job:
        """Start reading one pack's chunks into the store. The job's events are its Progress."""
        assert parts[0].chunk
        namespace = parts[0].chunk.namespace
        self._load_ms = 0.0  # no answer waited for the load

        session = self._session(adapter, namespace, began, strict=True)

        def read(emit: Emit) -> Work[None]:
            cache = self._cache(self.salt(adapter, namespace), session, sum(len(p.tokens) for p in parts), emit)
            try:
                for part in parts:
                    yield from cache.prefill_chunk(self.prompter.prefix, part)
            finally:
                cache.finish([])

        job = Job(lambda emit: self._stored(session, read(emit), adapter), namespace=namespace)
        self.scheduler.submit(job)
        return job

    def unread(self, parts: Sequence[Part], adapter: Adapter | None = None) -> list[BlockHash]:
        """The blocks of chunks that the store has no pages for."""
        missing = []
        for part in parts:
            assert part.chunk
            prefix = hash_blocks(self.salt(adapter, part.chunk.namespace).seed(), self.prompter.prefix, self.pages.size)
            hashes = hash_blocks(prefix[-1].key, part.tokens, self.pages.size)
            if not all(self.store.find(as_imported(hashes, part.chunk.owner))):
                missing += [
                    block_hash for block_hash, found in zip(hashes, self.store.find(hashes), strict=True) if not found
                ]
        return missing

    def _session(
        self, adapter: Adapter | None, namespace: str, began: float | None, *, writes: bool = True, strict: bool = False
    ) -> CacheSession:
        """When its request `began` keeps it from storing a pack, memory or chat that was removed since."""
        writes = writes and self.settings.store
        return CacheSession(
            self.store,
            self.name,
            writes=writes,
            strict=strict,
            adapter=adapter,
            namespace=namespace,
            began=began,
            writer=self.writer,
        )

    def _stored(self, session: CacheSession, work: Work[Result], adapter: Adapter | None) -> Work[Result]:
        """Do `work` under the adapter. However it ends, leave the model's thread and wait for its pages."""
        try:
            with self.engine.holding(adapter) if adapter else nullcontext():
                return (yield from work)
        finally:
            yield Leave()
            session.wait()

    def salt(self, adapter: Adapter | None, namespace: str, chat: str | None = None) -> CacheSalt:
        layout = f" {self.pages.identity} {LAYOUT_VERSION}" if isinstance(self.engine, PagedEngine) else ""
        return CacheSalt(self.engine.identity + layout, adapter, namespace, frozenset([chat_tag(chat)] if chat else []))

    def _cache(self, salt: CacheSalt, session: CacheSession, total: int, emit: Emit) -> KVCache:
        if isinstance(self.engine, SnapshotEngine):
            return SnapshotKVCache(self.engine, self._live, salt, session, total, emit)
        assert isinstance(self.engine, PagedEngine)
        cache = PagedKVCache(self.engine, self.pages, salt, session, total, emit)
        if not session.writes:
            cache.earlier_tier = self._last_blocks.pop(salt.namespace, {})
            self._last_blocks[salt.namespace] = cache.memory_tier
            self._last_blocks = dict(list(self._last_blocks.items())[-NAMESPACES_KEPT:])
        return cache

    def _generate(self, asking: _Asking, emit: Emit) -> Work[tuple[KVCache, Decoding]]:
        """The part of a request that needs the model."""
        request, prompt, output = asking.request, asking.prompt, asking.output
        salt = self.salt(request.adapter, request.namespace, request.chat)
        cache = self._cache(salt, asking.session, len(prompt.tokens), emit)
        asking.mark("queue")
        decoding = Decoding(cache, output, emit)
        emit(Progress(0, len(prompt.tokens), 0))
        try:
            decoding.take((yield from cache.prefill(prompt)))
            asking.mark("read")
            drafter = NgramDrafter(prompt.tokens, self.engine.draft_overhead)
            # Beside other requests, a step has no idle arithmetic for drafts to use.
            yield from decoding.go_on(drafter, lambda: self.settings.drafts and self.scheduler.alone)
        except Cancelled:
            for event in output.end("cancelled"):
                emit(event)
        asking.mark("read")
        asking.mark("decode")
        if output.finish_reason in ("stop", "length") and not output.stop_sequence and _may_go_on(request, prompt):
            with suppress(Cancelled):
                said = [token for token in output.tokens if token not in self.engine.tokenizer.endings]
                yield from cache.end_turn(decoding.tokens, said)
        cache.finish(decoding.tokens)
        return cache, decoding

    def _conclude(self, asking: _Asking, cache: KVCache, decoding: Decoding, emit: Emit) -> None:
        """Find the sources, and give the answer."""
        request, prompt, output, marks = asking.request, asking.prompt, asking.output, asking.marks
        asking.mark("store")
        sources = [Source.of(hit) for hit in prompt.sources(output.text)]
        asking.mark("sources")
        # The first token comes from reading, and each of the others from a step.
        speed = 1000 * max(len(output.tokens) - 1, 0) / max(marks["decode"] - marks["read"], 1e-3)
        load_ms, self._load_ms = self._load_ms, 0.0
        assert output.finish_reason
        way = describe_reuse(self.engine, self.pages, prompt, cache)
        way |= {"tokens_drafted": decoding.drafted, "drafts_accepted": decoding.accepted}
        way["settings"] = {
            "window": self.engine.window,
            "batch": self.engine.batch,
            "threads": self.settings.threads,
            "store": self.settings.store and request.store,
        }
        answer = Answer(
            output.text,
            output.finish_reason,
            Usage(len(prompt.tokens), cache.cached, len(output.tokens)),
            Timings(load_ms, marks["read"], marks["sources"], round(speed, 2)),
            sources,
            describe_answer(request, self.name, way, prompt.packs, marks, bool(sources)),
            output.reasoning,
            output.tool_calls,
            output.logprobs,
            output.stop_sequence,
        )
        emit(answer)
        save_trace(self.settings, request, prompt.packs, answer)


def _may_go_on(request: Request, prompt: Prompt) -> bool:
    """Whether another turn is likely. Lone questions to a pack are many, and each would leave a page behind."""
    answered = any(message["role"] == "assistant" for message in request.messages)
    return not request.raw and bool(request.chat or answered or not prompt.packs)
