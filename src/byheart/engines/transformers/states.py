"""The state of a model's recurrent layers, as bytes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class _Place(NamedTuple):
    layer: int
    kind: str  # "conv" or "recurrent", as transformers names them
    number: int


class StateCodec:
    """Saves and loads a state as its tensors' bytes, in order. Their shapes are the model's, so are not stored."""

    def __init__(self, used: Any) -> None:
        """Take the shapes from `used`, a cache that the model has run with."""
        self._blanks = {place: torch.zeros_like(tensor[:1], device="meta") for place, tensor in _tensors(used)}
        self._devices = {place: tensor.device for place, tensor in _tensors(used)}
        self.size = sum(blank.nbytes for blank in self._blanks.values())

    def save(self, cache: Any) -> NDArray[np.uint8]:
        tensors = [tensor.detach().flatten().cpu().view(torch.uint8).numpy() for _, tensor in _tensors(cache)]
        return np.concatenate(tensors) if tensors else np.zeros(self.size, np.uint8)  # layers start from zeros

    def load(self, cache: Any, state: NDArray[np.uint8]) -> bool:
        """Fill a new cache. False if `state` is not one of this model's."""
        if len(state) != self.size:
            return False
        start = 0
        for place, blank in self._blanks.items():
            tensor = torch.tensor(state[start : start + blank.nbytes]).view(blank.dtype).view(blank.shape)
            if not tensor.isfinite().all():
                return False
            getattr(cache, f"update_{place.kind}_state")(tensor.to(self._devices[place]), place.layer, place.number)
            start += blank.nbytes
        return True


def _tensors(cache: Any) -> Iterator[tuple[_Place, Tensor]]:
    for index, layer in enumerate(cache.layers):
        for kind in ("conv", "recurrent"):
            for number, tensor in getattr(layer, f"{kind}_states", {}).items():
                if tensor is not None:
                    yield _Place(index, kind, number), tensor
