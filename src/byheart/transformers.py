"""byheart's pages as a cache for your own transformers model.

model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="byheart")
model.generate(**inputs, cache=PageCache(model))
"""

from byheart.engines.transformers import require_extra

require_extra()

from byheart.engines.transformers.cache import PageCache  # noqa: E402

__all__ = ["PageCache"]
