import pytest

from tests import tiny
from tests.cli.conftest import (
    notes,  # noqa: F401
    run,  # noqa: F401
)
from tests.memories import samples


@pytest.fixture(scope="session")
def other_path(tmp_path_factory):
    """The tiny model's shapes, with other weights."""
    return tiny.gguf(tmp_path_factory.mktemp("other") / "other.gguf", seed=1)


@pytest.fixture
def exported(tmp_path, tiny_path):
    """`exported(seed, ...)` is the file of a memory for the tiny model."""
    return lambda seed=0, **options: samples.archive(tmp_path / f"{seed}.zip", tiny_path, seed, **options)


@pytest.fixture
def ferry(model, exported):
    return model.memories.import_(exported())
