"""Memories of random weights, made without PyTorch."""

import json
import zipfile

import numpy as np
import xxhash

from byheart import models
from byheart.models.header import read_model
from byheart.models.safetensors import write_tensors

QUESTION = "The keeper wrote down each ship that passed the lighthouse. " * 6
TARGETS = {"self_attn.v_proj": "attn_v", "mlp.down_proj": "ffn_down"}


def lora(folder, model, seed, edit=lambda tensors: None):
    """Write what training leaves. `edit` may change the tensors."""
    rng, shapes, tensors = np.random.default_rng(seed), read_model(model).shapes, {}
    for layer in range(2):
        for module, target in TARGETS.items():
            rows, columns = shapes[f"blk.{layer}.{target}.weight"]
            stem = f"base_model.model.model.layers.{layer}.{module}"
            tensors[f"{stem}.lora_A.weight"] = rng.normal(0, columns**-0.5, (4, columns)).astype(np.float32)
            tensors[f"{stem}.lora_B.weight"] = rng.normal(0, 0.5, (rows, 4)).astype(np.float32)
    edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / "adapter_model.safetensors", tensors)
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "target_modules": ["v_proj", "down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "study.json").write_text("{}")
    return folder


def archive(path, model, seed=0, /, *, edit=lambda tensors: None, compression=zipfile.ZIP_STORED, extra=None, **label):
    """An exported memory named "ferry", as version 1 of the format has it."""
    folder = lora(path.with_suffix(".parts"), model, seed, edit)
    files = {file.name: file.read_bytes() for file in folder.iterdir()} | (extra or {})
    manifest = {"format": "byheart-memory", "version": 1, "name": "ferry", "model": str(model), "tokens": 70}
    manifest |= {"weights": [models.digest(model, path.parent)], "files": ["notes.md"]}
    manifest["checksums"] = {name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()}
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, data in {"manifest.json": json.dumps(manifest | label), **files}.items():
            file.writestr(name, data)
    return path


def flip(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def stored(home):
    """Every file of the memories, with its content."""
    return {path: path.read_bytes() for path in (home / "memories").glob("*/**/*") if path.is_file()}
