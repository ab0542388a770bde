"""Random operations on packs and a chat, with a fault at each write step: no text is lost, and none removed stays."""

import errno
import json
import os
import random
import string
import tempfile
from itertools import count

import numpy as np
import pytest

from byheart.app.open_chat import OpenChat, remove_chat
from byheart.app.packs.change import PackChange
from byheart.app.packs.files import forget_files
from byheart.app.packs.manager import make_pack, remove_pack
from byheart.app.removal import remove_leftovers
from byheart.errors import ByheartError
from byheart.packs import PackFile, PackStore, Update
from byheart.packs.search.ranking import search
from byheart.store import Chats
from byheart.store.catalogue import Catalogue
from tests.rig import prose, user

CHAT = "talk"


class Disk:
    """Fails from one write step on. After a `kill` nothing more changes, and on a `full` disk files can be deleted."""

    def __init__(self, monkeypatch):
        self.kind, self.steps_left, self.failed = None, 0, False
        for module, name in (
            (os, "replace"),
            (os, "unlink"),
            (os, "fsync"),
            (tempfile, "mkstemp"),
            (PackFile, "write"),
        ):
            monkeypatch.setattr(module, name, self._failing(name, getattr(module, name)))
        change = Catalogue.change

        def before_commit(catalogue, make):
            return change(catalogue, lambda database: (make(database), self._step("commit"))[0])

        monkeypatch.setattr(Catalogue, "change", before_commit)

    def _failing(self, name, real):
        def call(first, *arguments, **options):
            if not str(first).endswith(".lock"):
                self._step(name)
            return real(first, *arguments, **options)

        return call

    def _step(self, name):
        if not self.kind or (self.kind == "once" and self.failed) or (self.kind == "full" and name == "unlink"):
            return
        self.steps_left -= 1
        if self.steps_left < 0:
            self.failed = True
            raise OSError(errno.ENOSPC if self.kind == "full" else errno.EIO, "An injected fault")

    def attempt(self, action, kind, step):
        """Whether `action` came as far as that step."""
        self.kind, self.steps_left, self.failed = kind, step, False
        try:
            action()
        except (ByheartError, OSError):
            if not self.failed:
                raise
        finally:
            self.kind = None
        return self.failed


class World:
    """Each file of a pack is one passage. It starts with a secret word that no other text has, as does each turn."""

    def __init__(self, rig, folder, rng):
        self.rig, self.folder, self.rng = rig, folder, rng
        self.chats = Chats(rig.home)
        self.packs = {"small": {}, "large": {}, CHAT: {}}  # the text of each file or turn, as it was last seen
        self.saved, self.given = set(), set()  # the secrets that some version has had, and all

    def operation(self):
        """A pack's name, what is done to it, and the files that it then has."""
        name = self.rng.choice(list(self.packs))
        files, store, pack_store = self.packs[name], self.rig.store, self.rig.pack_store
        if name == CHAT and files and self.rng.random() < 0.6:
            return name, lambda: remove_chat(self.chats, store, name), {}
        if name == CHAT:
            turn = self._text(name)
            return name, lambda: OpenChat(self.chats, name).save([user(turn)]), files | {len(files): turn}
        kind = self.rng.choice(["read", "read", "forget", "forget", "remove"]) if len(files) > 1 else "read"
        if kind == "remove":
            return name, lambda: remove_pack(store, pack_store, name), {}
        if kind == "forget":
            gone = self.rng.choice(list(files))
            left = {file: text for file, text in files.items() if file != gone}
            return name, lambda: forget_files(store, pack_store, name, [gone], by_path=False), left
        (self.folder / name).mkdir(exist_ok=True)
        written = {f"{number}.md": self._text(name) for number in self.rng.sample(range(4), 3)}
        for file, text in written.items():
            (self.folder / name / file).write_text(text)
        update = Update([self.folder / name / file for file in written])
        return name, lambda: make_pack(self.rig.runner, PackChange.of(store, pack_store, name, update)), files | written

    def _text(self, name):
        secret = "".join(self.rng.choices(string.ascii_lowercase, k=10))
        self.given.add(secret)
        return f"{secret} {secret} {prose(secret, 200 if name == 'large' else 20)}"

    def ask(self, name):
        """Leaves pages and a trace that quote the pack."""
        if files := self.packs[name]:
            asker = self.rng.choice([{}, {"chat": CHAT}, {"namespace": "key"}]) | {"packs": [name]}
            question = f"{self.rng.choice(list(files.values()))[:10]} " * 8
            self.rig.ask(question, max_tokens=1, **({"chat": CHAT} if name == CHAT else asker))

    def look(self, name):
        if name == CHAT:
            files = dict(enumerate(said["content"] for chat in self.chats.all()[0] for said in chat.messages))
        else:
            pack = PackStore(self.rig.home).find(name)
            files = {document.file: document.text for document in pack.documents()} if pack else {}
            assert all(search([pack], text[:10])[0].passage.file == file for file, text in files.items())
        self.packs[name] = files
        self.saved |= {text[:10] for text in files.values()}
        return files

    def traces_of(self, secrets):
        """The files that have one of `secrets` which no pack has, as text or as tokens."""
        removed = secrets - {text[:10] for files in self.packs.values() for text in files.values()}
        forms = [secret.encode() for secret in removed]
        for tokens in map(self.rig.runner.engine.tokenizer.encode, removed):
            forms += [json.dumps(tokens[1:])[1:-1].encode(), np.array(tokens[1:], "<i4").tobytes()]
        # Reading the catalogue from here would drop SQLite's locks. It has only hashes.
        files = [path for path in self.rig.home.glob("*/**/*") if path.is_file() and "models" not in path.parts]
        contents = {path: path.read_bytes() for path in files}
        return [path for path, data in contents.items() if any(form in data for form in forms)]


@pytest.mark.parametrize(("seed", "kind"), [(1, "kill"), (2, "full"), (3, "once")])
def test_no_fault_loses_kept_text_or_leaves_removed_text(start, tmp_path, monkeypatch, seed, kind):
    world = World(start(trace_text=True, context=640), tmp_path, random.Random(seed))
    disk, faults = Disk(monkeypatch), 0
    for _ in range(14):
        name, action, after = world.operation()
        before = world.packs[name]
        for step in count():
            if step % 3 == 0:
                disk.attempt(lambda: world.ask(name), kind, world.rng.randrange(30))  # noqa: B023
            failed = disk.attempt(action, kind, step)
            faults += failed
            assert world.look(name) in ([before, after] if failed else [after])
            assert world.traces_of(world.saved) == []
            if world.packs[name] == after:
                break
    assert faults > 20 and world.saved == world.given
    remove_leftovers(world.rig.store)
    assert world.traces_of(world.given) == [] and not list(world.rig.home.rglob("*.tmp"))
