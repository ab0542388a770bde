"""Exports and imports a memory: a LoRA as a ZIP, and states as Bit-TTT's safetensors with our label as metadata.

Such a file is untrusted. Only members with known names are taken, none may be compressed, and so it can never
fill more disk than it does itself.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Literal
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import xxhash
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from byheart.errors import InputError
from byheart.files import replacing
from byheart.memories.memory import LEARNED, LORA, STATES, TTT, Memory, checksum

FORMAT = "byheart-memory"
VERSION = 1
MAX_LABEL_BYTES = 16_000_000
_MANIFEST = "manifest.json"
_DAMAGE = (BadZipFile, SafetensorError, EOFError, RuntimeError, ValueError, TypeError, LookupError, AttributeError)
_Line = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]


class Label(BaseModel):
    """The metadata of an exported memory."""

    model_config = ConfigDict(strict=True, defer_build=True)

    format: Literal["byheart-memory"]
    name: _Line
    model: _Line
    weights: list[_Line] = Field(min_length=1, max_length=8)
    tokens: int = Field(ge=0, lt=2**63)
    files: list[_Line]
    checksums: dict[str, str]


def write_archive(memory: Memory, folder: Path, target: Path, *, force: bool = False) -> None:
    """Export to `target` the memory whose files are in `folder`."""
    if not memory.checksums:
        raise InputError(f"The memory {memory.name!r} is empty, so there is nothing to export. Have it learn first.")
    label = {"format": FORMAT, "version": VERSION}
    label |= {key: getattr(memory, key) for key in ("name", "model", "weights", "tokens", "files")}
    with replacing(target, overwrite=force) as temporary:
        if memory.kind == TTT:
            states = load((folder / STATES).read_bytes())
            label["checksums"] = {STATES: _data_checksum(save(states))}
            temporary.write_bytes(save(states, {"byheart": json.dumps(label)}))
            return
        label["checksums"] = {name: memory.checksums[name] for name in LEARNED}
        with ZipFile(temporary, "w", ZIP_STORED, strict_timestamps=False) as archive:
            archive.writestr(_MANIFEST, json.dumps(label))
            for name in LEARNED:
                archive.write(folder / name, name)


def read_label(source: Path) -> tuple[str, Label | None]:
    """Read the kind of memory in a file, and its label. A file from Bit-TTT has no label."""
    if not source.is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    with _import_errors(source), source.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            with ZipFile(file) as archive, _member(archive, _MANIFEST, MAX_LABEL_BYTES) as manifest:
                return LORA, _label(manifest.read(), source)
        with safe_open(source, "numpy") as states:
            text = (states.metadata() or {}).get("byheart")
        if not text:
            return TTT, None
        label = _label(text, source)
        if _data_checksum(source.read_bytes()) != label.checksums[STATES]:
            raise ValueError(STATES)
        return TTT, label


def is_export(file: Path) -> bool:
    """Whether byheart wrote `file` from a memory."""
    try:
        return read_label(file)[1] is not None
    except InputError:
        return False


def unpack(source: Path, label: Label, folder: Path) -> None:
    """Copy a LoRA's files into `folder`, and verify them."""
    with _import_errors(source), ZipFile(source) as archive:
        if sum(archive.getinfo(name).file_size for name in LEARNED) > os.path.getsize(source):
            raise ValueError("overlapping members")
        for name in LEARNED:
            with _member(archive, name, os.path.getsize(source)) as member, (folder / name).open("wb") as copy:
                shutil.copyfileobj(member, copy)
            if checksum(folder / name) != label.checksums[name]:
                raise ValueError(name)


def _member(archive: ZipFile, name: str, limit: int) -> IO[bytes]:
    entry = archive.getinfo(name)
    if entry.compress_type != ZIP_STORED or not entry.file_size == entry.compress_size <= limit:
        raise ValueError(name)
    return archive.open(entry)


def _data_checksum(content: bytes) -> str:
    """The checksum of all that follows the header of a safetensors file."""
    return xxhash.xxh3_128_hexdigest(content[8 + int.from_bytes(content[:8], "little") :])


def _label(text: str | bytes, source: Path) -> Label:
    if len(text) > MAX_LABEL_BYTES:
        raise ValueError("label")
    fields = json.loads(text)
    if fields["format"] == FORMAT and fields["version"] > VERSION:
        raise InputError(f"{source} was exported by a newer byheart. Upgrade byheart.")
    return Label.model_validate(fields)


@contextmanager
def _import_errors(source: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"Cannot import {source}: it is damaged, or is no memory. Make it again with `byheart memories export`."
        ) from error
    except OSError as error:  # a damaged offset makes zipfile seek to before the start
        raise InputError(f"Cannot import {source}: {error.strerror}. Check the file and the free space.") from error
