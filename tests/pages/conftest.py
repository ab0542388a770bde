from tests.cli.conftest import run
from tests.reuse.conftest import start, words_only

__all__ = ["run", "start", "words_only"]
