import numpy as np
import pytest

from byheart.engines.registry import open_engine
from byheart.settings import load_settings


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def load(home):
    return lambda path, **settings: open_engine(load_settings(model=str(path), **settings))
