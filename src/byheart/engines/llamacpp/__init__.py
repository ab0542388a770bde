"""The llama.cpp engine, for GGUF files: pages through the hook on a CPU, pages on a GPU, and snapshots for the rest."""
