"""With stand-ins for a GPU, which show the choices made and nothing of llama.cpp's GPU code."""

import pytest

import byheart
from byheart import libraries
from byheart.engines.llamacpp import loading
from byheart.errors import ModelError
from byheart.settings import load_settings


@pytest.fixture
def gpu(monkeypatch):
    """Records the layers asked for, and has room for 4."""
    asked, weights = [], loading.Weights

    def load(path, digest, gpu_layers, **options):
        asked.append(gpu_layers)
        if gpu_layers > 4:
            raise ModelError("out of memory")
        return weights(path, digest, 0, **options)

    monkeypatch.setattr(loading, "has_gpu", lambda: True)
    monkeypatch.setattr(loading, "Weights", load)
    return asked


def trace(path, layers):
    with byheart.load(path, gpu_layers=layers) as model:
        return model.ask("Hi", max_tokens=1).trace


@pytest.mark.parametrize(("layers", "asked"), [(None, [-1]), (2, [2]), (0, [0])])
def test_a_gpu_is_used_unless_refused(home, tiny_path, gpu, layers, asked):
    found = trace(tiny_path, layers)
    assert (found["reuse"], "on a GPU" in found["reuse_reason"], gpu) == ("pages", layers != 0, asked)
    expected, _ = loading.expected_reuse(tiny_path, load_settings(gpu_layers=layers))
    assert expected.startswith("pages") and ("on a GPU" in expected) == (layers != 0)


def test_a_failed_gpu_load_falls_back_and_says_why(home, tiny_path, gpu):
    found = trace(tiny_path, 9)
    assert (gpu, found["reuse"]) == ([9, 0], "pages")
    assert "out of memory" in found["notes"][0]


def test_layers_without_a_gpu_are_noted(home, tiny_path, monkeypatch):
    monkeypatch.setattr(loading, "has_gpu", lambda: False)
    assert "no GPU" in trace(tiny_path, 9)["notes"][0]


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_a_cuda_build_loads_pips_libraries_first(tmp_path, monkeypatch, backend):
    needed = ["cuda_runtime/lib/libcudart.so.12", "cublas/lib/libcublasLt.so.12", "cublas/lib/libcublas.so.12"]
    needed = [tmp_path / "nvidia" / name for name in needed]
    for path in [*needed, tmp_path / f"llama_cpp/lib/libggml-{backend}.so"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    loaded = []
    monkeypatch.setattr(libraries, "_folders", lambda package: [tmp_path / package])
    monkeypatch.setattr(libraries.ctypes, "CDLL", loaded.append)
    libraries.import_llama.__wrapped__()
    assert loaded == (list(map(str, needed)) if backend == "cuda" else [])
