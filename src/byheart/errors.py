"""The errors that byheart raises. Each message is one line: the cause, then the remedy."""


class ByheartError(Exception):
    """The base of every error that byheart raises on purpose."""


class InputError(ByheartError, ValueError):
    """A file, name, option or request cannot be used as given."""


class WindowError(InputError):
    """A prompt is longer than the model's window."""

    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(tokens, window)
        self.tokens = tokens
        self.window = window

    def __str__(self) -> str:
        return (
            f"The prompt has {self.tokens} tokens and the model's window holds {self.window}, answer "
            "included. Shorten it, or make the documents a pack with `byheart read`."
        )


class NotFoundError(ByheartError, LookupError):
    """No pack, chat or role has the given name."""


class ModelError(ByheartError):
    """A model cannot be found, downloaded, converted, loaded or run."""


class StoreError(ByheartError):
    """The user's data cannot be read from or written to byheart's home."""


class QuotaError(StoreError):
    """An API key's packs would take more than its share of the disk."""


class BusyError(ByheartError):
    """Too many requests are waiting for the model."""
