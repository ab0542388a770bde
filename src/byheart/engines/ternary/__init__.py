"""The ternary engine: checkpoints in Bit-TTT's format, on integer kernels of our own and without PyTorch."""
