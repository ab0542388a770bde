"""byheart's home, opened for a command."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from byheart.cli.output import tell_loading

if TYPE_CHECKING:
    from byheart.app.host import Host
    from byheart.packs import PackStore
    from byheart.store import Store


@contextmanager
def open_home() -> Iterator[tuple["Store", "PackStore"]]:
    """Open the store and the packs, for commands that load no model."""
    from byheart.packs import PackStore
    from byheart.settings import load_settings
    from byheart.store import Store

    settings = load_settings()
    with closing(Store(settings.home, settings.quota)) as store:
        yield store, PackStore(settings.home)


def open_host(model: str | None = None, no_store: bool = False, together: bool = False, **flags: Any) -> "Host":
    """Open the home with a command's flags. `model` overrides every role's own, and a switch that is off is unset."""
    from byheart.app.host import Host
    from byheart.settings import ALL, load_settings

    roles = {ALL: {"model": model}} if model else None
    store = False if no_store else None
    settings = load_settings(model=model, roles=roles, store=store, together=together or None, **flags)
    return Host(settings, tell_loading, model=model)
