"""Version 4's two kinds of scales for fp8 inputs."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

_GROUP = 32
_TILE = 128


class TensorwiseScales(NamedTuple):
    """Each factor has the shape [batch, kv_heads], and is 1 if it is missing."""

    q: Tensor | None = None
    k: Tensor | None = None
    v: Tensor | None = None


class BlockScales(NamedTuple):
    """The scales of MXFP8: a power of two for every 32 columns of q and k, and for every 32 rows of v."""

    q: Tensor
    k: Tensor
    v: Tensor | None = None
    v_bf16: Tensor | None = None
    pv_normalizer: str = "rounded_p"


def _widened(name: str, x: Tensor, scales: Tensor) -> Tensor:
    """`x` has its groups along the last axis. Each tile of scales has the axes [row % 32, row // 32, group]."""
    batch, rows, heads, columns = x.shape
    tiles = batch, heads, -(-rows // _TILE), -(-columns // _TILE)
    shape = torch.Size((*tiles, _GROUP, _TILE // _GROUP, _TILE // _GROUP))
    if scales.dtype != torch.float8_e8m0fnu or scales.numel() != shape.numel():
        raise ValueError(f"scales.{name} must have {shape.numel()} elements of float8_e8m0fnu, in interleaved tiles")
    factors = scales.bfloat16().reshape(shape).permute(0, 2, 5, 4, 1, 3, 6).flatten(5).flatten(1, 3)
    return x.bfloat16() * factors[:, :rows].repeat_interleave(_GROUP, -1)[..., :columns]


def in_bf16(q: Tensor, k: Tensor, v: Tensor, scales: BlockScales) -> tuple[Tensor, Tensor, Tensor]:
    """Applies the scales, which rounds nothing. The weights then stay out of fp8, so they need no `pv_normalizer`."""
    if any(x.dim() != 4 for x in (q, k, v)):
        raise ValueError("BlockScales need q, k and v of the shape [batch, rows, heads, head_dim]")
    if scales.v_bf16 is not None:
        v = scales.v_bf16
    elif scales.v is not None:
        v = _widened("v", v.transpose(1, 3), scales.v).transpose(1, 3).contiguous()
    return _widened("q", q, scales.q), _widened("k", k, scales.k), v
