import pytest

from tests import tiny


@pytest.fixture
def configure(home):
    return lambda text: (home / "byheart.toml").write_text(text)


@pytest.fixture
def roles(tmp_path, tiny_path):
    """Five roles with adapters of their own, and one with none."""
    tables = {f"r{n}": {"adapter": tiny.adapter(tmp_path / f"r{n}.gguf", tiny_path, n)} for n in range(5)}
    return {**tables, "plain": {}}
