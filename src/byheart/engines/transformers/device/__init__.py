"""Pages in a torch device's memory, and attention on them: Triton on CUDA, plain PyTorch elsewhere."""

from byheart.engines.transformers.device.attention import DeviceAttention
from byheart.engines.transformers.device.context import DeviceContext

__all__ = ["DeviceAttention", "DeviceContext"]
