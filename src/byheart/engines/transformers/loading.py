"""From a folder to a model on its device."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from byheart.errors import ByheartError, ModelError
from byheart.models.safetensors import read_json
from byheart.settings import Settings, wrong_setting

UNSTATED_WINDOW = 2048


@contextmanager
def library_errors(failure: str, remedy: str) -> Iterator[None]:
    """Keep transformers and PEFT from printing, and turn whatever they raise into a ModelError of one line."""
    log: Any = transformers.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(logging.CRITICAL)
    log.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ByheartError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:300] or type(error).__name__
        raise ModelError(f"{failure}: {cause}. {remedy}") from error
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


def read_config(folder: Path, settings: Settings) -> Any:
    fields = read_json(folder / "config.json")
    with library_errors(f"Cannot use {folder / 'config.json'}", "Upgrade transformers, or use another model."):
        if "MiniCPMForCausalLM" in (fields.get("architectures") or ()):
            return _minicpm(fields)
        if (
            "auto_map" in fields
            and not settings.remote_code
            and fields.get("model_type") not in transformers.CONFIG_MAPPING
        ):
            raise ModelError(
                f"The model in {folder} comes with its own Python code. If you trust it, set BYHEART_REMOTE_CODE=1."
            )
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=settings.remote_code)


def fix_window(config: Any, wanted: int | None) -> int:
    """Return the window, and fix LongRoPE's factors in `config` to suit it.

    transformers changes them when a text grows past the original window, which would spoil every page before that.
    Dynamic RoPE changes only past the model's whole window.
    """
    text = config.get_text_config(decoder=True)
    whole: int = getattr(text, "max_position_embeddings", None) or wanted or UNSTATED_WINDOW
    window = min(wanted or whole, whole)
    for rope in rope_tables(text):
        if rope.get("rope_type") == "longrope":
            long = window > rope["original_max_position_embeddings"]
            rope["short_factor"] = rope["long_factor"] = rope["long_factor" if long else "short_factor"]
    return window


def rope_tables(text_config: Any) -> list[dict[str, Any]]:
    """List a model's RoPE settings: one table, or one for each type of layer."""
    tables = getattr(text_config, "rope_parameters", None) or {}
    return [tables] if "rope_type" in tables else [table for table in tables.values() if isinstance(table, dict)]


def choose_device(settings: Settings) -> torch.device:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if settings.device is None:
        return torch.device("cpu" if settings.gpu_layers == 0 else next(kind for kind in counts if counts[kind]))
    kind, _, index = settings.device.partition(":")
    if int(index or 0) >= counts[kind]:
        raise wrong_setting("device", f"PyTorch finds no {settings.device} here", settings.home)
    return torch.device(settings.device)


def choose_dtype(config: Any, device: torch.device, name: str | None) -> torch.dtype:
    """Choose the weights' type. Decoding waits for memory, so 16 bits are best where the hardware has them."""
    saved = config.dtype or config.get_text_config(decoder=True).dtype
    if name is not None:
        chosen: torch.dtype = getattr(torch, name)
        return chosen
    if device.type == "cpu":
        features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        native = any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16"))
        return torch.bfloat16 if native and saved == torch.bfloat16 else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    return torch.bfloat16 if native and saved != torch.float16 else torch.float16


def load_model(folder: Path, config: Any, settings: Settings) -> Any:
    """Load the model on its device, still with transformers' own attention."""
    device = choose_device(settings)
    # Of transformers' own kinds, only the eager one caps scores.
    capped = getattr(config.get_text_config(decoder=True), "attn_logit_softcapping", None)
    with library_errors(f"Cannot load {folder}", "Check the model's files, and that the device has room for it."):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=choose_dtype(config, device, settings.dtype),
            device_map=device,
            attn_implementation="eager" if capped else None,
            use_safetensors=True,
            trust_remote_code=settings.remote_code and "auto_map" in config.to_dict(),
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # its own error refers to a report that is not printed
        )
    model, report = loaded
    if report["mismatched_keys"]:
        raise ModelError(f"The weights in {folder} have other shapes than its config.json gives. Download it again.")
    if report["missing_keys"]:  # transformers fills them with random numbers
        raise ModelError(f"{folder} has no weights for {min(report['missing_keys'])}. Download or save it again.")
    return model.eval()


def _minicpm(fields: dict[str, Any]) -> Any:
    """Express MiniCPM as Granite: both are Llama with three scales, and its own code has no attention interface."""
    width, heads = fields["hidden_size"], fields["num_attention_heads"]
    shared = {key: value for key, value in fields.items() if key not in ("model_type", "architectures", "auto_map")}
    shared.setdefault("tie_word_embeddings", True)
    return transformers.GraniteConfig(
        **shared,
        embedding_multiplier=float(fields["scale_emb"]),
        residual_multiplier=fields["scale_depth"] / math.sqrt(fields["num_hidden_layers"]),
        logits_scaling=width / fields["dim_model_base"],
        attention_multiplier=(width // heads) ** -0.5,
    )
