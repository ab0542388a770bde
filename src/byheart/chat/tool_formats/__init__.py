"""The formats in which models write tool calls. The grammar and the parser both work from a format's description."""

from byheart.chat.tool_formats import hermes, llama3, mistral, nemotron, qwen_xml

# A model gets the first of these that its chat template writes, or else `generic.GENERIC`.
NATIVE = (hermes.FORMAT, qwen_xml.FORMAT, *mistral.FORMATS, nemotron.FORMAT, llama3.FORMAT)
