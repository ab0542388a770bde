"""Runs many short requests as a batch."""

from collections import deque
from collections.abc import Iterable, Iterator

from byheart.engines.base import Adapter
from byheart.protocol import Answer, Progress, Request, Sampling
from byheart.runtime.runner import Runner
from byheart.work import Job

NAMESPACE = "learning"


def question(text: str, tokens: int, adapter: Adapter | None = None) -> Request:
    messages = [{"role": "user", "content": text}]
    return Request(messages, max_tokens=tokens, reasoning=False, adapter=adapter, store=False, namespace=NAMESPACE)


def continuation(text: str, tokens: int, sampling: Sampling, stop: tuple[str, ...] = ()) -> Request:
    messages = [{"role": "user", "content": text}]
    return Request(
        messages, raw=True, sampling=sampling, max_tokens=tokens, stop=stop, store=False, namespace=NAMESPACE
    )


def answers(runner: Runner, requests: Iterable[Request]) -> Iterator[str]:
    """Yield the requests' answers in order. Nothing is stored, so the text leaves no trace outside its memory."""
    running: deque[tuple[Job, Answer | None]] = deque()
    try:
        for request in requests:
            job = runner.submit(request)
            running.append((job, None))
            # An unstored request inherits the pages of the one before, so that one must have been read.
            while isinstance(event := job.next_event(), Progress):
                pass
            if isinstance(event, Answer):
                running[-1] = job, event
            if len(running) >= runner.engine.sequences:
                yield _text(*running.popleft())
        while running:
            yield _text(*running.popleft())
    finally:
        for job, _ in running:
            job.cancel()


def _text(job: Job, answer: Answer | None) -> str:
    return "".join(event.text for event in [answer, *job] if isinstance(event, Answer))
