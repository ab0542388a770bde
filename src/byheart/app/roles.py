"""Roles: choosing one for a request, and giving the request what the role has."""

import functools
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from byheart import models
from byheart.app import router
from byheart.app.memories.adapter import memory_adapter
from byheart.app.packs.manager import open_packs
from byheart.app.pool import Pool, require_local
from byheart.engines.base import Adapter
from byheart.errors import ByheartError, InputError, NotFoundError
from byheart.memories import Memory, MemoryStore
from byheart.models.adapters import preset_for_adapter
from byheart.models.digests import settled_stamp, stamp
from byheart.models.folders import resolve_peft
from byheart.packs import PackFile, PackStore
from byheart.protocol import Request, Sampling
from byheart.runtime.trace import since
from byheart.settings import ALL, MACHINE_FIELDS, Role, Settings, wrong_setting

__all__ = ["AUTO", "Choice", "Role", "Roles"]

AUTO = "auto"
GENERAL = "general"  # the default role, unless the settings name another


@dataclass(frozen=True)
class Choice:
    role: Role | None
    asked: str | None
    reason: str
    scores: dict[str, float] = field(default_factory=dict)  # the classifier's
    keywords: dict[str, list[str]] = field(default_factory=dict)  # those found, by role
    routing_ms: float = 0.0
    memory: Memory | None = None  # the revision that answers, once `with_memory` has opened it
    model: str | None = None  # the one that it was asked to run on, in place of its own

    @property
    def trace(self) -> dict[str, Any]:
        name = self.role and self.role.name
        role = {"role": name, "role_asked": self.asked, "role_reason": self.reason, "routing_ms": self.routing_ms}
        return {**role, "memory": self.memory and {"name": self.memory.name, "revision": self.memory.revision}}


