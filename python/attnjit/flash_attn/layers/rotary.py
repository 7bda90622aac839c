"""flash-attn's rotary embedding, in plain PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor

from attnjit._flash.rotary import positions_from, rotated


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates x, which is [batch, rows, heads, head_dim] or packed. Each sequence starts at its `seqlen_offsets`."""
    batch = len(x) if cu_seqlens is None else len(cu_seqlens) - 1
    starts = torch.zeros(batch, dtype=torch.int64, device=x.device) + seqlen_offsets
    result = rotated(x, cos, sin, positions_from(starts, x, cu_seqlens), interleaved)
    return x.copy_(result) if inplace else result


apply_rotary_emb_func = apply_rotary_emb
