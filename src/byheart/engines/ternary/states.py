"""The states of a `ttt` model's layers, in Bit-TTT's memory file: safetensors with `layer_0`, `layer_1` and so on."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from byheart.errors import InputError, ModelError
from byheart.models.safetensors import read_tensors, write_tensors

States = NDArray[np.float32]  # [layer][d][d]


def read_states(path: Path, shape: tuple[int, int], name: str = "") -> States:
    """Read and check the states for a `shape` of (layers, d). Errors call the memory `name`, or else by its path."""
    layers, size = shape

    def refusal(cause: str) -> InputError:
        return InputError(f"The memory {name or path} {cause}. Use one that this model learned, or learn it again.")

    try:
        tensors = read_tensors(path)
    except ModelError as error:
        cause = "is damaged, or not a file of float safetensors" if path.is_file() else "has no file"
        raise refusal(cause) from error
    keys = [f"layer_{layer}" for layer in range(layers)]
    if missing := [key for key in keys if key not in tensors]:
        raise refusal(f"lacks {missing[0]}, of the model's {layers} layers")
    if extra := sorted(tensors.keys() - keys):
        raise refusal(f"has {extra[0]!r}, which is none of the model's {layers} layers")
    states = np.empty((layers, size, size), np.float32)
    for key, state in zip(keys, states, strict=True):
        if tensors[key].shape != state.shape:
            raise refusal(f"has {key} as {list(tensors[key].shape)}, and the model needs {list(state.shape)}")
        state[:] = tensors[key].read()
        if not np.isfinite(state).all():
            raise refusal(f"has numbers in {key} that are not finite")
    return states


def write_states(path: Path, states: States) -> None:
    write_tensors(path, {f"layer_{layer}": state for layer, state in enumerate(states)})
