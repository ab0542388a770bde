"""Sentence vectors from MiniLM, on ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from byheart.errors import ModelError

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MAX_TOKENS = 256
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MAX_CHARACTERS = 32 * MAX_TOKENS  # spares tokenizing what the model would not see

Vectors = NDArray[np.float32]


class _Encoder:
    """The embedding model and its tokenizer."""

    def __init__(self, tokenizer: str, weights: str) -> None:
        # ONNX Runtime reports to its makers from its import on, which the call below comes too late to stop.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With one thread there is no pool to keep spinning while the language model runs.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text[:_MAX_CHARACTERS].encode(errors="replace").decode()).ids)

    def vector(self, text: str) -> Any:
        """Embed one text alone: this model scales its activations by batch, so neighbours would alter a vector."""
        ids = np.array([self.tokens(text)], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


_lock = threading.Lock()
_encoder: _Encoder | None = None


def embed(texts: Sequence[str], *, download: bool = True) -> Vectors:
    """A unit vector for each text, from its first 256 tokens. Raises ModelError without the model."""
    if len(texts) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_threads()) as pool:
            vectors = list(pool.map(_load(download).vector, texts))
    else:
        vectors = [_load(download).vector(text) for text in texts]
    return np.array(vectors, np.float32).reshape(-1, DIMENSIONS)


def count_tokens(texts: Sequence[str]) -> int:
    """The tokens that `embed` reads for all of `texts`."""
    return sum(len(_load(download=True).tokens(text)) for text in texts)


def embedding_ready() -> bool:
    """Whether `embed` can run with no network."""
    return _encoder is not None or all(map(_cached, _FILES))


def _load(download: bool) -> _Encoder:
    global _encoder
    if not download and not embedding_ready():  # before the lock, which a download may be holding
        raise ModelError(f"{EMBEDDING_MODEL} is not downloaded. Run `byheart read` once with a network.")
    with _lock:
        if _encoder is None:
            try:
                _encoder = _Encoder(*(_cached(file) or _download(file) for file in _FILES))
            except Exception as error:  # the hub, the tokenizer and ONNX Runtime share no narrower class
                raise ModelError(
                    f"Cannot load {EMBEDDING_MODEL} ({type(error).__name__}). "
                    "Check the network, or delete a damaged copy from Hugging Face's cache."
                ) from error
        return _encoder


def _cached(file: str) -> str | None:
    """The path of a file in the hub's cache, if it is there. The hub's own look-up takes 0.1 s to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "models--" + EMBEDDING_MODEL.replace("/", "--"))
    try:
        path = folder / "snapshots" / (folder / "refs" / "main").read_text().strip() / file
        return str(path) if path.is_file() else None
    except OSError:
        return None


def _download(file: str) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with disable_progress_bars():
        return hf_hub_download(EMBEDDING_MODEL, file)


def _threads() -> int:
    wanted = os.environ.get("BYHEART_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) else min(os.cpu_count() or 1, 8)
