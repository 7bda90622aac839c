"""FlashAttention kernels, generated at run time.

These functions take any framework's tensors through DLPack. For PyTorch, see attnjit.torch.
"""

from attnjit._native import (
    Config,
    DeviceError,
    Error,
    InternalError,
    UsageError,
    append,
    backward,
    find_block_mask,
    forward,
    merge,
    simulate,
    tune,
)
from attnjit._native import __version__ as __version__

__all__ = [
    "Config",
    "DeviceError",
    "Error",
    "InternalError",
    "UsageError",
    "append",
    "backward",
    "find_block_mask",
    "forward",
    "merge",
    "simulate",
    "tune",
]
