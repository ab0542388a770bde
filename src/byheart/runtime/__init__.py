"""The path of one request, from messages to an answer. docs/internals/architecture.md follows it."""
