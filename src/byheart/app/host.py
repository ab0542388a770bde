"""The models, packs, memories and roles of one home, as the library and the commands use them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import fields, replace
from typing import Any, Self

from byheart.app.packs.change import PackChange
from byheart.app.packs.manager import Estimate, Pack, Report, make_pack, open_packs, warm_packs
from byheart.app.pool import AnyRunner, Pool
from byheart.app.roles import AUTO, Choice, Roles
from byheart.errors import InputError
from byheart.memories import Memory
from byheart.packs import Document, PackFile, PackStore, Skipped, Update, read_paths
from byheart.packs.updates.revision import UNNAMED
from byheart.protocol import Message, Request, Sampling
from byheart.runtime.trace import since, tracing_failure
from byheart.settings import Settings
from byheart.store import Store
from byheart.work import Job

DEFAULT_MAX_TOKENS = 1024
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Texts = str | Sequence[str] | Mapping[str, str]  # a mapping names each text, for the sources


class Host:
    """Safe to call from any thread. Each model is loaded on first use, and shared by the roles on it."""

    def __init__(
        self, settings: Settings, progress: Callable[[str], None] | None = None, *, model: str | None = None
    ) -> None:
        """`model` is the one that the caller named, if any. Unlike a default, it comes before a memory's own."""
        self.settings, self.progress, self.model = settings, progress, model
        self.roles = Roles(settings, progress)
        self.memories = self.roles.memories
        self.pack_store = PackStore(settings.home)
        self.store = Store(settings.home, settings.quota)
        self.pool = Pool(self.store, progress=progress)

    def close(self) -> None:
        self.pool.close()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def runner(self, choice: Choice | None = None) -> AbstractContextManager[AnyRunner]:
        return self.pool.lease(self.roles.settings(choice) if choice else self.settings)

    def submit(self, prompt: str | Sequence[Message], options: Mapping[str, Any], chat: str | None = None) -> Job:
        """Start answering. The request is checked before any model is loaded."""
        started, asked = time.perf_counter(), options.get("role") or self.settings.role
        given = [name for name, value in options.items() if value is not None]
        known: dict[str, Any] = {"role_asked": asked}
        with ExitStack() as lease:
            with tracing_failure(self.settings, known, "store" not in given or bool(options["store"])):
                request = replace(self.request(prompt, options), chat=chat, steps_ms={"opening": since(started)})
                choice = self.roles.choose(asked, request.question, download=True)
                known |= choice.trace
                memory = options.get("memory")
                choice = self.roles.with_memory(choice, _name(memory) if memory else None, self.model)
                known |= {**choice.trace, "model": self.roles.settings(choice).model or None}
                request = self.roles.apply(choice, request, given, download=True)
                runner = lease.enter_context(self.runner(choice))
            return runner.submit(request)  # which keeps the trace from here on

    def request(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Request:
        """The request before its role has added to it."""
        given: dict[str, Any] = {k: v for k, v in options.items() if v is not None and k not in ("role", "memory")}
        if not (prompt.strip() if isinstance(prompt, str) else prompt):
            raise InputError("The question is empty. Give some text.")
        messages: list[Message] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        if system := given.pop("system", None):
            messages.insert(0, {"role": "system", "content": system})
        began = time.time()
        packs, candidates = open_packs([self.pack_store], [_name(pack) for pack in _listed(given.pop("packs", ()))])
        documents, skipped = open_documents(given.pop("files", ()), given.pop("texts", ()))
        sampling = {option.name: given.pop(option.name) for option in fields(Sampling) if option.name in given}
        return Request(
            messages,
            packs=[*packs, *([PackFile.temporary(documents)] if documents else [])],
            candidates=candidates,
            sampling=Sampling(**sampling),
            stop=_listed(given.pop("stop", ())),
            notes=[f"Skipped {item.file}: {item.reason}" for item in skipped],
            began=began,
            **{"max_tokens": DEFAULT_MAX_TOKENS, **given},
        )

    def read(self, name: str, update: Update, role: str | None, report: Report | None, *, whole: bool = False) -> Pack:
        """Make or update a pack, with the role's model and adapter."""
        choice, check = self.reading_role(role), self.pool.require_open
        check()
        change = PackChange.of(self.store, self.pack_store, name, update, report=self.until_closed(report), check=check)
        adapter = self.roles.adapter(choice, download=True)
        with self.runner(choice) as runner:
            return make_pack(runner, change, adapter, whole=whole)

    def warm(
        self,
        packs: Sequence[Pack | str],
        role: str | None,
        report: Report | None,
        announce: Callable[[Estimate], None] | None = None,
        *,
        whole: bool = False,
    ) -> Iterator[Pack]:
        """Read what the store lacks of each pack, with the role's model and adapter."""
        choice, began = self.reading_role(role), time.time()
        files = [self.pack_store.open(_name(pack)) for pack in packs]
        adapter, check = self.roles.adapter(choice, download=True), self.pool.require_open
        report = self.until_closed(report)
        with self.runner(choice) as runner:
            yield from warm_packs(
                runner, files, adapter=adapter, announce=announce, report=report, check=check, began=began, whole=whole
            )

    def until_closed(self, report: Report | None) -> Report:
        """`report`, which also ends the work that calls it once the host is closed."""

        def checked(stage: str, done: int, total: int) -> None:
            if report:
                report(stage, done, total)
            self.pool.require_open()

        return checked

    def reading_role(self, asked: str | None) -> Choice:
        """Reading has no question to route, so "auto" is the default role."""
        asked = asked or self.settings.role
        if asked and asked.casefold() == AUTO:
            asked = self.roles.default.name if self.roles.default else None
        return self.roles.with_memory(self.roles.choose(asked, ""))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | Pack) else list(value)


def _name(named: Pack | Memory | str) -> str:
    return named if isinstance(named, str) else named.name


def pack_update(paths: Paths, texts: Texts, description: str, replace: bool) -> Update:
    if isinstance(texts, Mapping):
        named = [Document.from_text(name, text) for name, text in texts.items()]
        return Update(_listed(paths), named=named, description=description, replace=replace)
    unnamed = [Document.from_text(UNNAMED, text) for text in _listed(texts)]
    return Update(_listed(paths), unnamed=unnamed, description=description, replace=replace)


def open_documents(paths: Paths, texts: Texts, report: Report | None = None) -> tuple[list[Document], list[Skipped]]:
    progress = (lambda done, total: report("opening", done, total)) if report else None
    documents, skipped = read_paths(listed, progress) if (listed := _listed(paths)) else ([], [])
    named = texts if isinstance(texts, Mapping) else {f"text {n}": text for n, text in enumerate(_listed(texts), 1)}
    return documents + [Document.from_text(name, text) for name, text in named.items()], skipped
