"""What every route shares: the models, the store, and what each key owns."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.requests import HTTPConnection

from byheart import models
from byheart.app.packs.manager import open_packs
from byheart.app.pool import AnyRunner, Pool
from byheart.app.roles import Choice, Roles
from byheart.errors import BusyError
from byheart.packs import PackStore
from byheart.protocol import Request
from byheart.server.bodies import Call
from byheart.server.errors import Gone, stopping
from byheart.server.metrics import Metrics
from byheart.server.names import Names, UnknownModel, public_name, split_pack
from byheart.settings import Settings
from byheart.store import Store

BUILDS_AT_ONCE = 2
Result = TypeVar("Result")


class Workers:
    """Threads for what would hold up the event loop, behind a bounded queue."""

    def __init__(self, threads: int, waiting: int) -> None:
        self._limiter, self._most, self._taken = CapacityLimiter(threads), threads + waiting, 0

    def check(self) -> None:
        if self._taken >= self._most:
            raise BusyError("Too many requests are waiting. Try again shortly.")

    async def run(self, work: Callable[[], Result]) -> Result:
        self.check()
        self._taken += 1
        try:
            return await to_thread.run_sync(work, limiter=self._limiter)
        finally:
            self._taken -= 1


class Service:
    def __init__(
        self, settings: Settings, *, budget: int, queue: int, progress: Callable[[str], None] | None = None
    ) -> None:
        self.settings, self.queue = settings, queue
        self.roles = Roles(settings, progress)
        self.names = Names(settings, self.roles)
        self.store = Store(settings.home, settings.quota)
        self.pool = Pool(self.store, budget=budget, download=False, queue_limit=queue, progress=progress)
        self.shared = PackStore(settings.home)
        self.caller = functools.cache(functools.partial(Caller, self))
        self.stopping = False

    def stop(self) -> None:
        """End every answer, and wait until what was read is stored."""
        self.stopping = True
        self.pool.close()

    @contextmanager
    def lease(self, settings: Settings) -> Iterator[AnyRunner]:
        if self.stopping:
            raise stopping()
        with self.pool.lease(settings) as runner:
            yield runner


class Caller:
    """The holder of one key, or everybody when the server has no keys."""

    def __init__(self, service: Service, namespace: str) -> None:
        self.service, self.namespace = service, namespace
        self.pack_store = PackStore(service.settings.home, namespace) if namespace else service.shared
        self.pack_stores = [self.pack_store, service.shared] if namespace else [self.pack_store]
        self.metrics = Metrics(service.pool, whole=not namespace)
        self.workers = Workers(32, service.queue)
        self.indexers = Workers(4, service.queue)  # uploads and embeddings must not keep answers waiting
        # Parsing and building prompts hold the interpreter's lock, so many at once would starve every other thread.
        self.building = threading.Semaphore(BUILDS_AT_ONCE)

    @staticmethod
    def of(http: HTTPConnection) -> "Caller":
        service: Service = http.app.state.service
        return service.caller(http.state.namespace)

    def check(self, gone: threading.Event) -> None:
        """End the work on a request whose client is `gone`, or that the server will no longer answer."""
        if self.service.stopping:
            raise stopping()
        if gone.is_set():
            raise Gone()

    def pack_names(self) -> list[str]:
        return sorted({name for pack_store in self.pack_stores for name in pack_store.names()})

    def listed(self) -> dict[str, str]:
        """The names to pick a model from, each with its kind."""
        names = self.service.names
        return names.listed() | {f"{names.default}@{pack}": "pack" for pack in self.pack_names()}

    def choose(self, model: str) -> tuple[Choice, Settings]:
        """What a name stands for, on routes that have no question."""
        name, packs = split_pack(model)
        open_packs(self.pack_stores, packs)
        return self.service.names.choose(name)

    def resolve(self, call: Call) -> tuple[str, Settings, Request]:
        """The name to answer under, the model that answers, and all that it is asked."""
        names, request = self.service.names, call.request
        shown, (name, named) = call.model or names.default, split_pack(call.model)
        try:
            choice, settings = names.choose(name, request.question)
        except UnknownModel:
            if not call.any_model:
                raise
            shown, (choice, settings) = "@".join([names.default, *named]), names.choose("default")
            note = f"No model is named {name[:100]!r}, so {names.default} answered."
            request = dataclasses.replace(request, notes=[*request.notes, note])
        roles = self.service.roles
        asked_for = settings.model if call.memory and names.listed().get(name) == "model" else None
        if (choice := roles.with_memory(choice, call.memory, asked_for)).memory:
            settings = roles.settings(choice)  # the memory's own model, unless one was named
        if call.memory and not asked_for and not choice.role:
            shown = "@".join([public_name(models.parse_name(settings.model).name), *named])
        packs, candidates = open_packs(self.pack_stores, list(dict.fromkeys([*named, *call.packs])))
        request = dataclasses.replace(request, packs=packs, candidates=candidates, namespace=self.namespace)
        return shown, settings, roles.apply(choice, request, call.given)
