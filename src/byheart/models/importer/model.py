"""Turns a folder of safetensors into a GGUF file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, LlamaFileType, quants
from numpy.typing import NDArray

from byheart.errors import ModelError
from byheart.models.importer.architecture import Architecture, gguf_name, row_order, unfused
from byheart.models.importer.quantizer import quantize
from byheart.models.importer.vocabulary import tokenizer_fields
from byheart.models.importer.writer import Layout, write_gguf
from byheart.models.names import PLAIN_WEIGHTS
from byheart.models.safetensors import Tensor, read_tensors, weight_files

_ROWS_AT_ONCE = 1024


def write_model(folder: Path, target: Path, name: str, weights: str, progress: Callable[[str], None]) -> None:
    def counting(verb: str) -> Callable[[int, int], None]:
        return lambda done, total: progress(f"{verb} {name} as {weights}: tensor {done} of {total}")

    if weights in PLAIN_WEIGHTS:
        _write_plain(folder, target, name, weights, counting("Importing"))
        return
    unrounded = target.with_name(f"unrounded-{target.name}")
    try:
        _write_plain(folder, unrounded, name, "", counting("Importing"))
        quantize(unrounded, target, weights, counting("Quantising"))
    finally:
        unrounded.unlink(missing_ok=True)


def _write_plain(folder: Path, target: Path, name: str, weights: str, progress: Callable[[int, int], None]) -> None:
    """Write a GGUF file whose matrices have the type `weights`. With "", each keeps its own type."""
    model = Architecture(folder)
    tensors = _tensors(folder, model)
    fields = {
        "general.type": "model",
        "general.name": name.encode(errors="replace").decode() or model.name,
        "general.file_type": int(LlamaFileType["ALL_F32" if weights in ("", "f32") else f"MOSTLY_{weights.upper()}"]),
        "general.quantization_version": GGML_QUANT_VERSION,
        **{f"{model.name}.{key}": value for key, value in model.settings.items()},
        **tokenizer_fields(folder, model.vocabulary),
    }
    layout: Layout = {key: (t.shape, _stored_type(t, weights)) for key, t in tensors.items()}
    layout |= {key: (factors.shape, GGMLQuantizationType.F32) for key, factors in model.rope_factors.items()}

    def blocks(key: str) -> Iterator[NDArray[Any]]:
        progress(list(layout).index(key) + 1, len(layout))
        if key in model.rope_factors:
            yield model.rope_factors[key]
            return
        order = row_order(model.name, key, tensors[key].shape[0], model.head_size)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            chosen = order[start : start + _ROWS_AT_ONCE]
            rows = tensors[key].read(chosen)
            if not np.isfinite(rows).all():
                raise ModelError(f"{folder} has weights that are not finite in {key}. Use another checkpoint.")
            if model.is_gemma and key.endswith("norm.weight"):  # transformers adds this 1 at run time
                rows += 1
            unchanged = rows.ndim == 2 and tensors[key].dtype == layout[key][1].name
            yield tensors[key].stored()[chosen] if unchanged else quants.quantize(rows, layout[key][1])

    write_gguf(target, model.name, fields, layout, blocks)


def _tensors(folder: Path, model: Architecture) -> dict[str, Tensor]:
    """List the folder's tensors under llama.cpp's names, in the order of use and checked against the config."""
    shapes = model.shapes()
    found: dict[str, Tensor] = {}
    for file in weight_files(folder):
        for key, tensor in read_tensors(folder / file).items():
            module, _, part = key.rpartition(".")
            if part == "inv_freq":  # old checkpoints saved RoPE's frequencies, which follow from the config
                continue
            names = unfused(gguf_name(module, model.name) or "")
            rows, *columns = shapes.get(names[0], (0,))
            shape = (rows * len(names), *columns)
            if not rows or tensor.shape != {"weight": shape, "bias": shape[:1]}.get(part):
                raise ModelError(
                    f"{key} in {folder} does not fit the {model.name} model that its config.json describes. "
                    "Download it again, or use a GGUF of this model."
                )
            found |= zip([f"{name}.{part}" for name in names], tensor.split(len(names)), strict=True)
    for name in shapes:
        if f"{name}.weight" not in found and not (name == "output" and model.tied):
            raise ModelError(f"{folder} lacks the weights of {name}. Download or save the whole model again.")
    return {key: found[key] for name in shapes for key in (f"{name}.weight", f"{name}.bias") if key in found}


def _stored_type(tensor: Tensor, weights: str) -> GGMLQuantizationType:
    if len(tensor.shape) == 1:
        weights = "f32"
    elif not weights:
        weights = "f32" if tensor.dtype == "F64" else tensor.dtype
    elif weights == "q8_0" and tensor.shape[1] % 32:  # its rows are made of blocks of 32
        weights = "f16"
    return GGMLQuantizationType[weights.upper()]
