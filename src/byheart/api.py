"""The Python library. It prints nothing, and is safe to call from threads."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from byheart.app.host import Host, Options, Paths, Texts, pack_update
from byheart.app.memories import manager as memory_manager
from byheart.app.packs import files as pack_files
from byheart.app.packs import manager as pack_manager
from byheart.app.packs.manager import Pack, Report
from byheart.errors import ModelError
from byheart.memories import Memory
from byheart.protocol import Answer, Event, Message, Text, Usage
from byheart.settings import load_settings
from byheart.work import Job

__all__ = ["Answer", "Memory", "Model", "Pack", "Stream", "load"]


class Stream(Iterator[str]):
    """An answer's text as it comes. Leaving its `with` block, or dropping it, cancels it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._events: Iterator[Event] = iter(job)
        self._answer: Answer | None = None

    def __next__(self) -> str:
        for event in self._events:
            if isinstance(event, Text) and event.text:
                return event.text
            if isinstance(event, Answer):
                self._answer = event
        raise StopIteration

    @property
    def answer(self) -> Answer:
        """The whole answer. This waits for the rest of it."""
        for _ in self:
            pass
        if self._answer is None:
            raise ModelError("The stream was interrupted before it had an answer. Ask again.")
        return self._answer

    @property
    def usage(self) -> Usage:
        return self.answer.usage

    def cancel(self) -> None:
        """Stop soon, from any thread. The answer's finish_reason is then "cancelled"."""
        self._job.cancel()

    close = __del__ = cancel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Memories:
    """The memories of a model's home, as `byheart memories` has them."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def list(self) -> list[Memory]:
        return self._host.memories.all()[0]

    def show(self, name: str) -> Memory:
        """This verifies its files."""
        return self._host.memories.open(name)

    def remove(self, name: str) -> None:
        memory_manager.remove_memory(self._host, name)

    def reset(self, name: str) -> Memory:
        return memory_manager.reset_memory(self._host, name)

    def export(self, name: str, file: str | os.PathLike[str], *, force: bool = False) -> None:
        """An earlier export is overwritten, and any other file only with `force`."""
        from byheart.app.memories.transfer import export_memory
        from byheart.memories.archive import is_export

        export_memory(self._host, name, Path(file), force=force or is_export(Path(file)))

    def import_(self, file: str | os.PathLike[str], *, name: str | None = None, replace: bool = False) -> Memory:
        from byheart.app.memories.transfer import import_memory

        return import_memory(self._host, Path(file), name, replacing=replace)


class Packs:
    """The packs of a model's home, as `byheart packs` has them. A file is given by its name or its path."""

    def __init__(self, host: Host) -> None:
        self._store, self._pack_store = host.store, host.pack_store

    def show(self, name: str) -> dict[str, Any]:
        """What `byheart packs show --json` prints, with the pack's `files`."""
        return pack_manager.show_pack(self._store, self._pack_store.open(name))

    def text(self, name: str, *files: str | os.PathLike[str]) -> str:
        """The stored text of these files, or of all."""
        return pack_files.pack_text(self._pack_store.open(name), _strings(files), by_path=True)

    def forget(self, name: str, *files: str | os.PathLike[str]) -> list[str]:
        """Remove files, which then stay out on a refresh. Returns their names."""
        return pack_files.forget_files(self._store, self._pack_store, name, _strings(files), by_path=True)

    def remove(self, name: str) -> None:
        pack_manager.remove_pack(self._store, self._pack_store, name)


def _strings(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    return [os.fspath(path) for path in paths]


class Model:
    """A model with its store and roles. Make one with `load`. Weights are loaded on first use."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.memories = Memories(host)
        self.packs = Packs(host)

    def read(
        self,
        name: str,
        paths: Paths = (),
        *,
        texts: Texts = (),
        description: str = "",
        replace: bool = False,
        whole: bool = False,
        role: str | None = None,
        progress: Report | None = None,
    ) -> Pack:
        """Make the pack `name` from files, folders and strings, or add them to it. With none, refresh it.

        With `replace`, all that is not given is dropped. With `whole`, a long pack is read as one text, for
        questions that ask for it `whole`.
        """
        return self._host.read(name, pack_update(paths, texts, description, replace), role, progress, whole=whole)

    def warm(
        self, pack: Pack | str, *, whole: bool = False, role: str | None = None, progress: Report | None = None
    ) -> Pack:
        """Read every passage of a pack now, instead of on first use. With `whole`, read it as one text."""
        (warmed,) = self._host.warm([pack], role, progress, whole=whole)
        return warmed

    def learn(
        self,
        name: str,
        paths: Paths = (),
        *,
        texts: Texts = (),
        seconds: float | None = None,
        progress: Report | None = None,
    ) -> Memory:
        """Make the memory `name` from files, folders and strings, or add them to it."""
        from byheart.jobs.learning.job import learn

        return learn(self._host, name, paths, texts, seconds=seconds, report=self._host.until_closed(progress))[0]

    def preload(self, *roles: str) -> dict[str, str | None]:
        """Load the named roles now, or all of them. Returns each one's error, or None."""
        return self._host.roles.preload(self._host.pool, roles or ["all"])

    def ask(self, prompt: str | Sequence[Message], **options: Unpack[Options]) -> Answer:
        """Answer a question, or continue a list of messages."""
        with self.stream(prompt, **options) as stream:
            return stream.answer

    def stream(self, prompt: str | Sequence[Message], **options: Unpack[Options]) -> Stream:
        """Like `ask`, but yields the text as it comes."""
        return Stream(self._host.submit(prompt, options))

    def close(self) -> None:
        """Cancel what is running, and free the weights."""
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """A model by `[engine:]name`. `settings` are those of docs/reference/settings.md, such as pages or threads."""
    name = None if model is None else os.fspath(model)
    return Model(Host(load_settings(Path(home) if home else None, model=name, **settings), model=name))
