"""FlashAttention kernels, generated at run time.

These functions take any framework's tensors through DLPack. For PyTorch, see attnjit.torch.
"""

from attnjit._native import (
    Config,
    DeviceError,
    Error,
    InternalError,
    UsageError,
    allow_compiling,
    append,
    backward,
    find_block_mask,
    forward,
    load_bundle,
    merge,
    simulate,
    tune,
    write_bundle,
)
from attnjit._native import __version__ as __version__
from attnjit._warming import warm

__all__ = [
    "Config",
    "DeviceError",
    "Error",
    "InternalError",
    "UsageError",
    "allow_compiling",
    "append",
    "backward",
    "find_block_mask",
    "forward",
    "load_bundle",
    "merge",
    "simulate",
    "tune",
    "warm",
    "write_bundle",
]
