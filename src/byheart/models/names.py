"""What a model's name can look like."""

import re

from byheart.errors import ModelError

DEFAULT_MODEL = "granite-350m"
PRESETS = {
    "granite-350m": "ibm-granite/granite-4.0-350m",
    "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "qwen2-0.5b": "Qwen/Qwen2-0.5B-Instruct-GGUF/qwen2-0_5b-instruct-q4_0.gguf",
    "qwen2-1.5b": "Qwen/Qwen2-1.5B-Instruct-GGUF/qwen2-1_5b-instruct-q4_0.gguf",
}
PLAIN_WEIGHTS = ("q8_0", "f16", "bf16", "f32")  # which an import writes itself, with every matrix alike
WEIGHTS = (
    *PLAIN_WEIGHTS,
    *("q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0"),
    *("q4_k_m", "q4_k_s", "q4_1", "q4_0", "iq4_nl", "iq4_xs"),
    *("q3_k_l", "q3_k_m", "q3_k_s", "q2_k"),
)
DEFAULT_WEIGHTS = WEIGHTS[0]


def split_weights(name: str) -> tuple[str, str]:
    """Split `name[:weights]`, with "" for no suffix. One letter before a colon is a Windows drive."""
    match = re.fullmatch(r"(..+):([\w.-]+)", name)
    return (match[1], match[2].lower()) if match else (name, "")


def import_weights(suffix: str) -> str:
    if suffix and suffix not in WEIGHTS:
        raise ModelError(f"Models cannot be imported as {suffix!r}. Use one of: {', '.join(WEIGHTS)}.")
    return suffix or DEFAULT_WEIGHTS


def split_hub(name: str) -> tuple[str, str] | None:
    """Split `owner/repo` or `owner/repo/file.gguf` into repository and file; None for anything else."""
    match = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.+-]*)*)", name, re.ASCII)
    if not match or bool(match[2]) != name.lower().endswith(".gguf"):
        return None
    return match[1], match[2][1:]
