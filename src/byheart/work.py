"""A job: the work of one request, as a generator that a scheduler drives.

A job's work is a generator. It yields a `Step` to have it run, and is sent the logits. Before a prefill
it yields a `PrefillTurn`, and is sent how many tokens it may run. It looks in the store only then, so that jobs with
a common prefix find each other's pages. It yields a future to wait for that, and `Leave` when it is done with the
model: the rest of it then runs on a thread of its own, where it may block.
"""

import queue
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from byheart.engines.base import Step
from byheart.errors import BusyError, ModelError
from byheart.protocol import Event


@dataclass(frozen=True)
class PrefillTurn:
    left: int  # tokens still to be put in place


class Leave:
    """The last thing that a job's work may yield."""


Need = Step | PrefillTurn | Future[None] | Leave
Result = TypeVar("Result")
Work = Generator[Need, Any, Result]
Emit = Callable[[Event], None]
Listener = Callable[[Event | Exception | None], None]


class Cancelled(Exception):
    """Thrown into a job's work where it waits."""


class Job:
    """A request's work and its events. Iterate over it, or give a listener that gets each, then an error or None."""

    def __init__(
        self,
        work: Callable[[Emit], Work[None]],
        listener: Listener | None = None,
        namespace: str = "",
        parent: "Job | None" = None,
    ) -> None:
        """A step of a longer job has that as its `parent`. It shares its place in the queue, and its cancelling."""
        self._events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()
        self._tell: Listener = listener or self._events.put
        self.work = work(self._tell)
        self.namespace = namespace
        self.need: Need | None = None
        self.admitted_at = 0  # the scheduler's round in which it last got a slot
        self.parent = parent
        self._cancelled = False

    @property
    def cancelled(self) -> bool:
        return self._cancelled or bool(self.parent and self.parent.cancelled)

    def cancel(self) -> None:
        """Stop after the present step. What was read so far is kept."""
        self._cancelled = True

    def end(self, cause: Exception) -> None:
        """Tell how its work has ended."""
        traceback.clear_frames(cause.__traceback__)  # whoever keeps the error would otherwise keep the request's pages
        with suppress(Exception):  # a listener that has gone must not take the thread with it
            self._tell(None if isinstance(cause, StopIteration | Cancelled) else cause)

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


class Executor(ABC):
    """Runs a model's jobs. It refuses more once a namespace has `limit` of them, so that none fills another's queue."""

    def __init__(self, limit: int | None) -> None:
        self._limit, self._closed = limit, False
        self._lock = threading.Condition()

    @property
    @abstractmethod
    def load(self) -> tuple[int, int]:
        """How many jobs are running, and how many are waiting."""

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Cancel every job, and wait until each has ended."""

    def require_open(self) -> None:
        if self._closed:
            raise ModelError("The model has been closed. Load it again.")

    def _require_space(self, job: Job, others: Iterable[Job]) -> None:
        self.require_open()
        ahead = sum(other.namespace == job.namespace and not other.parent for other in others)
        if self._limit is not None and not job.parent and ahead >= self._limit:
            raise BusyError(f"{ahead} requests are ahead of this one. Try again shortly.")
