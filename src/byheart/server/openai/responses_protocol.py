"""The body of OpenAI's /v1/responses. No response is kept, so each request brings its whole history."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from byheart.protocol import Tool
from byheart.server.bodies import (
    MOST_MESSAGES,
    Call,
    Content,
    Json,
    JsonObject,
    Many,
    assistant,
    few_entries,
    require_small_arguments,
    skipped_tool,
    text_of,
    tool_call,
    tool_result,
)
from byheart.server.errors import wrong
from byheart.server.openai.protocol import (
    HARMLESS,
    REFUSED,
    ReasoningOptions,
    ResponseFormat,
    SamplingFields,
    ToolChoice,
    ToolChoiceOption,
    Verbosity,
    ask_for_length,
    flat_name,
)

CUSTOM_INPUT = "input"  # a custom tool takes free text, so the model sees a function with this one argument
_CUSTOM_PARAMETERS = {"type": "object", "properties": {CUSTOM_INPUT: {"type": "string"}}, "required": [CUSTOM_INPUT]}
_HOSTED_ITEM = re.compile(r"\w+_(call|output)|mcp_\w+|program|compaction")
_STATEFUL = ("previous_response_id", "conversation", "prompt")
_OF_CHATS = ("max_tokens", "max_completion_tokens", "response_format", "reasoning_effort", "chat_template_kwargs")


class ResponsesTool(JsonObject):
    type: str
    name: str = ""
    description: str = ""
    parameters: Json = Field(default={})
    format: Json = Field(default={})
    tools: Many["ResponsesTool"] = Field(default=[])

    def tool(self, name: str, notes: list[str]) -> Tool:
        if self.type == "function":
            return Tool(name, self.description, self.parameters)
        description = self.description
        if grammar := self.format.get("definition"):
            description += f"\nIts {CUSTOM_INPUT} must follow this grammar:\n{grammar}"
            notes.append(f"The grammar of the tool {name[:64]} is shown to the model, and not enforced.")
        return Tool(name, description, _CUSTOM_PARAMETERS)


class InputItem(JsonObject):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content | None = None
    summary: Content = Field(default=[])
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: str | Json = ""
    input: str = ""
    output: Content = Field(default=[])
    tools: Many[ResponsesTool] = Field(default=[])

    def message(self, field: str, notes: list[str]) -> Json | None:
        name = flat_name(self.namespace, self.name)
        match self.type:
            case "message":
                if self.role is None or self.content is None:
                    raise wrong(f"{field}.{'content' if self.role else 'role'}", "Field required.")
                role = "system" if self.role == "developer" else self.role
                return {"role": role, "content": text_of(self.content, f"{field}.content", role, notes)}
            case "reasoning":
                return assistant("", text_of(self.content or self.summary, f"{field}.content", "assistant", notes))
            case "function_call":
                return assistant("", calls=[tool_call(self.call_id, name, self.arguments, f"{field}.arguments")])
            case "custom_tool_call":
                return assistant("", calls=[tool_call(self.call_id, name, {CUSTOM_INPUT: self.input}, field)])
            case "function_call_output" | "custom_tool_call_output":
                return tool_result(text_of(self.output, f"{field}.output", "tool", notes), self.call_id)
            case "additional_tools":
                return None
        if not _HOSTED_ITEM.fullmatch(self.type):
            raise wrong(f"{field}.type", f"byheart cannot read {self.type[:40]!r}. Send messages and calls in full.")
        notes.append(f"Skipped the {self.type[:40]} items of the input.")
        return None


Items = Annotated[
    Many[InputItem],
    BeforeValidator(lambda value: [{"role": "user", "content": value}] if isinstance(value, str) else value),
]


class TextOptions(JsonObject):
    verbosity: Verbosity = "medium"
    format: ResponseFormat = Field(default_factory=ResponseFormat)


class ResponsesRequest(SamplingFields):
    refused: ClassVar = {
        **REFUSED,
        **dict.fromkeys((*_STATEFUL, *_OF_CHATS), ()),
        "background": (False,),
        "truncation": ("disabled",),
    }
    harmless = (*HARMLESS, "client_metadata", "stream_options", "max_tool_calls")

    input: Items = Field(min_length=1, max_length=MOST_MESSAGES)
    instructions: str | None = None
    max_output_tokens: int | None = Field(default=None, ge=1)
    top_logprobs: int = Field(default=0, ge=0, le=20)
    include: Many[str] = Field(default=[])
    text: TextOptions = Field(default_factory=TextOptions)
    reasoning: ReasoningOptions = Field(default_factory=ReasoningOptions)
    tools: Many[ResponsesTool] = Field(default=[])
    tool_choice: ToolChoice = Field(default_factory=lambda: ToolChoiceOption(type="auto"))
    parallel_tool_calls: bool = True
    metadata: Annotated[dict[str, str], BeforeValidator(few_entries)] = Field(default={})

    def offered(self) -> dict[str, tuple[str, ResponsesTool]]:
        """Each tool with its namespace, by the name that the model sees."""
        tools = [*self.tools, *(tool for item in self.input for tool in item.tools)]
        return {flat_name(space, tool.name or tool.type): (space, tool) for space, tool in _flattened(tools, "")}

    def call(self) -> Call:
        notes: list[str] = []
        effort = self.reasoning.effort
        logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        return self.make_call(
            self._messages(notes),
            notes,
            self,
            max_tokens=self.max_output_tokens,
            stop=self.stop,
            logprobs=self.top_logprobs if logprobs else None,
            schema=self.text.format.wanted("text.format"),
            parallel_tools=self.parallel_tool_calls,
            reasoning=effort and effort != "none",
            **self.tool_choice.among(self._tools(notes)),
        )

    def _tools(self, notes: list[str]) -> list[Tool]:
        tools = []
        for name, (namespace, tool) in self.offered().items():
            if tool.type not in ("function", "custom"):
                notes.append(skipped_tool(tool.type))
                continue
            if not tool.name:
                raise wrong("tools", "a function has no name. Here it stands beside `type`, not under `function`.")
            if namespace:
                notes.append(f"Flattened the tools of the namespace {namespace[:64]}.")
            tools.append(tool.tool(name, notes))
        return tools

    def _messages(self, notes: list[str]) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        require_small_arguments(item.arguments for item in self.input)
        said = (item.message(f"input[{number}]", notes) for number, item in enumerate(self.input))
        for role, run in groupby(filter(None, said), lambda message: message["role"]):
            # One turn's reasoning, text and calls are separate items here, and one message to a template.
            items = list(run)
            messages += [_joined(*items)] if role == "assistant" else items
        ask_for_length(messages, self.text.verbosity, notes)
        return messages


def _flattened(tools: Sequence[ResponsesTool], namespace: str) -> Iterator[tuple[str, ResponsesTool]]:
    for tool in tools:
        yield from _flattened(tool.tools, tool.name) if tool.type == "namespace" else [(namespace, tool)]


def _joined(*turns: Json) -> Json:
    text, reasoning = ("\n".join(t[key] for t in turns if t.get(key)) for key in ("content", "reasoning_content"))
    return assistant(text, reasoning, [call for turn in turns for call in turn.get("tool_calls", ())])
