"""The cache that users pass to their own model."""

import hashlib
import json
import math
import os
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from byheart.engines.transformers.interface import ARGUMENT, NAME, KeylessCache
from byheart.engines.transformers.loading import UNSTATED_WINDOW, rope_tables
from byheart.engines.transformers.paging import PagedAttention
from byheart.engines.transformers.probe import Layout, probe
from byheart.errors import InputError, ModelError
from byheart.files import replacing
from byheart.pages import LAYOUT_VERSION, KVBlock, PageFormat
from byheart.pages.allocation import allocate_evenly
from byheart.store import BlockHash, DamagedError, Segment, segments

SAMPLES = 64  # of each weight tensor, for a model's fingerprint
_layouts: weakref.WeakKeyDictionary[Any, tuple[object, Layout]] = weakref.WeakKeyDictionary()


class PageCache(KeylessCache):
    """A transformers cache that keeps one sequence's keys and values in compressed pages.

    Args:
        model: A causal language model whose attention implementation is "byheart".
        pages: A page format, as in byheart's settings.
    """

    is_croppable = False

    def __init__(self, model: Any, pages: str = "default") -> None:
        super().__init__(model.config)
        self._model, self._format = model, pages
        self._config = model.config.get_text_config(decoder=True)
        self._require_attention()
        self._layout = _layout(model)
        self._pages = _page_format(pages, self._layout)
        self._attention = PagedAttention(self._layout, model.device, None, torch.get_num_threads())
        self._context = self._attention.new_context(self._pages)
        self._first_layer = next(at for at, layer in enumerate(self.layers) if isinstance(layer, CacheLayerMixin))
        self._counts: list[int] = []  # the tokens of each block that is closed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that the cache holds to one file."""
        segment = self._segment(_fingerprint(self._model))
        if not segment.hashes:
            raise InputError("The cache is empty. Run the model with it before saving.")
        with replacing(Path(path), durable=False) as temporary, temporary.open("wb") as file:
            file.writelines(segments.encode(segment))

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: Any, pages: str = "default") -> Self:
        """Open a cache that `save` wrote for the same `model`. The file is mapped, and nothing is decompressed."""
        cache = cls(model, pages)
        try:
            segment = segments.read(Path(path))
            if segment.hashes[0].key != _fingerprint(model):
                raise DamagedError("another model, adapter or release saved it")
            cache._attach(segment)
        except (OSError, DamagedError, ValueError) as error:
            raise InputError(f"Cannot load the cache {path}: {error}. Read its text again, and save that.") from error
        return cache

    def __deepcopy__(self, memo: object) -> Self:
        """Copy the cache. Closed pages never change, so copies share them."""
        copy = type(self)(self._model, self._format)
        copy._attach(self._segment(b""))
        return copy

    def __bool__(self) -> bool:
        """Whether it holds any token. Phi-3's generate drops a cache that is true, before a long prompt."""
        return bool(self._context.length)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return int(self._context.length)

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, kwargs: Any = None, **__: Any
    ) -> tuple[Tensor, Tensor]:
        """Point the layer's attention at the pages, through `kwargs`, which it is about to pass to that function."""
        self._require_attention()
        if key_states.shape[0] != 1:
            raise InputError("A PageCache holds one sequence. Use no beams and no batch, or a cache for each sequence.")
        if kwargs is not None:
            kwargs[ARGUMENT] = self._attend
        if layer_idx == self._first_layer:
            self._begin(key_states.shape[2])
        return key_states, value_states

    def reset(self) -> None:
        super().reset()  # type: ignore[no-untyped-call]
        self._attention = PagedAttention(self._layout, self._model.device, None, torch.get_num_threads())
        self._context, self._counts = self._attention.new_context(self._pages), []

    def crop(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("A PageCache cannot take tokens back. Generate without an assistant or prompt lookup.")

    activate_past_recording = crop

    def _begin(self, tokens: int) -> None:
        self._require_whole()
        length = self._context.length
        if any(_rope_changes(self._config, rope, length, length + tokens) for rope in rope_tables(self._config)):
            raise InputError(
                f"The model changes its RoPE after token {length}, which would spoil the pages before. "
                "Read all of the text into a new cache in one call, or use `-m transformers:NAME`."
            )
        self._attention.begin([(self._context, tokens, tokens == 1)])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, cap: float, window: int) -> Tensor:
        outputs = self._attention.attend(queries.detach(), keys.detach(), values.detach(), scale, cap, window)
        if not self._attention.layers_left:
            self._attention.end()
        return outputs

    def _segment(self, key: bytes) -> Segment:
        """Pack the KV blocks and any recurrent state. A cache never sees tokens, so a block hash only counts them."""
        self._require_whole()
        if not self._context.finite:
            raise ModelError("The model's keys or values overflow float16. Use another cache for it.")
        self._context.close()
        length, size = self._context.length, self._pages.size
        self._counts += [min(size, length - start) for start in range(sum(self._counts), length, size)]
        hashes = [BlockHash(key, [0] * count) for count in self._counts]
        blobs = [self._context.sealed(slot).bytes() for slot in range(len(hashes))]
        if hashes and self._layout.states.size:
            return Segment([*hashes, BlockHash(key, [])], [*blobs, self._layout.states.save(self)])
        return Segment(hashes, blobs)

    def _attach(self, segment: Segment) -> None:
        for block_hash, blob in zip(segment.hashes, segment.blobs, strict=True):
            if block_hash.tokens:
                self._context.attach(KVBlock(self._layout.shape, blob), len(block_hash.tokens), 0)
                self._counts.append(len(block_hash.tokens))
            elif not self._layout.states.load(self, blob):
                raise DamagedError("its recurrent state is of another type")

    def _require_attention(self) -> None:
        if self._config._attn_implementation != NAME:
            raise InputError(f"The model does not attend on pages. Call model.set_attn_implementation({NAME!r}).")

    def _require_whole(self) -> None:
        if self._attention.layers_left:
            raise InputError("A call of the model was interrupted while it wrote to this cache. Make a new one.")


