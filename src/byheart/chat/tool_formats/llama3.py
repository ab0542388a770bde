"""Llama 3: one call as bare JSON, `{"name": "f", "parameters": {...}}`."""

from byheart.chat.tool_formats.base import ToolFormat

FORMAT = ToolFormat(
    "llama3",
    starts=(('{"name": "', ""), ('{"type": "function", "name": "', "")),
    middle='", "parameters": ',
    between=None,
    end="}",
    bare=True,
)