class Roles:
    """Safe to call from any thread."""

    def __init__(self, settings: Settings, progress: Callable[[str], None] | None = None) -> None:
        self._settings, self._progress = settings, progress
        self._roles = list(settings.roles.values())
        self.router = router.Router(settings.home, self._roles)
        self._pack_store = PackStore(settings.home)
        self.memories = MemoryStore(settings.home)
        self._adapters: dict[tuple[str, Path], tuple[str, Adapter]] = {}
        self._preset_for_adapter = functools.cache(preset_for_adapter)
        self._by_name: dict[str, Role] = {}
        for role in self._roles:
            self._admit(role)
        self.default = self.find(settings.default_role or GENERAL)
        if settings.default_role and not self.default:
            raise wrong_setting("default_role", f"there is no role {settings.default_role!r}", settings.home)

    def names(self) -> list[str]:
        return list(self._settings.roles)

    def find(self, name: str) -> Role | None:
        """By name or alias, in any case."""
        return self._by_name.get(name.strip().casefold())

    def get(self, name: str) -> Role:
        if role := self.find(name):
            return role
        where = f"Define it as [roles.NAME] in {self._settings.file}."
        remedy = f"The roles are: {', '.join(self.names())}." if self._roles else where
        raise NotFoundError(f"There is no role named {name!r}. {remedy}")

    def choose(self, asked: str | None, text: str, *, download: bool = False) -> Choice:
        """The role that was asked for, or for "auto" the one that `text` is routed to."""
        if not asked:
            return Choice(None, None, "no role was asked for")
        if asked.strip().casefold() != AUTO:
            return Choice(self.get(asked), asked, "it was asked for by name")
        started = time.perf_counter()
        choice = self._route(asked, text, download)
        return replace(choice, routing_ms=since(started))

    def with_memory(self, choice: Choice, asked: str | None = None, model: str | None = None) -> Choice:
        """The choice with the memory that was asked for, to run on `model` if given, or else with its role's."""
        role = choice.role
        if choice.memory or not (name := asked or (role and role.memory)):
            return choice
        if role and role.adapter:
            raise InputError(
                f"The memory {name!r} cannot be used with the adapter of the role {role.name}, since it was learned "
                "without it. Leave out one or the other."
            )
        return replace(choice, memory=self.memories.open(name), model=model if asked else None)

    def settings(self, choice: Choice) -> Settings:
        """The settings to load the role's model with."""
        own, memory = _values(choice.role, MACHINE_FIELDS), choice.memory
        if not memory and choice.role and choice.role.memory:
            with suppress(ByheartError):  # `with_memory` says what is wrong with it
                memory = self.memories.find(choice.role.memory)
        if model := (choice.role and choice.role.model) or choice.model or (memory and memory.model):
            own["model"] = model
        elif choice.role and choice.role.adapter and not self._settings.model:
            own["model"] = self._preset_for_adapter(choice.role.adapter) or ""
        return self._settings.model_copy(update=own) if own else self._settings

    def apply(self, choice: Choice, request: Request, given: Collection[str], download: bool = False) -> Request:
        """The request with what its role adds. `given` names the options that the caller set, which stand."""
        choice, role = self.with_memory(choice), choice.role
        steps = {**request.steps_ms, "routing": choice.routing_ms}
        adapter = self.adapter(choice, download=download) or request.adapter
        request = replace(request, adapter=adapter, trace={**request.trace, **choice.trace}, steps_ms=steps)
        if role is None:
            return request
        messages = list(request.messages)
        if role.system and not request.raw and all(message["role"] != "system" for message in messages):
            messages.insert(0, {"role": "system", "content": role.system})
        packs, candidates = open_packs([self._pack_store], role.packs)
        sampling = {name: value for name, value in _sampling(role).items() if name not in given}
        limits = {name: getattr(role, name) for name in ("max_tokens", "stop") if name not in given}
        return replace(
            request,
            messages=messages,
            packs=_joined(packs, request.packs),
            candidates=_joined(candidates, request.candidates),
            sampling=replace(request.sampling, **sampling),
            **{name: value for name, value in limits.items() if value},
        )

    def adapter(self, choice: Choice, *, download: bool = False) -> Adapter | None:
        """The memory, or the role's adapter as its file is now. That is hashed again only when a file has changed."""
        choice = self.with_memory(choice)
        settings, home = self.settings(choice), self._settings.home
        if choice.memory:
            return memory_adapter(self.memories, choice.memory, settings, download=download, progress=self._progress)
        if not (choice.role and (name := choice.role.adapter)):
            return None
        require_local(settings, "An adapter")
        if (engine := models.parse_name(settings.model).engine) == "ternary":
            raise InputError(f"A ternary model cannot take the adapter of the role {choice.role.name}. Leave it out.")
        if engine == "transformers":
            adapter = Adapter.of(resolve_peft(name, download=download), home, Path(name).name)
            return replace(adapter, scale=choice.role.adapter_scale)
        model = self.model_path(choice, download=download)
        sources = [model, *Path(name).expanduser().glob("adapter_*")]  # a PEFT folder's files
        known = self._adapters.get((name, model))
        if not (known and known[0] == stamp(sources) and known[1].is_current()):
            before = settled_stamp(sources)
            # Converting a folder that is here needs no network, so it is always allowed.
            path = models.resolve_adapter(name, model, home, download=download or len(sources) > 1)
            known = self._adapters[name, model] = before, Adapter.of(path, home, Path(name).name)
        return replace(known[1], scale=choice.role.adapter_scale)

    def model_path(self, choice: Choice, *, download: bool = False) -> Path:
        name = models.parse_name(self.settings(choice).model).name
        return models.resolve(name, self._settings.home, download=download, progress=self._progress)

    def preload(self, pool: Pool, names: Iterable[str]) -> dict[str, str | None]:
        """Download and load the named roles, or "all". Returns each one's error, which does not stop the rest."""
        errors: dict[str, str | None] = {}
        for name in [each for asked in names for each in (self.names() if asked.casefold() == ALL else [asked])]:
            try:
                self._load(pool, self.choose(name, "", download=True))
                errors[name] = None
            except ByheartError as error:
                errors[name] = str(error)
        return errors

    def _load(self, pool: Pool, choice: Choice) -> None:
        """Answering with one token loads the adapter, and leaves the packs and the system prompt in the store."""
        choice = self.with_memory(choice)
        if models.parse_name(self.settings(choice).model).engine == "llamacpp":
            self.model_path(choice, download=True)
        request = Request([{"role": "user", "content": "Hello"}], max_tokens=1, trace={"preload": True})
        request = self.apply(choice, request, ["max_tokens"], download=True)
        with pool.lease(self.settings(choice)) as runner:
            list(runner.submit(request))

    def _route(self, asked: str, text: str, download: bool) -> Choice:
        scores, doubt = self._classify(text, download)
        keywords = router.matched_keywords(self._roles, text)
        if name := router.clear_winner(scores):
            reason = f"the classifier chose it, with a score of {scores[name]:.2f}"
            return Choice(self.get(name), asked, reason, scores, keywords)
        doubt = doubt or "the classifier is unsure"
        if keywords:
            name = max(keywords, key=lambda name: (len(keywords[name]), scores.get(name, 0)))
            return Choice(self.get(name), asked, f"its keywords matched, and {doubt}", scores, keywords)
        outcome = "it is the default role" if self.default else "there is no default role"
        return Choice(self.default, asked, f"{outcome}: no keyword matched, and {doubt}", scores)

    def _classify(self, text: str, download: bool) -> tuple[dict[str, float], str]:
        """The classifier's scores, or else why there are none. Routing goes on without one that is broken."""
        try:
            if not (classifier := self.router.classifier(download=download)):
                return {}, "no role has examples"
            scores = classifier.scores(text, download=download)
        except ByheartError as error:
            return {}, f"the classifier cannot run ({error})"
        return {name: score for name, score in scores.items() if name in self._settings.roles}, ""

    def _admit(self, role: Role) -> None:
        key, home = f"roles.{role.name}", self._settings.home
        for name in (role.name, *role.aliases):
            at = key if name == role.name else f"{key}.aliases"
            if name.casefold() in (AUTO, ALL) or not name.isprintable() or not name or name != name.strip():
                raise wrong_setting(at, f"{name!r} cannot name a role", home)
            if (other := self._by_name.setdefault(name.casefold(), role)) is not role:
                raise wrong_setting(at, f"{name!r} already names the role {other.name}", home)
        for name, value in _sampling(role).items():
            try:
                Sampling(**{name: value})
            except InputError as error:
                raise wrong_setting(f"{key}.{name}", str(error).rstrip("."), home) from None


def _values(role: Role | None, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(role, name, None)) is not None}


def _sampling(role: Role) -> dict[str, Any]:
    return _values(role, (option.name for option in fields(Sampling)))


def _joined(own: list[PackFile], asked: Iterable[PackFile]) -> list[PackFile]:
    """A role's packs come first, where every request finds them in the same place."""
    known = {(pack.namespace, pack.name) for pack in own}
    return [*own, *(pack for pack in asked if (pack.namespace, pack.name) not in known)]
