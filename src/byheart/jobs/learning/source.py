"""Finds the weights that PyTorch trains on, and checks that the model can learn."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from byheart.engines.registry import find_backend
from byheart.errors import ModelError
from byheart.models.conversions import Conversion
from byheart.models.folders import resolve_folder
from byheart.models.header import read_model
from byheart.models.lookup import locate
from byheart.models.safetensors import read_json
from byheart.settings import Settings

# As transformers and llama.cpp name them. Training packs examples side by side, which recurrent layers would mix up.
FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gemma3", "gemma3_text", "granite", "granitemoehybrid", "smollm3")


def check_learnable() -> None:
    if not all(map(find_spec, ("torch", "transformers"))):
        raise ModelError("Learning needs PyTorch and transformers. Run: pip install 'byheart[learn]'")


def find_source(settings: Settings) -> Path:
    """The model's folder of safetensors if that is on this machine, or else its GGUF file."""
    backend = find_backend(settings, download=True)
    source = backend.locate()
    if backend.weights_format == "gguf":
        kind = read_model(source).architecture
        with suppress(ModelError):
            if isinstance(place := locate(backend.name, settings.home), Conversion):
                source = resolve_folder(place.source, download=False)
    else:
        config = read_json(source / "config.json")
        kind = config.get("model_type", "unknown")
        if "mamba" in (config.get("layer_types") or ()) or config.get("num_local_experts"):
            kind = f"{kind} (with recurrent layers or experts)"
    if kind not in FAMILIES:
        raise ModelError(
            f"A {kind} model cannot learn yet. Use a Granite, Llama, Mistral, Qwen, SmolLM or Gemma 3 one, "
            "or make a pack."
        )
    return source
