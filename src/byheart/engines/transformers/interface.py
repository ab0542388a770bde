"""Where byheart plugs into transformers: an attention function, a mask function and a cache that keeps no keys.

A model hands the keyword arguments of its call down to the attention function. One of them says what to attend on.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

from byheart.errors import InputError, ModelError

NAME = "byheart"  # of the attention implementation
ARGUMENT = "byheart_attend"
# Queries, keys and values as [batch][head][token][channel], scale, cap, window -> [batch][token][head][channel]
Attend = Callable[[Tensor, Tensor, Tensor, float, float, int], Tensor]


def unsupported(reason: str) -> ModelError:
    return ModelError(f"This model cannot attend on pages, since {reason}. Use a GGUF of it, on llama.cpp.")


class KeylessCache(transformers.DynamicCache):
    """Keeps the state of recurrent layers. Keys and values pass through it, on their way to the pages."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return key_states, value_states


def forward(model: Any, tokens: Any, positions: Any, wanted: Any, cache: KeylessCache, attend: Attend) -> Tensor:
    """Run the model on `tokens`, which are [batch][token], and return the logits at the places `wanted`."""
    tensor = functools.partial(torch.tensor, dtype=torch.long, device=model.device)
    logits: Tensor = model(
        input_ids=tensor(tokens),
        position_ids=tensor(positions),
        logits_to_keep=tensor(wanted),
        use_cache=True,
        **{_cache_argument(type(model).forward): cache, ARGUMENT: attend},
    ).logits
    return logits


@functools.cache
def _cache_argument(method: Callable[..., Any]) -> str:
    """Name the argument that takes the cache. A model's own code may still have the older name."""
    return "past_key_values" if "past_key_values" in inspect.signature(method).parameters else "cache"


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    if not (attend := more.get(ARGUMENT)):
        raise InputError(
            "The model attends on pages, and this call has none. Pass cache=PageCache(model), or switch back with "
            "model.set_attn_implementation('sdpa'). Phi-3's generate drops a cache where its LongRoPE changes."
        )
    if more.get("s_aux") is not None or more.get("position_bias") is not None:
        raise unsupported("its attention has learned sinks or biases")
    if attention_mask is not None or False in (more.get("is_causal"), getattr(module, "is_causal", True)):
        raise unsupported("its attention is not plainly causal")
    if module.training:
        raise InputError("No gradient flows through pages. Call model.eval(), or train with another attention.")
    return attend(query, key, value, scaling or query.shape[-1] ** -0.5, softcap or 0.0, sliding_window or 0), None


def _mask(attention_mask: Tensor | None = None, use_vmap: bool = False, **_: Any) -> None:
    """Build no mask, since the kernel knows what each token may see, and refuse masks that it cannot follow."""
    if use_vmap:  # which transformers sets when a model lays a pattern of its own over the causal one
        raise unsupported("its attention is not plainly causal")
    if attention_mask is not None and not attention_mask.all():
        raise InputError("Pages cannot hold padding. Give one sequence at a time, unpadded.")


transformers.AttentionInterface.register(NAME, _attention)
transformers.AttentionMaskInterface.register(NAME, _mask)
