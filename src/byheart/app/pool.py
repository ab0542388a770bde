"""Models that load on demand and share a memory budget."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from byheart import models
from byheart.errors import BusyError, InputError, ModelError
from byheart.models.folders import resolve_folder
from byheart.models.header import shards
from byheart.models.safetensors import weight_files
from byheart.ollama.runner import OllamaRunner
from byheart.runtime.runner import Runner
from byheart.settings import Settings
from byheart.store import Store

# Requests whose settings agree on these share a loaded model.
_LOADING = (
    "pages",
    "store",
    "threads",
    "batch",
    "context",
    "gpu_layers",
    "kernels",
    "snapshots",
    "hook",
    "ollama_host",
    "device",
    "dtype",
    "remote_code",
    "drafts",
    "passages",
    "together",
)
_WAIT_SECONDS = 30
_CLOSING_SECONDS = 3

AnyRunner = Runner | OllamaRunner


def require_local(settings: Settings, what: str) -> None:
    """Refuse `what`, which starts a sentence, for a model that Ollama runs."""
    if models.parse_name(settings.model).engine == "ollama":
        raise InputError(f"{what} needs a model that byheart runs itself. Name the model without `ollama:`.")


def local(runner: AnyRunner, what: str) -> Runner:
    """The runner, for work that needs its tokens, logits or pages."""
    require_local(runner.settings, what)
    assert isinstance(runner, Runner)
    return runner


@dataclass
class _Entry:
    bytes: int
    runner: AnyRunner | None = None
    leases: int = 0
    loading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def idle(self) -> bool:
        return not self.leases and not (self.runner and any(self.runner.scheduler.load))

    def close_if_unused(self) -> None:
        if self.runner and not self.leases:
            runner, self.runner = self.runner, None
            runner.close()


def weigh(settings: Settings, *, download: bool, progress: Callable[[str], None] | None = None) -> int:
    """About the bytes that a model's weights take here. Those that Ollama runs are its own affair."""
    name = models.parse_name(settings.model)
    if name.engine == "ollama":
        return 0
    if name.engine == "ternary":
        from byheart.engines.ternary import describe

        return int(describe(name.name)["bytes"])
    if name.engine == "transformers":
        folder = resolve_folder(name.name, download=download, progress=progress, code=settings.remote_code)
        return sum((folder / file).stat().st_size for file in weight_files(folder))
    path = models.resolve(name.name, settings.home, download=download, progress=progress)
    return sum(shard.stat().st_size for shard in shards(path))


class Pool:
    """Past `budget` bytes of weights, the idle model that was used longest ago is unloaded. One model always loads."""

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

    def loaded(self) -> list[tuple[AnyRunner, int]]:
        """Each loaded model, with the size of its weights. It takes no lock, so it never waits for an unloading."""
        return [(runner, entry.bytes) for entry in self._entries.copy().values() if (runner := entry.runner)]

    @contextmanager
    def lease(self, settings: Settings) -> Iterator[AnyRunner]:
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

    def _open(self, settings: Settings) -> AnyRunner:
        limit = self._queue_limit
        if models.parse_name(settings.model).engine == "ollama":
            return OllamaRunner(settings, self._store, queue_limit=limit)
        return Runner(settings, self._store, download=self._download, queue_limit=limit, progress=self._progress)

    def _reserve(self, settings: Settings) -> _Entry:
        key = _key(settings)
        known, size = self._entries.get(key), 0
        if known:
            size = known.bytes
        elif self._budget is not None:
            size = weigh(settings, download=self._download, progress=self._progress)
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
    return (models.parse_name(settings.model), *(getattr(settings, setting) for setting in _LOADING))
