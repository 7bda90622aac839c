"""Stands in for version 4 of flash-attn: `from attnjit.flash_attn.cute import flash_attn_func`."""

from attnjit.flash_attn.cute.interface import BlockScales, TensorwiseScales, flash_attn_func, flash_attn_varlen_func

__version__ = "4.0.0"
__all__ = ["BlockScales", "TensorwiseScales", "flash_attn_func", "flash_attn_varlen_func"]
