"""The body of Anthropic's /v1/messages."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from byheart.protocol import Tool
from byheart.server.bodies import (
    MOST_MESSAGES,
    Body,
    Call,
    Content,
    ContentPart,
    Json,
    JsonObject,
    Many,
    as_parts,
    assistant,
    find_tool,
    skipped_tool,
    text_of,
    tool_call,
    tool_result,
)
from byheart.server.errors import wrong

_LEFT_OUT = ContentPart(type="text", text="")


class DocumentSource(JsonObject):
    type: str
    data: str = ""


class ContentBlock(ContentPart):
    id: str = ""
    name: str = ""
    input: Json = Field(default={})
    thinking: str = ""
    tool_use_id: str = ""
    is_error: bool = False
    # These two have other shapes in hosted tools' blocks, which are skipped.
    content: Annotated["Blocks | Json", Field(union_mode="left_to_right")] = Field(default=[])
    source: DocumentSource | str | None = None

    def part(self, notes: list[str]) -> ContentPart:
        """What the block adds to its message's text."""
        if self.type == "document" and isinstance(self.source, DocumentSource) and self.source.type == "text":
            return ContentPart(type="text", text=self.source.data)
        if self.type.endswith(("_tool_use", "_tool_result")):
            notes.append(f"Skipped the {self.type[:40]} blocks of a hosted tool.")
            return _LEFT_OUT
        return _LEFT_OUT if self.type in ("tool_use", "tool_result", "thinking", "redacted_thinking") else self

    def result(self, field: str, notes: list[str]) -> Json:
        if isinstance(self.content, dict):
            raise wrong(f"{field}.content", "Input should be text, or a list of blocks.")
        text = text_of([block.part(notes) for block in self.content], f"{field}.content", "tool", notes)
        return tool_result(f"Error: {text}" if self.is_error else text, self.tool_use_id)


Blocks = Annotated[Many[ContentBlock], BeforeValidator(as_parts)]
ContentBlock.model_rebuild()


class AnthropicMessage(JsonObject):
    role: Literal["user", "assistant", "system"]
    content: Blocks

    def messages(self, field: str, notes: list[str]) -> list[Json]:
        blocks = self.content
        text = text_of([block.part(notes) for block in blocks], field, self.role, notes)
        if self.role == "assistant":
            calls = [tool_call(b.id, b.name, b.input, field) for b in blocks if b.type == "tool_use"]
            return [assistant(text, "".join(block.thinking for block in blocks), calls)]
        results = [b.result(f"{field}[{n}]", notes) for n, b in enumerate(blocks) if b.type == "tool_result"]
        said = text or (self.role == "user" and not results)
        return [*results, {"role": self.role, "content": text}] if said else results


class AnthropicTool(JsonObject):
    type: str = "custom"
    name: str = ""
    description: str = ""
    input_schema: Json = Field(default={})


class AnthropicToolChoice(JsonObject):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class ThinkingConfig(JsonObject):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"] = "disabled"
    budget_tokens: int | None = None


class OutputFormat(JsonObject):
    type: Literal["json_schema"]
    rules: Json = Field(alias="schema")


class OutputConfig(JsonObject):
    format: OutputFormat | None = None
    effort: str = ""


class CountTokensRequest(Body):
    harmless = ("metadata", "cache_control", "service_tier", "speed", "inference_geo", "diagnostics", "workspace_id")

    messages: Many[AnthropicMessage] = Field(min_length=1, max_length=MOST_MESSAGES)
    system: Content = Field(default=[])
    max_tokens: int | None = Field(default=None, ge=1)
    stop_sequences: Many[str] = Field(default=[], max_length=64)
    temperature: float = Field(default=1.0, ge=0, le=1)
    top_p: float = 1.0
    top_k: int = 0
    tools: Many[AnthropicTool] = Field(default=[])
    mcp_servers: Many[Json] = Field(default=[])
    tool_choice: AnthropicToolChoice = Field(default_factory=AnthropicToolChoice)
    thinking: ThinkingConfig = Field(default_factory=ThinkingConfig)
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None

    def call(self) -> Call:
        notes = [skipped_tool(tool.type) for tool in self.tools if tool.type != "custom"]
        notes += [skipped_tool("mcp") for _ in self.mcp_servers]
        if self.output_config.effort:
            notes.append("Reasoning is on or off by `thinking` alone, and output_config.effort sets no level.")
        if self.thinking.budget_tokens:
            notes.append("Reasoning is limited by max_tokens alone, not by thinking.budget_tokens.")
        system = text_of(self.system, "system", "system", notes)
        messages = [{"role": "system", "content": system}] if system else []
        for number, turn in enumerate(self.messages):
            messages += turn.messages(f"messages[{number}].content", notes)
        tools = [Tool(tool.name, tool.description, tool.input_schema) for tool in self.tools if tool.type == "custom"]
        choice, wanted = self.tool_choice, self.output_config.format or self.output_format
        return self.make_call(
            messages,
            notes,
            self,
            max_tokens=self.max_tokens,
            stop=self.stop_sequences,
            schema=wanted and wanted.rules,
            tools=tools,
            tool_choice=find_tool(tools, choice.name)
            if choice.type == "tool"
            else choice.type.replace("any", "required"),
            parallel_tools=not choice.disable_parallel_tool_use,
            reasoning=self.thinking.type != "disabled",
        )


class MessagesRequest(CountTokensRequest):
    max_tokens: int = Field(ge=1)
