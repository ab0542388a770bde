"""A request's pages are freed as it ends.

The garbage collector counts objects and not bytes, so it may leave a cycle that holds a long prompt's pages for hours.
"""

import gc
import weakref

import pytest

from byheart.errors import ModelError
from byheart.runtime.runner import Runner
from tests.rig import manual, prose, topic
from tests.server.serving import until


@pytest.fixture
def caches(monkeypatch):
    """Weak references to each request's KV cache. The collector is off."""
    made, make = [], Runner._cache

    def watched(*arguments):
        cache = make(*arguments)
        made.append(weakref.ref(cache))
        return cache

    monkeypatch.setattr(Runner, "_cache", watched)
    gc.disable()
    yield made
    gc.enable()


def edited(rig):
    rig.ask(prose(0, 200) + prose(1, 900))
    rig.ask(prose(2, 100) + prose(1, 900))


def unstored(rig):
    rig.ask(prose(0, 900), store=False)


def by_passages(rig):
    rig.read("manual", manual(range(20)))
    rig.ask(topic(3), packs=["manual"])


def read_whole(rig):
    rig.read("manual", manual(range(5)), whole=True)


def cancelled(rig):
    rig.cancel_midway(prose(0, 1800))


def failed(rig):
    def fail(steps):
        if steps[0].decoding:
            raise ModelError("The engine has failed.")

    rig.before_run = fail
    with pytest.raises(ModelError):
        rig.ask(prose(0, 900))


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("use", [edited, unstored, by_passages, read_whole, cancelled, failed])
def test_a_cache_is_freed_without_the_collector(start, caches, snapshots, use):
    use(start(snapshots=snapshots))
    assert caches
    until(lambda: not any(cache() for cache in caches), seconds=10)
