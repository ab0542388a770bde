"""Roles: checking those of the settings, and choosing one for a request."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from byheart.app import router
from byheart.errors import ByheartError, InputError, NotFoundError
from byheart.protocol import SAMPLING_OPTIONS, Sampling
from byheart.runtime.trace import since
from byheart.settings import ALL, Role, Settings, wrong_setting

AUTO = "auto"
GENERAL = "general"  # the default role, unless the settings name another


@dataclass(frozen=True)
class Choice:
    """The role that answers a request, if any, and why it does."""

    role: Role | None
    asked: str | None
    reason: str
    scores: dict[str, float] = field(default_factory=dict)  # the classifier's
    keywords: dict[str, list[str]] = field(default_factory=dict)  # those found, by role
    routing_ms: float = 0.0

    @property
    def trace(self) -> dict[str, Any]:
        name = self.role and self.role.name
        return {"role": name, "role_asked": self.asked, "role_reason": self.reason, "routing_ms": self.routing_ms}


class Roles:
    """Finds a role by its name, or routes a question to one. Safe to call from any thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._roles = settings, list(settings.roles.values())
        self.router = router.Router(settings.home, self._roles)
        self._by_name: dict[str, Role] = {}
        for role in self._roles:
            self._admit(role)
        self.default = self.find(settings.default_role or GENERAL)
        if settings.default_role and not self.default:
            raise wrong_setting("default_role", f"there is no role {settings.default_role!r}", settings.home)

    def names(self) -> list[str]:
        return list(self._settings.roles)

    def find(self, name: str) -> Role | None:
        """Find a role by its name or an alias, in any case."""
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

    def for_reading(self, asked: str | None) -> Choice:
        """Choose the role to read a pack with. There is no question to route, so "auto" is the default role."""
        asked = asked or self._settings.role
        if asked and asked.casefold() == AUTO:
            asked = self.default.name if self.default else None
        return self.choose(asked, "")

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
        for name, value in role_values(role, SAMPLING_OPTIONS).items():
            try:
                Sampling(**{name: value})
            except InputError as error:
                raise wrong_setting(f"{key}.{name}", str(error).rstrip("."), home) from None


def role_values(role: Role | None, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the named fields that the role sets."""
    return {name: value for name in names if (value := getattr(role, name, None)) is not None}
