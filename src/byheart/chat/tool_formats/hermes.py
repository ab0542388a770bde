"""Hermes, Qwen, Granite and SmolLM3: `<tool_call>{"name": "f", "arguments": {...}}</tool_call>` for each call."""

from byheart.chat.tool_formats.base import ToolFormat

FORMAT = ToolFormat(
    "hermes",
    starts=(("<tool_call>", '\n{"name": "'),),
    middle='", "arguments": ',
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    end="}\n</tool_call>",
)
