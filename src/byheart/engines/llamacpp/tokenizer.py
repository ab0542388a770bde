"""llama.cpp's tokenizer for a loaded model."""

import ctypes
import itertools

import llama_cpp as llama
import numpy as np

from byheart.engines.base import Special
from byheart.engines.llamacpp.weights import Weights

_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


class LlamaTokenizer:
    identity = ""  # it is all in the model's file

    def __init__(self, weights: Weights) -> None:
        self._weights = weights  # the vocabulary lives as long as they do
        self._vocab = vocab = llama.llama_model_get_vocab(weights.model)
        self.size: int = llama.llama_vocab_n_tokens(vocab)
        template = llama.llama_model_chat_template(weights.model, None)
        self.template: str | None = template.decode(errors="replace") if template else None
        bos, eos = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
        self.bos_text, self.eos_text = self._text(bos), self._text(eos)
        self.start: list[int] = [bos] if llama.llama_vocab_get_add_bos(vocab) and bos >= 0 else []

        kinds = np.fromiter(map(llama.llama_vocab_get_attr, itertools.repeat(vocab), range(self.size)), np.int32)
        special = np.flatnonzero(kinds & (_CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED)).tolist()
        self.specials = {
            text: Special(
                token,
                control=bool(kinds[token] & _CONTROL),
                strips_left=bool(kinds[token] & llama.LLAMA_TOKEN_ATTR_LSTRIP),
                strips_right=bool(kinds[token] & llama.LLAMA_TOKEN_ATTR_RSTRIP),
            )
            for token in special
            if (text := self._text(token))
        }
        self.endings = frozenset(t for t in [*special, eos] if t >= 0 and llama.llama_vocab_is_eog(vocab, t))

    def encode(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        tokens = np.empty(3 * len(data) + 4, np.int32)  # a space may become the three bytes of "▁"
        pointer = tokens.ctypes.data_as(llama.llama_token_p)
        count = llama.llama_tokenize(self._vocab, data, len(data), pointer, len(tokens), False, False)
        return list(tokens[:count].tolist())

    def piece(self, token: int) -> bytes:
        size = -llama.llama_token_to_piece(self._vocab, token, None, 0, 0, False)
        buffer = ctypes.create_string_buffer(size)
        llama.llama_token_to_piece(self._vocab, token, buffer, size, 0, False)
        return buffer.raw

    def _text(self, token: int) -> str:
        return str(llama.llama_vocab_get_text(self._vocab, token).decode(errors="replace")) if token >= 0 else ""
