"""The transformers engine: PyTorch runs the weights, and attention runs on our pages."""

from importlib.util import find_spec

from byheart.errors import ModelError


def require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        raise ModelError("This needs PyTorch, transformers and PEFT. Run: pip install 'byheart[transformers]'")
