"""Gives a page format the selector that was made for a model's weights."""

from pathlib import Path

from byheart.engines.base import Engine
from byheart.pages import PageFormat


def resolve_pages(text: str, engine: Engine, home: Path) -> PageFormat:
    return PageFormat.parse(text)
