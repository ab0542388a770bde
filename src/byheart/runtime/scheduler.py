"""One thread that runs a model's jobs together: a token for each that decodes, and a slice for one that reads.

A job's work is a generator. It yields a `Step` to have it run, and is sent the logits. Before reading it
yields a `Turn`, and is sent how many tokens it may read. It looks in the store only then, so that jobs with
a common prefix find each other's pages.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from byheart.engines.base import Adapter, Engine, Step
from byheart.errors import BusyError, ModelError
from byheart.pages import PAGE_TOKENS
from byheart.runtime.answer import Event

TURNS_AT_ONCE = 16  # a turn that finds its pages stored reads nothing, but checking thousands would stall the streams


@dataclass(frozen=True)
class Turn:
    left: int  # tokens still to be put in place


Result = TypeVar("Result")
Work = Generator[Step | Turn, Any, Result]
Emit = Callable[[Event], None]
Listener = Callable[[Event | Exception | None], None]


class Cancelled(Exception):
    """Thrown into a job's work where it waits."""


class Job:
    """Iterate over it for its events. A listener instead gets each, then an error or None, on the model's thread."""

    def __init__(self, work: Callable[[Emit], Work[None]], listener: Listener | None = None) -> None:
        self._events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()
        self.tell: Listener = listener or self._events.put
        self.work = work(self.tell)
        self.need: Step | Turn | None = None
        self.cancelled = False

    def cancel(self) -> None:
        """Stop after the present step. What was read so far is kept."""
        self.cancelled = True

    def next_event(self) -> Event | None:
        """Wait for the next event. None follows the last."""
        event = self._events.get()
        if isinstance(event, Exception):
            raise event
        return event

    def __iter__(self) -> Iterator[Event]:
        try:
            yield from iter(self.next_event, None)
        finally:
            self.cancel()


class Scheduler:
    def __init__(self, engine: Engine, queue_limit: int | None = None) -> None:
        self._engine, self._limit = engine, queue_limit
        self._waiting: deque[Job] = deque()
        self._active: list[Job] = []
        self._lock = threading.RLock()
        self._closed = False
        self._rounds = 0
        self._thread: threading.Thread | None = None  # it lives only while there are jobs

    @property
    def load(self) -> tuple[int, int]:
        """How many jobs are running, and how many are waiting."""
        with self._lock:
            return len(self._active), len(self._waiting)

    def require_open(self) -> None:
        if self._closed:
            raise ModelError("The model has been closed. Load it again.")

    def submit(self, job: Job) -> None:
        with self._lock:
            self.require_open()
            if self._limit is not None and sum(self.load) >= self._engine.sequences + self._limit:
                raise BusyError(f"{sum(self.load)} requests are ahead of this one. Try again shortly.")
            self._waiting.append(job)
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="byheart", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Cancel every job, and wait until each has stored what it read."""
        with self._lock:
            self._closed, thread = True, self._thread
        if thread:
            thread.join()

    def _serve(self) -> None:
        while self._admit():
            for job in list(self._active):
                if job.need is None:
                    self._advance(job, None)
                if job.need is not None and (job.cancelled or self._closed):
                    self._advance(job, Cancelled())
            self._give_turn()
            groups: dict[Adapter | None, list[tuple[Job, Step]]] = {}
            for job in self._active:
                if isinstance(job.need, Step):
                    groups.setdefault(job.need.adapter, []).append((job, job.need))
            for group in groups.values():
                self._run(group)

    def _admit(self) -> bool:
        with self._lock:
            for job in list(self._waiting):
                # A cancelled job ends at its first Turn, before it touches the engine.
                if len(self._active) < self._engine.sequences or job.cancelled:
                    self._waiting.remove(job)
                    self._active.append(job)
            if not self._active:
                # OpenMP keeps a team for each thread that has run a model, and idle teams slow the busy ones.
                self._thread = None
            return bool(self._active)

    def _give_turn(self) -> None:
        readers = [(job.need.left, job) for job in self._active if isinstance(job.need, Turn)]
        if not readers:
            return
        # The shortest and the oldest take turns: a question need not wait for a book, and a book still ends.
        self._rounds += 1
        _, job = readers[0] if self._rounds % 2 else min(readers, key=lambda reader: reader[0])
        room = self._engine.batch if len(readers) == len(self._active) else PAGE_TOKENS
        for _ in range(TURNS_AT_ONCE):
            if isinstance(job.need, Turn) and not job.cancelled:
                self._advance(job, room)

    def _run(self, group: list[tuple[Job, Step]]) -> None:
        results: list[Any]
        try:
            results = self._engine.run([step for _, step in group])
        except Exception as error:
            results = [error] * len(group)
        for (job, _), result in zip(group, results, strict=True):
            self._advance(job, result)

    def _advance(self, job: Job, value: Any) -> None:
        try:
            job.need = job.work.throw(value) if isinstance(value, Exception) else job.work.send(value)
        except Exception as end:
            job.need = None
            self._active.remove(job)
            with suppress(Exception):  # a listener that has gone must not take the thread with it
                job.tell(None if isinstance(end, StopIteration | Cancelled) else end)
