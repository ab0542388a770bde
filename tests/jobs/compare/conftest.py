import pytest

from tests.cli.conftest import run

__all__ = ["run"]


@pytest.fixture
def compare(run):
    """Runs a suite that must succeed, and gives its JSON."""

    def compare(*arguments):
        result = run("compare", *arguments, "--json", "--out", "run", "--force")
        assert result.status == 0, result.err
        return result.json

    return compare
