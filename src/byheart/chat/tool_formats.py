"""The ways in which models write tool calls, and one for models that have none."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from byheart.protocol import Message

PARAMETER, PARAMETER_END, FUNCTION_END = "<parameter=", "\n</parameter>\n", "</function>"


@dataclass(frozen=True)
class ToolFormat:
    """Calls read: start, name, `middle`, arguments, then `between` and the next name, and at last `end`."""

    name: str
    # Each start is an opener, after which a call must follow, and the rest up to the name. Templates write the first.
    starts: tuple[tuple[str, str], ...]
    middle: str
    between: str | None  # None allows one call only
    end: str
    xml: bool = False  # whether arguments are <parameter=...> elements, or a JSON object
    bare: bool = False  # a start that any JSON may have opens a call only with a tool's name and `middle` after it
    short_ids: bool = False  # whether the template insists on ids of nine letters and digits

    def openers(self, names: Sequence[str]) -> list[str]:
        if self.bare:
            return [opener + name + self.middle for opener, _ in self.starts for name in names]
        return [opener for opener, _ in self.starts]


def _listed(name: str, opener: str, closer: str, *, gap: str = "", short_ids: bool = False) -> ToolFormat:
    start = (opener, gap + '[{"name": "')
    return ToolFormat(name, (start,), '", "arguments": ', '}, {"name": "', "}]" + closer, short_ids=short_ids)


NATIVE = (
    ToolFormat(
        "hermes",
        (("<tool_call>", '\n{"name": "'),),
        '", "arguments": ',
        '}\n</tool_call>\n<tool_call>\n{"name": "',
        "}\n</tool_call>",
    ),
    ToolFormat(
        "qwen-xml",
        (("<tool_call>", "\n<function="), ("<function=", "")),  # these models often forget the outer element
        ">\n",
        "\n</tool_call>\n<tool_call>\n<function=",
        "\n</tool_call>",
        xml=True,
    ),
    _listed("mistral", "[TOOL_CALLS]", "", short_ids=True),
    _listed("mistral", "[TOOL_CALLS]", "", gap=" ", short_ids=True),
    ToolFormat("mistral", (("[TOOL_CALLS]", ""),), "[ARGS]", "[TOOL_CALLS]", "", short_ids=True),
    _listed("nemotron", "<TOOLCALL>", "</TOOLCALL>"),
    ToolFormat(
        "llama3",
        (('{"name": "', ""), ('{"type": "function", "name": "', "")),
        '", "parameters": ',
        None,
        "}",
        bare=True,
    ),
)
# The larger SmolLM2 models were trained on this one, though their template does not show it.
GENERIC = _listed("generic", "<tool_call>", "</tool_call>")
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
