"""The PEFT adapters that are loaded into a transformers model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from byheart.engines.base import Adapter
from byheart.engines.transformers.loading import library_errors
from byheart.errors import ModelError
from byheart.models.adapters import CONFIG, WEIGHTS
from byheart.models.importer.peft import refuse_variants
from byheart.models.safetensors import read_json, read_tensors


class PeftAdapters:
    """An LRU cache of up to `keep` adapters, named by their digests. One that a request holds is never evicted."""

    def __init__(self, model: Any, keep: int) -> None:
        self.model, self._keep = model, keep
        self._loaded: list[str] = []  # the latest used last
        self._holds: list[str] = []
        self._active: Adapter | None = None

    @contextmanager
    def holding(self, adapter: Adapter) -> Iterator[None]:
        self._holds.append(adapter.digest)
        try:
            yield
        finally:
            self._holds.remove(adapter.digest)

    def use(self, adapter: Adapter | None) -> None:
        if adapter == self._active:
            return
        try:
            if adapter and adapter.digest not in self._loaded:
                self._load(adapter)
        except ModelError:
            self._switch(None)  # loading makes an adapter the active one, even when it then fails
            raise
        self._switch(adapter)

    def _switch(self, adapter: Adapter | None) -> None:
        from peft.tuners.lora import LoraLayer

        self._active = adapter
        if adapter:
            self._loaded.remove(adapter.digest)
            self._loaded.append(adapter.digest)
        for layer in self.model.modules():
            if isinstance(layer, LoraLayer):
                layer.set_adapter([adapter.digest] if adapter else [], inference_mode=True)
                if adapter:
                    layer.set_scale(adapter.digest, adapter.scale)

    def _load(self, adapter: Adapter) -> None:
        name = adapter.name or str(adapter.path)
        # All roles share the base weights, so what would rewrite those is refused before PEFT sees it.
        refuse_variants(name, read_json(adapter.path / CONFIG) | {"use_dora": False})
        if whole := [key for key in read_tensors(adapter.path / WEIGHTS) if ".lora_" not in key]:
            raise ModelError(f"The adapter {name} replaces {whole[0]}. Merge it with PEFT, and use that as the model.")
        unheld = [digest for digest in self._loaded if digest not in self._holds]
        try:
            with library_errors(f"The adapter {name} does not fit", "Use one made for this model."):
                for digest in unheld[: max(0, len(self._loaded) + 1 - self._keep)]:
                    self._forget(digest)
                self._inject(adapter)
            if not adapter.is_current():  # its pages would be stored under the old files' digest
                raise ModelError(f"The adapter {name} changed while this request was waiting. Ask again.")
        except ModelError:
            self._forget(adapter.digest)
            raise
        self._loaded.append(adapter.digest)

    def _inject(self, adapter: Adapter) -> None:
        """Load an adapter through PEFT itself, since transformers' load_adapter leaves out DoRA's magnitudes."""
        import peft
        from safetensors.torch import load_file

        config = peft.LoraConfig.from_pretrained(str(adapter.path))
        peft.inject_adapter_in_model(config, self.model, adapter.digest)
        report: Any = peft.set_peft_model_state_dict(self.model, load_file(adapter.path / WEIGHTS), adapter.digest)
        self.model.eval()  # new modules start in training, with their dropout on
        if odd := report.unexpected_keys + [key for key in report.missing_keys if adapter.digest in key]:
            raise ValueError(f"only one of it and the model has {odd[0].partition('.lora_')[0]}")

    def _forget(self, digest: str) -> None:
        from peft.functional import delete_adapter

        self._loaded = [each for each in self._loaded if each != digest]
        if digest in getattr(self.model, "peft_config", ()):
            self._switch(None)  # or PEFT warns, and makes another the active one
            delete_adapter(self.model, digest, prefix="lora_")
            self.model.peft_config.pop(digest, None)
