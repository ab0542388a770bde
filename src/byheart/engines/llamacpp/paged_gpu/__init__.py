"""The paged engine for a GPU, which converts between llama.cpp's own KV cache and our blocks."""
