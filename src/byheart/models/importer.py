"""Turns a folder of safetensors into a GGUF file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, LlamaFileType, quants
from numpy.typing import NDArray

from byheart.errors import ModelError
from byheart.models.architecture import Architecture, gguf_name, row_order
from byheart.models.safetensors import Tensor, read_tensors, weight_files
from byheart.models.vocabulary import tokenizer_fields
from byheart.models.writer import Layout, write_gguf

_ROWS_AT_ONCE = 1024


def write_model(folder: Path, target: Path, name: str, weights: str, progress: Callable[[str], None]) -> None:
    model = Architecture(folder)
    tensors = _tensors(folder, model)
    fields = {
        "general.type": "model",
        "general.name": name.encode(errors="replace").decode() or model.name,
        "general.file_type": int(LlamaFileType["ALL_F32" if weights == "f32" else f"MOSTLY_{weights.upper()}"]),
        "general.quantization_version": GGML_QUANT_VERSION,
        **{f"{model.name}.{key}": value for key, value in model.settings.items()},
        **tokenizer_fields(folder, model.vocabulary),
    }
    layout: Layout = {key: (t.shape, _stored_type(key, t.shape, weights)) for key, t in tensors.items()}
    layout |= {key: (factors.shape, GGMLQuantizationType.F32) for key, factors in model.rope_factors.items()}

    def blocks(key: str) -> Iterator[NDArray[Any]]:
        progress(f"Importing {name} as {weights}: tensor {list(layout).index(key) + 1} of {len(layout)}")
        if key in model.rope_factors:
            yield model.rope_factors[key]
            return
        order = row_order(model.name, key, tensors[key].shape[0], model.head_size)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            rows = tensors[key].read(order[start : start + _ROWS_AT_ONCE])
            if not np.isfinite(rows).all():
                raise ModelError(f"{folder} has weights that are not finite in {key}. Use another checkpoint.")
            if model.is_gemma and key.endswith("norm.weight"):  # which transformers keeps less one
                rows += 1
            yield quants.quantize(rows, layout[key][1])

    write_gguf(target, model.name, fields, layout, blocks)


def _tensors(folder: Path, model: Architecture) -> dict[str, Tensor]:
    """The folder's tensors under llama.cpp's names, in the order of use and checked against the config."""
    shapes = model.shapes()
    found = {}
    for file in weight_files(folder):
        for key, tensor in read_tensors(folder / file).items():
            module, _, part = key.rpartition(".")
            if part == "inv_freq":  # old checkpoints saved RoPE's frequencies, which follow from the config
                continue
            name = gguf_name(module, model.name) or ""
            shape = shapes.get(name, ())
            if not shape or tensor.shape != {"weight": shape, "bias": shape[:1]}.get(part):
                raise ModelError(
                    f"{key} in {folder} does not fit the {model.name} model that its config.json describes. "
                    "Download it again, or use a GGUF of this model."
                )
            found[f"{name}.{part}"] = tensor
    for name in shapes:
        if f"{name}.weight" not in found and not (name == "output" and model.tied):
            raise ModelError(f"{folder} lacks the weights of {name}. Download or save the whole model again.")
    return {key: found[key] for name in shapes for key in (f"{name}.weight", f"{name}.bias") if key in found}


def _stored_type(name: str, shape: tuple[int, ...], weights: str) -> GGMLQuantizationType:
    if len(shape) == 1:
        weights = "f32"
    elif weights.startswith("q") and shape[1] % 32:  # quantised rows are made of blocks of 32
        weights = "f16"
    elif weights == "q4_0" and not name.startswith("blk."):  # errors here go straight into the logits
        weights = "q8_0"
    return GGMLQuantizationType[weights.upper()]
