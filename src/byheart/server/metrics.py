"""Prometheus metrics. Each key has its own, and no label holds anything that a client sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from byheart.app.pool import Pool
from byheart.protocol import Answer
from byheart.server.errors import Gone

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    """One caller's metrics. `whole` adds those of the whole process, which would tell one key of another's work."""

    def __init__(self, pool: Pool, *, whole: bool) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"byheart_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"byheart_{name}", meaning, registry=registry)

        self.active = gauge("requests_active", "Requests that are queued or running.")
        self._requests = counter("requests", "Requests by how they ended.", "outcome")
        self._prompt = counter("prompt_tokens", "Tokens of prompts.")
        self._cached = counter("cached_tokens", "Tokens of prompts that were not read again.")
        self._completion = counter("completion_tokens", "Tokens of answers.")
        self._written = counter("written_bytes", "Bytes that requests added to the store.")
        self._first_token = Histogram(
            "byheart_first_token_seconds", "Time to the first token.", buckets=_SECONDS, registry=registry
        )
        gauge("models_loaded", "Models in memory.").set_function(lambda: len(pool.loaded()))
        if whole:
            waiting = gauge("requests_waiting", "Requests in the queue.")
            waiting.set_function(lambda: sum(runner.scheduler.load[1] for runner, _ in pool.loaded()))
            ProcessCollector(registry=registry)

    def ended(self, end: Answer | Exception | None) -> None:
        """Count a request by its end. None is one that was refused before it reached a model."""
        self.active.dec()
        failure = "cancelled" if isinstance(end, Gone) else "error" if end else "refused"
        self._requests.labels(end.finish_reason if isinstance(end, Answer) else failure).inc()
        if isinstance(end, Answer):
            self._prompt.inc(end.usage.prompt_tokens)
            self._cached.inc(end.usage.cached_tokens)
            self._completion.inc(end.usage.completion_tokens)
            self._written.inc(end.trace.get("bytes_written", 0))
            if end.usage.completion_tokens:
                self._first_token.observe(end.timings.first_token_ms / 1000)

    def text(self) -> bytes:
        return generate_latest(self._registry)
