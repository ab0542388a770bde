"""Finds ternary checkpoints in Bit-TTT's format, and tells them from ordinary Hugging Face folders."""

import functools
import os
from contextlib import suppress
from pathlib import Path

from byheart.errors import ModelError
from byheart.models.digests import stamp

CONFIG = "config.json"
WEIGHT_FILES = ("model.safetensors", "weight.safetensors")
ARCHITECTURES = ("ttt", "llama")


def folder_of(name: str) -> Path:
    """The folder that `name` is, or lies in. Links are not followed, as a hub's cache links each file elsewhere."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    return path.parent if os.path.isfile(path) else path


def weights_file(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHT_FILES if os.path.isfile(folder / name)), None)


def is_ternary(folder: Path) -> bool:
    files = [path for path in (folder / CONFIG, weights_file(folder)) if path and os.path.isfile(path)]
    try:
        return bool(files) and _looks_ternary(folder, stamp(files))
    except OSError:
        return False


@functools.lru_cache(32)  # every request parses its model's name
def _looks_ternary(folder: Path, _stamp: str) -> bool:
    """Whether the config or the weights have something that no ordinary folder has.

    Either file is enough, so that the other one's damage is reported by the engine that it was meant for.
    """
    from byheart.models.safetensors import FLOATS, read_json, read_tensors

    with suppress(ModelError):
        config = read_json(folder / CONFIG)
        if str(config.get("arch")).lower() in ARCHITECTURES:
            return True
        # DistilBERT has a hidden_dim too, and other test-time learners an inner_lr, but each names its type.
        if config.keys() & {"hidden_dim", "inner_lr"} and not config.keys() & {"model_type", "architectures"}:
            return True
    with suppress(ModelError):
        names = read_tensors(path, (*FLOATS, "U8")) if (path := weights_file(folder)) else {}
        # compressed-tensors has a weight_packed too, but with a weight_scale.
        packed = [name.removesuffix("weight_packed") for name in names if name.endswith(".weight_packed")]
        return any(f"{stem}scales" in names for stem in packed) or any(".ttt.down." in name for name in names)
    return False
