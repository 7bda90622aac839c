"""FlashAttention kernels, generated at run time.

These functions take any framework's tensors through DLPack. For PyTorch, see attnjit.torch, and for JAX attnjit.jax.
"""

from pathlib import Path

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
from attnjit._replacing import replace_flash_attn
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
    "install_prefix",
    "load_bundle",
    "merge",
    "replace_flash_attn",
    "simulate",
    "tune",
    "warm",
    "write_bundle",
]


def install_prefix() -> Path:
    """Returns the prefix under which the program, the headers, the libraries and the CMake package are installed."""
    return Path(__file__).parent
