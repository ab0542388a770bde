"""On two nodes of a real cluster. Each has a home of its own, and its own file under the name ~/tiny.gguf."""

import os
import shutil
import socket
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.loopback import add_node, local_cluster
from byheart.app.host import Host
from byheart.jobs.cluster import connection, job
from byheart.jobs.cluster.messages import encode_tokens
from byheart.packs import Document
from byheart.settings import load_settings
from tests import tiny
from tests.cli.conftest import run  # noqa: F401
from tests.rig import manual, topic

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
MODEL = "~/tiny.gguf"


@pytest.fixture(scope="module")
def machines(tmp_path_factory, tiny_path, shared_models):
    def add():
        folder = tmp_path_factory.mktemp("machine")
        (folder / "models").symlink_to(shared_models, target_is_directory=True)
        shutil.copy(tiny_path, folder / "tiny.gguf")
        node = add_node(started, HOME=folder, BYHEART_HOME=folder)
        return SimpleNamespace(node=node, folder=folder, name=f"node {node.node_id[:8]}")

    with local_cluster() as started:
        yield SimpleNamespace(cluster=started, address=started.address, workers=[add(), add()])


@pytest.fixture
def level_start(monkeypatch):
    """The first worker to load would read a small pack alone, so nothing is dealt until both have loaded."""
    deal, loaded = job.WorkerPool._dispatch, set()

    def held(workers, *arguments):
        loaded.update(workers._ready)
        if len(loaded) == 2:
            deal(workers, *arguments)

    monkeypatch.setattr(job.WorkerPool, "_dispatch", held)


@pytest.fixture
def with_book(home, tiny_path, monkeypatch):
    """Makes the driver's host, with a pack of so many passages."""
    monkeypatch.setenv("HOME", str(tiny_path.parent))

    @contextmanager
    def make(passages, folder=home, tell=None):
        with Host(load_settings(folder, model=MODEL), tell) as host:
            host.pack_store.save("book", [Document.from_text("book.md", manual(range(passages)))])
            yield host

    return make


def test_an_interrupted_run_goes_on_and_leaves_no_text_on_the_workers(machines, with_book, run, stored, tmp_path):  # noqa: F811
    def interrupt(_stage, done, _total):
        if done > 1000:
            raise KeyboardInterrupt

    with with_book(30) as host, with_book(30, tmp_path / "local") as local:
        (local.settings.home / "models").symlink_to(host.settings.home / "models")
        with pytest.raises(KeyboardInterrupt):
            list(job.warm(host, machines.address, ["book"], None, interrupt))
        command = ("packs", "warm", "book", "-m", MODEL, "--ray", machines.address, "--json")
        (second,), (third,) = run(*command).json, run(*command).json
        assert 1000 < second["cached_tokens"] == second["tokens"] - second["read_tokens"] < 1300
        assert (third["read_tokens"], third["cached_tokens"]) == (0, third["tokens"])
        list(local.warm(["book"], None, None))
        assert stored(host.store) == stored(local.store)

    word = topic(29)[:-1].encode()
    forms = [word, encode_tokens(list(word)), str(list(word))[1:-1].encode()]
    for folder in (os.environ["RAY_TMPDIR"], *(worker.folder for worker in machines.workers)):
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        assert files and not [
            path for path in files if path.suffix == ".seg" or any(map(path.read_bytes().count, forms))
        ]


def test_a_worker_with_other_weights_is_named(machines, with_book, level_start, run, tiny_path):  # noqa: F811
    odd = machines.workers[1]
    tiny.gguf(odd.folder / "tiny.gguf", seed=1)
    try:
        with with_book(20):
            result = run("packs", "warm", "book", "-m", MODEL, "--ray", machines.address)
    finally:
        shutil.copy(tiny_path, odd.folder / "tiny.gguf")
    error = result.err.splitlines()[-1]
    assert result.status == 1 and odd.name in error and "Its model is not the driver's" in error


def test_a_killed_workers_share_is_read_by_the_other(machines, with_book, level_start, monkeypatch):
    """This leaves the cluster with one worker."""
    victim, told, read, readers = machines.workers[0], [], job.WorkerPool.read, []

    def killing(workers, passages):
        for place, worker, reply in read(workers, passages):
            if victim.name in worker and worker not in readers:
                raylet = psutil.Process(victim.node.all_processes["raylet"][0].process.pid)
                for process in [raylet, *raylet.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                machines.cluster.remove_node(victim.node, allow_graceful=False)
            readers.append(worker)
            yield place, worker, reply

    monkeypatch.setattr(job.WorkerPool, "read", killing)
    with with_book(40, tell=told.append) as host:
        (pack,) = job.warm(host, machines.address, ["book"], None)
        assert pack.read_tokens == pack.tokens and len(readers) == 40 and len(set(readers)) == 2
        assert any(victim.name in line and "was lost" in line for line in told)
        assert host.store.verify()[1] == {} and next(host.warm(["book"], None, None)).read_tokens == 0


def test_bad_addresses_and_a_missing_extra_get_one_line(with_book, run, monkeypatch):  # noqa: F811
    def error(address):
        result = run("packs", "warm", "book", "--ray", address)
        assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
        return result.err

    with with_book(1), socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{own.getsockname()[1]}"
        for wrong in ("", "local", "auto", f"ray://{address}", "127.0.0.1:70000"):
            assert "is not a Ray address" in error(wrong)
        assert f"Cannot reach {address}" in error(address)
        own.listen()
        monkeypatch.setattr(psutil, "process_iter", lambda _: [])
        assert f"ray start --address={address}" in error(address)
        monkeypatch.setattr(connection, "find_spec", lambda _: None)
        assert "byheart[ray]" in error(address)
