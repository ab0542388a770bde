"""Models that load on demand and share a memory budget."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from byheart.engines.registry import find_backend, parse_name, require_local
from byheart.errors import BusyError, ModelError
from byheart.runtime.base import BaseRunner, RemoteBackend
from byheart.runtime.runner import Runner
from byheart.settings import Settings
from byheart.store import Store

# Requests share a loaded model if their settings agree on all but these.
_NOT_LOADING = {"home", "model", "quota", "adapters", "traces", "trace_text", "role", "default_role", "roles"}
_WAIT_SECONDS = 30
_CLOSING_SECONDS = 3


def local(runner: BaseRunner, what: str) -> Runner:
    """Return the runner if it is a `Runner`, for work that needs its tokens, logits or pages."""
    require_local(runner.settings, what)
    assert isinstance(runner, Runner)
    return runner


@dataclass
class _Entry:
    bytes: int
    runner: BaseRunner | None = None
    leases: int = 0
    loading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def idle(self) -> bool:
        return not self.leases and not (self.runner and any(self.runner.scheduler.load))

    def close_if_unused(self) -> None:
        if self.runner and not self.leases:
            runner, self.runner = self.runner, None
            runner.close()


class Pool:
    """Loads models on demand. Past `budget` bytes of weights, it unloads the idle one that was used longest ago."""

    def __init__(
        self,
        store: Store,
        *,
        budget: int | None = None,
        download: bool = True,
        queue_limit: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._store, self._budget = store, budget
        self._download, self._queue_limit, self._progress = download, queue_limit, progress
        self._entries: dict[tuple[object, ...], _Entry] = {}  # the latest used last
        self._changed = threading.Condition()
        self._closed = False

    def loaded(self) -> list[tuple[BaseRunner, int]]:
        """Each loaded model, with the size of its weights. It takes no lock, so it never waits for an unloading."""
        return [(runner, entry.bytes) for entry in self._entries.copy().values() if (runner := entry.runner)]

    @contextmanager
    def lease(self, settings: Settings) -> Iterator[BaseRunner]:
        """The model, which stays loaded for the block and for the jobs that are submitted in it."""
        entry = self._reserve(settings)
        try:
            with entry.loading:
                self.require_open()
                runner = entry.runner = entry.runner or self._open(settings)
            yield runner
        finally:
            with self._changed:
                entry.leases -= 1
                if not (entry.runner or entry.leases or self._closed):
                    self._drop(_key(settings))  # it failed to load, and must not take up the budget
                if self._closed:
                    entry.close_if_unused()
                self._changed.notify_all()

    def require_open(self) -> None:
        if self._closed:
            raise ModelError("The model has been closed. Load it again.")

    def unload(self, settings: Settings) -> None:
        """Free a model now, unless it is in use."""
        with self._changed:
            if (entry := self._entries.get(_key(settings))) and entry.idle:
                self._drop(_key(settings))

    def close(self) -> None:
        """Cancel every job, and wait until each has stored what it read."""
        with self._changed:
            self._closed = True
            entries, self._entries = list(self._entries.values()), {}
        for entry in entries:
            with entry.loading:
                if runner := entry.runner:
                    runner.scheduler.close()
        # Whoever holds a lease may still be tokenizing, which needs the weights. If it takes long, it frees them.
        with self._changed:
            self._changed.wait_for(lambda: not any(entry.leases for entry in entries), _CLOSING_SECONDS)
            for entry in entries:
                entry.close_if_unused()

    def _open(self, settings: Settings) -> BaseRunner:
        backend, limit = find_backend(settings), self._queue_limit
        if isinstance(backend, RemoteBackend):
            return backend.open_runner(self._store, limit)
        return Runner(settings, self._store, download=self._download, queue_limit=limit, progress=self._progress)

    def _reserve(self, settings: Settings) -> _Entry:
        key = _key(settings)
        known, size = self._entries.get(key), 0
        if known:
            size = known.bytes
        elif self._budget is not None:
            size = find_backend(settings, download=self._download, progress=self._progress).size()
        with self._changed:
            for _ in range(_WAIT_SECONDS * 10):  # jobs end without telling us
                self.require_open()
                if key in self._entries or self._evict_for(size):
                    entry = self._entries[key] = self._entries.pop(key, _Entry(size))
                    entry.leases += 1
                    return entry
                self._changed.wait(0.1)
        raise BusyError("The memory budget is taken by models in use, so this one cannot load. Try again shortly.")

    def _evict_for(self, size: int) -> bool:
        """Unload idle models until `size` more bytes fit. A model that is alone always fits."""
        while self._budget is not None and self._entries:
            if size + sum(entry.bytes for entry in self._entries.values()) <= self._budget:
                break
            idle = [key for key, entry in self._entries.items() if entry.idle]
            if not idle:
                return False
            self._drop(idle[0])
        return True

    def _drop(self, key: tuple[object, ...]) -> None:
        if runner := self._entries.pop(key).runner:
            runner.close()


def _key(settings: Settings) -> tuple[object, ...]:
    return (parse_name(settings.model), *(value for name, value in settings if name not in _NOT_LOADING))
