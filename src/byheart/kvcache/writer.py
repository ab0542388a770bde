"""The thread that changes the store for one model's jobs, so that a slow disk or a locked catalogue stops no stream."""

import queue
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

BACKLOG_BYTES = 64 << 20  # past this, jobs that store what they read wait for the disk


@dataclass(frozen=True)
class _Write:
    make: Callable[[], None]
    keys: Collection[bytes]
    size: int
    done: Future[None] = field(default_factory=Future)


class StoreWriter:
    """Makes changes in the order in which they were submitted."""

    def __init__(self) -> None:
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._pending: dict[bytes, Future[None]] = {}  # by the key of a block
        self._bytes = 0
        self._latest: Future[None] | None = None
        # An executor would refuse the writes of the jobs that are cancelled as the interpreter exits.
        self._thread = threading.Thread(target=self._serve, name="byheart-store", daemon=True)
        self._thread.start()

    def submit(self, make: Callable[[], None], keys: Collection[bytes] = (), size: int = 0) -> Future[None]:
        """Queue `make`, which adds about `size` bytes for the blocks that have `keys`."""
        write = _Write(make, keys, size)
        with self._lock:
            self._pending |= dict.fromkeys(keys, write.done)
            self._bytes += size
            self._latest = write.done
            self._writes.put(write)
        return write.done

    def pending(self, keys: Iterable[bytes]) -> Future[None] | None:
        """A write of one of these blocks that has not ended."""
        with self._lock:
            return next(filter(None, map(self._pending.get, keys)), None) if self._pending else None

    def backlog(self) -> Future[None] | None:
        """The latest write, if too many bytes are waiting."""
        with self._lock:
            return self._latest if self._bytes > BACKLOG_BYTES else None

    def close(self) -> None:
        """Wait for every write."""
        self._writes.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while write := self._writes.get():
            self._make(write)
            del write  # or its pages would stay in memory until the next

    def _make(self, write: _Write) -> None:
        failure = None
        try:
            write.make()
        except Exception as error:
            failure = error
        with self._lock:
            self._bytes -= write.size
            for key in write.keys:
                if self._pending.get(key) is write.done:
                    del self._pending[key]
        if failure:
            write.done.set_exception(failure)
        else:
            write.done.set_result(None)
