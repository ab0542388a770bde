"""Mistral: `[TOOL_CALLS]` and a JSON list of calls, or in newer models `[TOOL_CALLS]f[ARGS]{...}` for each call."""

from byheart.chat.tool_formats.base import ToolFormat, json_list

FORMATS = (
    json_list("mistral", "[TOOL_CALLS]", "", short_ids=True),
    json_list("mistral", "[TOOL_CALLS]", "", gap=" ", short_ids=True),
    ToolFormat("mistral", (("[TOOL_CALLS]", ""),), middle="[ARGS]", between="[TOOL_CALLS]", end="", short_ids=True),
)
