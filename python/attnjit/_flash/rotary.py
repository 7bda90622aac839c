"""The rotary embedding in plain PyTorch, for the rows that `append` doesn't rotate."""

from __future__ import annotations

import torch
from torch import Tensor


def positions_from(starts: Tensor, x: Tensor, boundaries: Tensor | None, step: int = 1) -> Tensor:
    """Returns the position of each row of `x`, given that of each sequence's first row."""
    rows = torch.arange(x.shape[-3], device=x.device)
    if boundaries is None:
        return starts[:, None] + step * rows
    sequences = torch.bucketize(rows, boundaries[1:-1].long(), right=True)
    return starts[sequences] + step * (rows - boundaries[sequences])


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """As in `append`, a position beyond the tables uses their last row."""
    pairs = cos.shape[-1]
    cos, sin = (table[positions.clamp(0, len(table) - 1)].float().unsqueeze(-2) for table in (cos, sin))
    turning, axis = x[..., : 2 * pairs].float(), -1 if interleaved else -2
    first, second = turning.unflatten(-1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis).flatten(-2)
    return torch.cat([turned, x[..., 2 * pairs :].float()], -1).to(x.dtype)
