"""From safetensors to GGUF files."""
