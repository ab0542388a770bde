"""Gives a page format the selector that was made for a model's weights."""

from dataclasses import replace
from pathlib import Path

from byheart import pages as package
from byheart.engines.base import Engine, PagedEngine
from byheart.errors import InputError
from byheart.pages import PageFormat
from byheart.pages.selector import read_selectors

SHIPPED = Path(package.__file__).parent / "selectors"


def selector_name(origin: str) -> str:
    return f"{origin[:16]}.json"


def resolve_pages(text: str, engine: Engine, home: Path) -> PageFormat:
    """The user's own selector comes before a shipped one. With neither, the default is uniform."""
    pages = PageFormat.parse(text)
    if not (pages.profile and isinstance(engine, PagedEngine)):
        return pages
    files = [folder / selector_name(engine.origin) for folder in (home / "selectors", SHIPPED)]
    file = next(filter(Path.exists, files), None)
    selector = read_selectors(file, engine.origin, *engine.shape[:2]).get(pages.profile) if file else None
    if not selector and pages.profile != "default":
        raise InputError(
            f"The page format {pages.profile!r} needs a selector, and these weights have none. Make one with "
            f"`byheart calibrate -m MODEL`, or use the uniform widths k{pages.key_bits}v{pages.value_bits}."
        )
    return replace(pages, selector=selector)
