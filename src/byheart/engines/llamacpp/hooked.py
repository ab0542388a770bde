"""llama.cpp with the hook: it runs the weights, and attention runs on our pages."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import llama_cpp as llama

from byheart._native import GGML_VERSION, Hook
from byheart.engines.base import MOST_LOGITS, Adapter, Logits, PagedEngine, Step
from byheart.engines.llamacpp.decoder import Decoder
from byheart.engines.llamacpp.tokenizer import LlamaTokenizer
from byheart.engines.llamacpp.weights import Weights
from byheart.errors import ModelError
from byheart.pages import choose_kernels
from byheart.pages.formats import SIZES
from byheart.settings import Settings


class UnservedError(ModelError):
    """The hook cannot serve a model. The message is the reason."""


class HookedEngine(PagedEngine):
    sequences = 16

    def __init__(self, weights: Weights, settings: Settings) -> None:
        if (version := ggml_version()) != GGML_VERSION:
            raise UnservedError(f"ggml is at {version} and the hook is for {GGML_VERSION}")
        if weights.partial_memory:
            raise UnservedError(weights.partial_memory)
        self._weights = weights
        self.tokenizer = LlamaTokenizer(weights)
        self.identity = weights.identity
        self.window = min(settings.context or weights.window, weights.window)
        self.batch = settings.batch
        self.kernels = choose_kernels(settings.kernels)
        self.notes = []
        self._hook = Hook(self.kernels, settings.threads)
        room = max(self.batch, max(SIZES) + MOST_LOGITS)  # a page is read whole, even beside decoding
        self._decoder = Decoder(
            weights,
            settings,
            room,
            n_ctx=room,  # llama.cpp's cache holds one batch
            n_seq_max=self.sequences,
            kv_unified=True,  # so that rows keep their order
            flash_attn_type=llama.LLAMA_FLASH_ATTN_TYPE_ENABLED,
            cb_eval=ctypes.cast(self._hook.callback, llama.ggml_backend_sched_eval_callback),
            cb_eval_user_data=self._hook.address,
        )
        self._survey()
        self.shape, self.movable = self._hook.shape, self._hook.movable

    def run(self, steps: Sequence[Step]) -> list[Logits | None]:
        runs = [(step.context, len(step.tokens), step.decoding) for step in steps if step.context]
        positions = [context.length for context, _, _ in runs]
        self._decoder.use(steps[0].adapter)
        llama.llama_memory_clear(self._decoder.memory, False)
        self._hook.begin(runs)
        logits = self._decoder.decode(steps, positions)
        self._hook.end()
        return logits

    @property
    def attention_seconds(self) -> float:
        return self._hook.seconds

    def holding(self, adapter: Adapter) -> AbstractContextManager[None]:
        return self._decoder.adapters.holding(adapter)

    def close(self) -> None:
        self._decoder.close()
        self._weights.close()

    def _survey(self) -> None:
        """Show the hook one token's graph. That also brings the weights into memory."""
        # OpenMP keeps a team for each thread that has decoded, and stops spinning once teams outnumber the cores.
        with ThreadPoolExecutor(1) as passing:
            passing.submit(self._decoder.decode, [Step(None, [0], logits=True)], [0]).result()
        refusal = self._hook.refusal or ("" if self._hook.shape[0] else "it does not use flash attention")
        if refusal:
            self._decoder.close()
            raise UnservedError(refusal)


def ggml_version() -> str:
    from llama_cpp._ggml import libggml

    libggml.ggml_version.restype = ctypes.c_char_p
    return str(libggml.ggml_version().decode())
