"""Picks the engine for a GGUF file: paged on the CPU through the hook, paged on a GPU, or else snapshots."""

import functools
from collections.abc import Callable
from pathlib import Path

import llama_cpp

from byheart import models
from byheart.engines.base import Engine
from byheart.engines.llamacpp.paged_cpu import PagedCpuEngine, UnservedError, ggml_version
from byheart.engines.llamacpp.paged_gpu.engine import PagedGpuEngine
from byheart.engines.llamacpp.self_check_result import SelfCheckResult, get_self_check, known_self_check
from byheart.engines.llamacpp.snapshot import LlamaSnapshotEngine
from byheart.engines.llamacpp.weights import Weights, has_gpu
from byheart.errors import ModelError
from byheart.models.conversions import origin
from byheart.models.digests import cached_digest
from byheart.settings import Settings

_ON_GPU = "its layers are on a GPU"
_NO_HOOK = "the hook setting is off"
_BY_SETTING = "the snapshots setting is on"
_CONVERTED = "{}, and llama.cpp's own cache can be converted to and from pages"


def open_engine(path: Path, settings: Settings, progress: Callable[[str], None] | None) -> Engine:
    digest = models.digest(path, settings.home)
    checked = get_self_check(path, digest, settings, progress)
    load = functools.partial(Weights, path, digest, origin=origin(path, settings.home))
    notes = []
    if _takes_gpu(settings):
        layers = -1 if settings.gpu_layers is None else settings.gpu_layers
        try:
            return _open(load(layers), settings, checked, on_gpu=True)
        except ModelError as error:
            notes.append(f"The GPU could not take the model, so it runs on the CPU: {error}")
    elif settings.gpu_layers:
        notes.append("GPU layers were asked for, but this build of llama.cpp has no GPU, so it runs on the CPU.")
    repack = checked.repack or settings.snapshots or bool(checked.refusal) or not settings.hook
    return _open(load(0, repack=repack, notes=notes), settings, checked, on_gpu=False)


def expected_reuse(path: Path, settings: Settings) -> tuple[str, float | None]:
    """Say how a model will reuse prompts, and its `matmul_share`, as far as is known without loading it."""
    checked = known_self_check(cached_digest(path, settings.home).get("sha256", ""), settings)
    if refusal := _BY_SETTING if settings.snapshots else checked and checked.refusal:
        return f"snapshots, since {refusal}", 0.0 if checked else None
    if not checked:
        return "not known before the hook's self-check, which runs on first use", None
    if no_hook := _why_no_hook(settings, _takes_gpu(settings)):
        return f"pages, since {_CONVERTED.format(no_hook)}", 0.0
    return "pages, since the hook passed its self-check", checked.matmul_share


def _open(weights: Weights, settings: Settings, checked: SelfCheckResult, *, on_gpu: bool) -> Engine:
    no_hook = _why_no_hook(settings, on_gpu)
    if refusal := _BY_SETTING if settings.snapshots else checked.refusal:
        return LlamaSnapshotEngine(weights, settings, refusal)
    if not no_hook:
        return PagedCpuEngine(weights, settings, movable=checked.movable)
    try:
        return PagedGpuEngine(weights, settings, checked, _CONVERTED.format(no_hook))
    except UnservedError as error:
        return LlamaSnapshotEngine(weights, settings, f"{no_hook}, and {error}")


def _takes_gpu(settings: Settings) -> bool:
    return settings.gpu_layers != 0 and has_gpu()


def _why_no_hook(settings: Settings, on_gpu: bool) -> str:
    if on_gpu:
        return _ON_GPU
    return "" if settings.hook else _NO_HOOK


def describe_build() -> tuple[dict[str, str], bool]:
    """Return the versions of llama.cpp's parts, and whether it has a GPU."""
    return {"llama-cpp-python": llama_cpp.__version__, "ggml": ggml_version()}, has_gpu()
