"""Qwen3-Coder: `<tool_call><function=f><parameter=key>value</parameter></function></tool_call>` for each call."""

from byheart.chat.tool_formats.base import ToolFormat

FORMAT = ToolFormat(
    "qwen-xml",
    starts=(("<tool_call>", "\n<function="), ("<function=", "")),  # these models often forget the outer element
    middle=">\n",
    between="\n</tool_call>\n<tool_call>\n<function=",
    end="\n</tool_call>",
    xml=True,
)
