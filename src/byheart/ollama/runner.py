"""The path of a request to a model that Ollama runs: the same jobs, answers and traces as a `Runner` gives."""

import atexit
import functools
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from byheart import models
from byheart.chat.retrieval import Check
from byheart.ollama.executor import Relay
from byheart.ollama.output import OllamaReply
from byheart.ollama.prompt import Draft, OllamaPrompter
from byheart.protocol import Answer, Progress, Request, Source, Timings, Usage
from byheart.runtime.trace import describe_answer, keep_answer, keeping_failure, since
from byheart.settings import Settings
from byheart.store import Store
from byheart.work import Cancelled, Emit, Job, Listener, Turn, Work

OPEN_ANSWER = 4096  # the tokens of context that are kept for an answer with no limit


@dataclass
class _Asking:
    """One request on its way."""

    request: Request
    started: float
    notes: list[str]
    draft: Draft  # the latest that was sent
    reply: OllamaReply
    marks: dict[str, float] = field(default_factory=dict)  # when each step ended
    context: int = 0

    def mark(self, step: str) -> None:
        self.marks.setdefault(step, since(self.started))


class OllamaRunner:
    """Safe to call from any thread."""

    def __init__(self, settings: Settings, store: Store, *, queue_limit: int | None = None) -> None:
        from byheart.ollama.model import OllamaModel

        self.settings, self.store = settings, store
        self.engine = OllamaModel(models.parse_name(settings.model).name, settings)
        self.name = f"ollama:{self.engine.name}"
        self.prompter = OllamaPrompter(self.engine, settings)
        self.scheduler = Relay(queue_limit)
        atexit.register(self.close)

    def close(self) -> None:
        """Ollama unloads the model in its own time."""
        atexit.unregister(self.close)
        self.scheduler.close()

    def submit(self, request: Request, listener: Listener | None = None, check: Check = lambda: None) -> Job:
        """Start answering. Faults that only Ollama can find, such as a prompt just too long, come from the job."""
        started = time.perf_counter() - sum(request.steps_ms.values()) / 1000
        with self._keeping_failure(request):
            notes, drafts = self.prompter.check(request), self.prompter.drafts(request, check)
            asking = _Asking(request, started, notes, next(drafts), OllamaReply(request))
            asking.marks = dict(zip(request.steps_ms, accumulate(request.steps_ms.values()), strict=True))
            asking.mark("prompt")
            job = Job(functools.partial(self._work, asking, drafts), listener, request.namespace)
            self.scheduler.submit(job)
        return job

    def _keeping_failure(self, request: Request) -> AbstractContextManager[None]:
        known = {**request.trace, "model": self.name, "adapter": None}
        return keeping_failure(self.settings, known, request.store, request.namespace)

    def _work(self, asking: _Asking, shorter: Iterator[Draft], emit: Emit) -> Work[None]:
        with self._keeping_failure(asking.request):
            emit(Progress(0, asking.draft.tokens, 0))
            with suppress(Cancelled):
                while not (yield from self._send(asking, emit)):
                    asking.draft = next(shorter)
            answer = self._answer(asking)
            emit(answer)
            keep_answer(self.settings, asking.request, asking.draft.plan.packs, answer)

    def _send(self, asking: _Asking, emit: Emit) -> Work[bool]:
        """Stream the answer to the draft. False if it is too long for the model's window."""
        from byheart.ollama.client import TooLong

        draft, room = asking.draft, asking.request.max_tokens or OPEN_ANSWER
        asking.reply.usage = Usage(draft.tokens, 0, 0)
        tokens = draft.tokens
        while True:
            asking.context = self.engine.context_for(tokens + room)
            body = draft.body | {"options": draft.body["options"] | {"num_ctx": asking.context}}
            with suppress(TooLong), closing(self.engine.client.stream(draft.route, body)) as lines:
                while not asking.reply.last:
                    yield Turn(0)
                    if line := next(lines):
                        asking.mark("read")
                        for event in asking.reply.take(line):
                            emit(event)
                return True
            if asking.context == self.engine.window:
                return False
            tokens = asking.context  # the estimate was too low

    def _answer(self, asking: _Asking) -> Answer:
        reply, marks = asking.reply, asking.marks
        asking.mark("read")
        asking.mark("decode")
        sources = [Source.of(hit) for hit in asking.draft.attacher.sources(asking.draft.plan, reply.text)]
        asking.mark("sources")
        load_ms = round(min(reply.last.get("load_duration", 0) / 1e6, marks["read"] - marks["prompt"]), 2)
        first_ms, total_ms = (round(marks[step] - load_ms, 2) for step in ("read", "sources"))
        return Answer(
            reply.text,
            reply.finish_reason,
            reply.usage,
            Timings(load_ms, first_ms, total_ms, reply.tokens_per_second),
            sources,
            self._trace(asking, bool(sources)),
            reply.reasoning,
            reply.tool_calls,
            reply.logprobs,
        )

    def _trace(self, asking: _Asking, sourced: bool) -> dict[str, Any]:
        request, reply = asking.request, asking.reply
        notes = [*asking.notes, *asking.draft.notes]
        if not reply.last:
            notes.append("Ollama counts tokens only at an answer's end, so this usage is estimated.")
        if reply.finish_reason == "length" and reply.usage.completion_tokens != request.max_tokens:
            notes.append(f"The answer filled Ollama's context of {asking.context} tokens. See the `context` setting.")
        store = self.settings.store and request.store
        way = {
            "reuse": "none",
            "reuse_reason": "Ollama offers no cache, so packs go in as system text",
            "settings": {"window": self.engine.window, "num_ctx": asking.context, "store": store},
            "tokens_reused": reply.usage.cached_tokens,
            "tokens_read": reply.usage.prompt_tokens - reply.usage.cached_tokens,
            "bytes_written": 0,
            "notes": notes,
        }
        return describe_answer(request, self.name, way, asking.draft.plan.packs, asking.marks, sourced)
