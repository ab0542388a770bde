"""Reads the tokenizer's settings, special tokens and chat templates from a model's folder."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from byheart.models.safetensors import read_json, reading


def tokenizer_config(folder: Path) -> dict[str, Any]:
    older = read_json(folder / "special_tokens_map.json", optional=True)
    return older | read_json(folder / "tokenizer_config.json", optional=True)


def is_control(added: dict[str, Any]) -> bool:
    """Whether an added token is a control token, which users' text must not yield. Some models do not flag theirs."""
    return bool(added.get("special") or re.fullmatch(r"<[|｜].+[|｜]>", added["content"]))


def role_tokens(
    folder: Path, config: dict[str, Any], role: str, find: Callable[[str], int | None], size: int
) -> list[int]:
    """Find the ids of the tokens that serve as `role` ("bos", "eos" and so on), the tokenizer's own first."""
    model = read_json(folder / "config.json")
    model = model.get("text_config", {}) | model | read_json(folder / "generation_config.json", optional=True)
    token, numbered = config.get(f"{role}_token"), model.get(f"{role}_token_id")
    named = find(token["content"] if isinstance(token, dict) else token or "")
    listed = [named, *(numbered if isinstance(numbered, list) else [numbered])]
    return list(dict.fromkeys(index for index in listed if index is not None and 0 <= index < size))


def chat_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    """The chat templates by name. The usual one is "default"."""
    path = folder / "chat_template.jinja"
    with reading(path if path.exists() else folder / "tokenizer_config.json"):
        given = path.read_text("utf-8-sig") if path.exists() else config.get("chat_template") or []
        return {"default": given} if isinstance(given, str) else {t["name"]: t["template"] for t in given}
