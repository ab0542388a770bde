"""The llama.cpp engine: pages through the hook on a CPU, converted pages on a GPU, and snapshots for the rest."""

from collections.abc import Callable
from pathlib import Path

import llama_cpp

from byheart import models
from byheart.engines.base import Engine
from byheart.engines.llamacpp.paged_cpu import HookedEngine, UnservedError, ggml_version
from byheart.engines.llamacpp.paged_gpu.engine import ConvertingEngine
from byheart.engines.llamacpp.self_check_result import Verdict, get_verdict, known_verdict
from byheart.engines.llamacpp.snapshot import StockEngine
from byheart.engines.llamacpp.weights import Weights, has_gpu
from byheart.errors import ModelError
from byheart.models.digests import cached_digest
from byheart.settings import Settings

__all__ = ["expected_matmul_share", "expected_reuse", "has_gpu", "open_engine", "versions"]

_ON_GPU = "its layers are on a GPU"
_NO_HOOK = "the hook setting is off"
_BY_SETTING = "the snapshots setting is on"
_CONVERTED = "{}, and llama.cpp's own cache can be converted to and from pages"


def open_engine(path: Path, settings: Settings, progress: Callable[[str], None] | None) -> Engine:
    digest = models.digest(path, settings.home)
    verdict = get_verdict(path, digest, settings, progress)
    notes = []
    if _takes_gpu(settings):
        layers = -1 if settings.gpu_layers is None else settings.gpu_layers
        try:
            return _open(Weights(path, digest, layers), settings, verdict, on_gpu=True)
        except ModelError as error:
            notes.append(f"The GPU could not take the model, so it runs on the CPU: {error}")
    elif settings.gpu_layers:
        notes.append("GPU layers were asked for, but this build of llama.cpp has no GPU, so it runs on the CPU.")
    repack = verdict.repack or not _is_hooked(settings, verdict, on_gpu=False)
    engine = _open(Weights(path, digest, gpu_layers=0, repack=repack), settings, verdict, on_gpu=False)
    engine.notes += notes
    return engine


def expected_reuse(path: Path, settings: Settings) -> str:
    verdict = known_verdict(cached_digest(path, settings.home).get("sha256", ""), settings)
    if settings.snapshots:
        return f"snapshots, since {_BY_SETTING}"
    if not verdict:
        return "not known before the hook's self-check, which runs on first use"
    if verdict.refusal:
        return f"snapshots, since {verdict.refusal}"
    unhooked = _why_unhooked(settings, _takes_gpu(settings))
    return f"pages, since {_CONVERTED.format(unhooked) if unhooked else 'the hook passed its self-check'}"


def expected_matmul_share(path: Path, settings: Settings) -> float | None:
    if not (verdict := known_verdict(cached_digest(path, settings.home).get("sha256", ""), settings)):
        return None
    return verdict.matmul_share if _is_hooked(settings, verdict, on_gpu=_takes_gpu(settings)) else 0.0


def _open(weights: Weights, settings: Settings, verdict: Verdict, *, on_gpu: bool) -> Engine:
    unhooked = _why_unhooked(settings, on_gpu)
    if refusal := _BY_SETTING if settings.snapshots else verdict.refusal:
        return StockEngine(weights, settings, refusal)
    if not unhooked:
        engine = HookedEngine(weights, settings)
        engine.movable = verdict.movable
        return engine
    try:
        return ConvertingEngine(weights, settings, verdict, _CONVERTED.format(unhooked))
    except UnservedError as error:
        return StockEngine(weights, settings, f"{unhooked}, and {error}")


def _is_hooked(settings: Settings, verdict: Verdict, *, on_gpu: bool) -> bool:
    return not (settings.snapshots or verdict.refusal or _why_unhooked(settings, on_gpu))


def _takes_gpu(settings: Settings) -> bool:
    return settings.gpu_layers != 0 and has_gpu()


def _why_unhooked(settings: Settings, on_gpu: bool) -> str:
    return _ON_GPU if on_gpu else "" if settings.hook else _NO_HOOK


def versions() -> dict[str, str]:
    return {"llama-cpp-python": llama_cpp.__version__, "ggml": ggml_version()}
