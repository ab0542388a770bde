"""The runner for models that an Ollama server runs. It takes text and offers no KV cache."""
