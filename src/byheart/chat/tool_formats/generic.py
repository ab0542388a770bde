"""The format for models whose chat template has none: tools, calls and results are written into the messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from byheart.chat.tool_formats.base import json_list
from byheart.protocol import Message

# The larger SmolLM2 models were trained on this one, though their template does not show it.
GENERIC = json_list("generic", "<tool_call>", "</tool_call>")
_INSTRUCTION = """You can call these tools:
{}

To call tools, answer in this form and write nothing after it:
<tool_call>[{{"name": "the tool's name", "arguments": {{"an argument's name": "its value"}}}}]</tool_call>
If no tool is needed, or you have its result, answer in plain words."""


def as_plain_chat(messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Tools, calls and results written into the text of ordinary messages, in the generic format."""
    chat: list[Message] = []
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if role == "tool":
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
            if index and messages[index - 1]["role"] == "tool":
                content = f"{chat.pop()['content']}\n{content}"
        elif calls := [call["function"] for call in message.get("tool_calls", ())]:
            content = f"{content}\n<tool_call>{json.dumps(calls, ensure_ascii=False)}</tool_call>".lstrip()
        chat.append({k: v for k, v in message.items() if k != "tool_calls"} | {"role": role, "content": content})
    if tools:
        instruction = _INSTRUCTION.format("\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools))
        system = chat.pop(0)["content"] + "\n\n" if chat and chat[0]["role"] == "system" else ""
        chat.insert(0, {"role": "system", "content": system + instruction})
    return chat
