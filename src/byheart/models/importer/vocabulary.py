"""A folder's tokenizer and chat template, as GGUF fields."""

import re
from pathlib import Path
from typing import Any

from gguf import TokenType

from byheart.errors import ModelError
from byheart.models.importer.architecture import REMEDY
from byheart.models.safetensors import read_json, reading
from byheart.models.tokenizer_files import chat_templates, is_control, role_tokens, tokenizer_config

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp has its ways of splitting text built in, by name. A wrong name gives wrong tokens silently.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS + r"\p{N}{1,3}" + _REST,): "llama-bpe",
    (_WORDS + r"\p{N}" + _REST,): "qwen2",
}
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def tokenizer_fields(folder: Path, size: int) -> dict[str, Any]:
    """The `tokenizer.*` fields of a model whose embedding has `size` rows."""
    path = folder / "tokenizer.json"
    if not path.exists():
        raise ModelError(f"{folder} has no tokenizer.json. Save its tokenizer with transformers, or use a GGUF.")
    tokenizer = read_json(path)
    config = tokenizer_config(folder)
    with reading(path):
        model = tokenizer["model"]
        if model.get("type", "BPE") != "BPE":
            raise _unsupported(path, "tokenizer", model["type"])
        tokens, types = _tokens(tokenizer, config, size, path)
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        if model.get("byte_fallback"):
            fields = _sentencepiece(tokenizer, tokens, merges, path)
            # llama.cpp matches and prints an added word as it is spelled, and Gemma's runs of spaces are such.
            tokens = [
                t.replace("▁", " ") if kind == TokenType.USER_DEFINED else t
                for t, kind in zip(tokens, types, strict=True)
            ]
        else:
            fields = _byte_level(tokenizer, merges, path)
        fields |= {"tokens": tokens, "token_type": types} | _special_ids(folder, tokenizer, config, tokens)
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()} | _templates(folder, config)


def _tokens(
    tokenizer: dict[str, Any], config: dict[str, Any], size: int, path: Path
) -> tuple[list[str], list[TokenType]]:
    model = tokenizer["model"]
    entries = {}
    for text, index in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        entries[index] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
    added = {token["id"]: token for token in tokenizer.get("added_tokens", [])}
    added |= {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    for index, token in added.items():
        entries[index] = token["content"], TokenType.CONTROL if is_control(token) else TokenType.USER_DEFINED
    if any(index >= size and kind != TokenType.CONTROL for index, (_, kind) in entries.items()):
        raise ModelError(f"{path} has more tokens than the model's {size}. Use the model's own tokenizer.")
    rows = [entries.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(size)]
    return [text for text, _ in rows], [kind for _, kind in rows]


def _byte_level(tokenizer: dict[str, Any], merges: list[list[str]], path: Path) -> dict[str, Any]:
    for step in _steps(tokenizer["normalizer"]):
        if step["type"] != "NFC":
            raise _unsupported(path, "normalizer", step["type"])
    steps = _steps(tokenizer["pre_tokenizer"])
    splits = tuple(filter(None, map(_split, steps)))
    if splits not in _PRE_TOKENIZERS or steps[-1]["type"] != "ByteLevel":
        raise _unsupported(path, "pre-tokenizer", " + ".join(splits))
    name = _PRE_TOKENIZERS[splits]
    if name == "llama-bpe" and not tokenizer["model"].get("ignore_merges"):
        name = "dbrx"  # which splits alike, but merges even a word that is a token already
    return {"model": "gpt2", "pre": name, "merges": [" ".join(pair) for pair in merges]}


def _split(step: dict[str, Any]) -> str:
    """Describe how one step of a pre-tokenizer splits text. Returns "" if it does not."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": True}:
            return "ByteLevel with a prefix space"
        case {"type": "ByteLevel", "use_regex": False}:
            return ""
        case {"type": "Digits", "individual_digits": False}:
            return "Digits in runs"
        case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": pattern}}:
            return str(pattern)
        case {"type": "Split", "behavior": "Removed", "invert": True, "pattern": {"Regex": pattern}}:
            return str(pattern)  # this drops what the pattern leaves, and those that are known leave nothing
    return str(step["type"])


def _sentencepiece(tokenizer: dict[str, Any], tokens: list[str], merges: list[list[str]], path: Path) -> dict[str, Any]:
    prefix = False
    for step in _steps(tokenizer["normalizer"]) + _steps(tokenizer["pre_tokenizer"]):
        match step:
            case {"type": "Prepend", "prepend": "▁"}:
                prefix = True
            case {"type": "Metaspace", "split": False, "prepend_scheme": scheme}:
                prefix = prefix or scheme != "never"
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                pass
            case {"type": "Split", "pattern": {"String": " "}}:  # Gemma's, where no space is left to split at
                pass
            case _:
                raise _unsupported(path, "pre-tokenizer", step["type"])
    # llama.cpp joins the pair whose result scores highest, so an earlier merge needs a higher score.
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(token, len(merges))) for token in tokens]
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefix}


def _special_ids(folder: Path, tokenizer: dict[str, Any], config: dict[str, Any], tokens: list[str]) -> dict[str, Any]:
    ids = {text: index for index, text in enumerate(tokens)}
    fields: dict[str, Any] = {}
    for role, key in _ROLES.items():
        found = role_tokens(folder, config, role, ids.get, len(tokens))
        # A model may end its answer with any of several tokens, and GGUF has three places for them.
        for slot, index in zip((key, "eot", "eom") if role == "eos" else (key,), found, strict=False):
            fields[f"{slot}_token_id"] = index
    opens = any("SpecialToken" in step.get("single", [{}])[0] for step in _steps(tokenizer["post_processor"]))
    return fields | {"add_bos_token": bool(config.get("add_bos_token", opens)), "add_eos_token": False}


def _templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    named = chat_templates(folder, config)
    return {f"tokenizer.chat_template.{name}".removesuffix(".default"): text for name, text in named.items()}


def _steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    if not stage or stage["type"] != "Sequence":
        return [stage] if stage else []
    parts = stage.get("normalizers") or stage.get("pretokenizers") or stage.get("processors") or []
    return [step for part in parts for step in _steps(part)]


def _unsupported(path: Path, what: str, name: str) -> ModelError:
    return ModelError(f"The {what} {name!r} in {path} cannot be imported. {REMEDY}")
