"""The proxy for models that an Ollama server runs. It sends text, and has no KV cache of its own."""
