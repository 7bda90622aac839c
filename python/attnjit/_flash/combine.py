"""Merging any number of partial results."""

from __future__ import annotations

import torch
from torch import Tensor

from attnjit.torch import merge


def combine(
    partial: Tensor, partial_lse: Tensor, out: Tensor | None, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    """As in flash-attn, each lse here has its axis of rows before its axis of heads."""
    o, lse = partial[0], partial_lse[0].mT
    if len(partial) == 1:
        # A split that saw no key may have left anything in its output.
        o = o.masked_fill(partial_lse[0].isneginf()[..., None], 0)
    for other, other_lse in zip(partial[1:], partial_lse[1:], strict=True):
        o, lse = merge(o, lse, other, other_lse.mT)
    return o.to(dtype or o.dtype) if out is None else out.copy_(o), lse.mT
