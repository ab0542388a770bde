import functools

import pytest
import torch

from tests.engines.transformers import folders
from tests.rig import Rig, no_embeddings

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return functools.cache(lambda family: folders.write(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def start(home, monkeypatch):
    """Starts a runner on a folder. Starting another closes the last, so that only the store is left of it."""
    monkeypatch.setattr("byheart.packs.store.embed", no_embeddings)
    rigs = []

    def start(folder, **settings):
        while rigs:
            rigs.pop().close()
        rigs.append(Rig(home, f"transformers:{folder}", **{"device": "cpu", "drafts": False} | settings))
        return rigs[0]

    yield start
    for rig in rigs:
        rig.close()
