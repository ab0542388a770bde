from tests.reuse.conftest import start, tiny_of, words_only

__all__ = ["start", "tiny_of", "words_only"]
