"""Saved chats: the user's data, one JSON file each."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from byheart.errors import NotFoundError, StoreError
from byheart.files import file_stem, locked, remove_temporaries, replacing

VERSION = 3  # a chat of version 2 has no `places` or `whole`, and one of version 1 no `paths` either


@dataclass
class Chat:
    name: str
    model: str = ""
    role: str | None = None
    system: str | None = None
    packs: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the text of attached files, by name
    messages: list[dict[str, str]] = field(default_factory=list)
    memory: str | None = None
    paths: dict[str, str] = field(default_factory=dict)  # the name in `files` of each absolute path
    places: dict[str, dict[str, Any]] = field(default_factory=dict)  # the pages, sheets and rows of each of `files`
    whole: bool = False  # whether all of the packs' text is attached


class Chats:
    """The saved chats of one home. It is safe for threads and processes."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "chats"

    @contextmanager
    def changing(self, name: str, *, create: bool) -> Iterator[Chat]:
        """Yield the saved chat under a lock, and save it again after the block."""
        with self._locked():
            chat = Chat(name) if create and not self._path(name).exists() else self.open(name)
            yield chat
            with replacing(self._path(name)) as file:
                file.write_text(json.dumps({"version": VERSION, **asdict(chat)}, indent=1))

    def open(self, name: str) -> Chat:
        if not self._path(name).exists():
            raise self._unknown(name)
        return _read(self._path(name))

    def all(self) -> tuple[list[Chat], list[StoreError]]:
        """Return the chats, oldest first, and an error for each that cannot be read."""
        chats, faults = [], []
        for path in sorted(self._folder.glob("*.json"), key=lambda path: path.stat().st_mtime):
            try:
                chats.append(_read(path))
            except StoreError as error:
                faults.append(error)
        return chats, faults

    def remove(self, name: str) -> None:
        with self._locked():
            if not self._path(name).exists():
                raise self._unknown(name)
            self._path(name).unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with locked(self._folder):
            remove_temporaries(self._folder)  # a save that was killed has left a chat's text
            yield

    def _path(self, name: str) -> Path:
        return self._folder / f"{file_stem(name)}.json"

    def _unknown(self, name: str) -> NotFoundError:
        return NotFoundError(f"There is no chat named {name!r}. See `byheart chats list`.")


def _read(path: Path) -> Chat:
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("version") > VERSION:
            raise StoreError(f"The chat in {path} was saved by a newer byheart. Upgrade byheart.")
        return _checked(Chat(**fields))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StoreError(f"Cannot read the chat in {path}: {error}. Repair or remove that file.") from error


def _checked(chat: Chat) -> Chat:
    """Check the types of a chat's fields, since its owner may have edited the file."""
    texts = [chat.name, chat.model, *(text for text in (chat.role, chat.system, chat.memory) if text is not None)]
    texts += [*chat.packs, *chat.files.values(), *chat.paths.values()]
    texts += [*(said[key] for said in chat.messages for key in ("role", "content"))]
    if (
        {type(chat.packs), type(chat.messages)} != {list}
        or type(chat.places) is not dict
        or type(chat.whole) is not bool
        or not all(isinstance(text, str) for text in texts)
    ):
        raise ValueError("a field has the wrong type")
    return chat