def _page_format(text: str, layout: Layout) -> PageFormat:
    """A cache has no tokenizer to probe the heads with, so a profile gives them all the same, wider pages."""
    pages = PageFormat.parse(text)
    return replace(pages, selector=allocate_evenly(layout.shape, pages.profile)) if pages.profile else pages


def _layout(model: Any) -> Layout:
    where = model.device, model.dtype
    if _layouts.get(model, [None])[0] != where:
        window = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", UNSTATED_WINDOW)
        _layouts[model] = where, probe(model, window)
    return _layouts[model][1]


def _rope_changes(config: Any, rope: dict[str, Any], before: int, after: int) -> bool:
    """Whether transformers gives a text of `after` tokens other frequencies than its first `before` had."""
    if rope["rope_type"] == "longrope" and rope["short_factor"] != rope["long_factor"]:
        return bool(0 < before <= rope["original_max_position_embeddings"] < after)
    return bool(rope["rope_type"] == "dynamic" and before and after > config.max_position_embeddings)


def _fingerprint(model: Any) -> bytes:
    """Hash a sample of the weights. Hashing all would be slower than loading, and training changes nearly all."""
    samples = [each.detach().flatten()[:: math.ceil(each.numel() / SAMPLES) | 1] for each in model.parameters()]
    rounded = torch.cat([each.to(torch.bfloat16) for each in samples]).cpu().view(torch.uint8).numpy()
    adapted = [each for each in model.modules() if getattr(each, "disable_adapters", None) is False]  # PEFT's layers
    adapters = sorted({name for each in adapted for name in each.active_adapters})
    ropes = rope_tables(model.config.get_text_config(decoder=True))
    settings = json.dumps([LAYOUT_VERSION, ropes, adapters], sort_keys=True)
    return hashlib.sha256(rounded.tobytes() + settings.encode()).digest()
