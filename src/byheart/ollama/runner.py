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
from byheart.ollama.executor import ThreadExecutor
from byheart.ollama.output import OllamaOutput
from byheart.ollama.prompt import OllamaPrompt, OllamaPrompter
from byheart.protocol import Answer, Progress, Request, Source, Timings, Usage
from byheart.runtime.trace import describe_answer, save_trace, since, tracing_failure
from byheart.settings import Settings
from byheart.store import Store
from byheart.work import Cancelled, Emit, Job, Listener, PrefillTurn, Work

OPEN_ANSWER = 4096  # the tokens of context that are kept for an answer with no limit


@dataclass
class _Asking:
    """One request on its way."""

    request: Request
    started: float
    notes: list[str]
    prompt: OllamaPrompt  # the latest that was sent
    output: OllamaOutput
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
        self.scheduler = ThreadExecutor(queue_limit)
        atexit.register(self.close)

    def close(self) -> None:
        """Ollama unloads the model in its own time."""
        atexit.unregister(self.close)
        self.scheduler.close()

    def submit(self, request: Request, listener: Listener | None = None, check: Check = lambda: None) -> Job:
        """Start answering. Faults that only Ollama can find, such as a prompt just too long, come from the job."""
        started = time.perf_counter() - sum(request.steps_ms.values()) / 1000
        with self._tracing_failure(request):
            notes, prompts = self.prompter.check(request), self.prompter.prompts(request, check)
            asking = _Asking(request, started, notes, next(prompts), OllamaOutput(request))
            asking.marks = dict(zip(request.steps_ms, accumulate(request.steps_ms.values()), strict=True))
            asking.mark("prompt")
            job = Job(functools.partial(self._work, asking, prompts), listener, request.namespace)
            self.scheduler.submit(job)
        return job

    def _tracing_failure(self, request: Request) -> AbstractContextManager[None]:
        known = {**request.trace, "model": self.name, "adapter": None}
        return tracing_failure(self.settings, known, request.store, request.namespace)

    def _work(self, asking: _Asking, shorter: Iterator[OllamaPrompt], emit: Emit) -> Work[None]:
        with self._tracing_failure(asking.request):
            emit(Progress(0, asking.prompt.tokens, 0))
            with suppress(Cancelled):
                while not (yield from self._send(asking, emit)):
                    asking.prompt = next(shorter)
            answer = self._answer(asking)
            emit(answer)
            save_trace(self.settings, asking.request, asking.prompt.plan.packs, answer)

    def _send(self, asking: _Asking, emit: Emit) -> Work[bool]:
        """Stream the answer to the prompt. False if it is too long for the model's window."""
        from byheart.ollama.client import TooLong

        prompt, budget = asking.prompt, asking.request.max_tokens or OPEN_ANSWER
        asking.output.usage = Usage(prompt.tokens, 0, 0)
        tokens = prompt.tokens
        while True:
            asking.context = self.engine.context_for(tokens + budget)
            body = prompt.body | {"options": prompt.body["options"] | {"num_ctx": asking.context}}
            with suppress(TooLong), closing(self.engine.client.stream(prompt.route, body)) as lines:
                while not asking.output.last:
                    yield PrefillTurn(0)
                    if line := next(lines):
                        asking.mark("read")
                        for event in asking.output.take(line):
                            emit(event)
                return True
            if asking.context == self.engine.window:
                return False
            tokens = asking.context  # the estimate was too low

    def _answer(self, asking: _Asking) -> Answer:
        output, marks = asking.output, asking.marks
        asking.mark("read")
        asking.mark("decode")
        sources = [Source.of(hit) for hit in asking.prompt.retriever.sources(asking.prompt.plan, output.text)]
        asking.mark("sources")
        load_ms = round(min(output.last.get("load_duration", 0) / 1e6, marks["read"] - marks["prompt"]), 2)
        first_ms, total_ms = (round(marks[step] - load_ms, 2) for step in ("read", "sources"))
        return Answer(
            output.text,
            output.finish_reason,
            output.usage,
            Timings(load_ms, first_ms, total_ms, output.tokens_per_second),
            sources,
            self._trace(asking, bool(sources)),
            output.reasoning,
            output.tool_calls,
            output.logprobs,
        )

    def _trace(self, asking: _Asking, sourced: bool) -> dict[str, Any]:
        request, output = asking.request, asking.output
        notes = [*asking.notes, *asking.prompt.notes]
        if not output.last:
            notes.append("Ollama counts tokens only at an answer's end, so this usage is estimated.")
        if output.finish_reason == "length" and output.usage.completion_tokens != request.max_tokens:
            notes.append(f"The answer filled Ollama's context of {asking.context} tokens. See the `context` setting.")
        store = self.settings.store and request.store
        way = {
            "reuse": "none",
            "reuse_reason": "Ollama offers no cache, so packs go in as system text",
            "settings": {"window": self.engine.window, "num_ctx": asking.context, "store": store},
            "tokens_reused": output.usage.cached_tokens,
            "tokens_read": output.usage.prompt_tokens - output.usage.cached_tokens,
            "bytes_written": 0,
            "notes": notes,
        }
        return describe_answer(request, self.name, way, asking.prompt.plan.packs, asking.marks, sourced)
