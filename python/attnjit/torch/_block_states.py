"""Converting lists of blocks, as FlexAttention and flash-attn 4 keep them, to attnjit's block mask."""

from __future__ import annotations

import math

import torch
from torch import Tensor

HIDDEN, PARTIAL, VISIBLE = range(3)

# The number of blocks that each row of blocks lists, and the lists.
Lists = tuple[Tensor | None, Tensor | None]


def block_states(
    partial: Lists, visible: Lists, sizes: tuple[int, int], lengths: tuple[int, int]
) -> tuple[Tensor, int]:
    """Returns a block mask, and the size of its squares. The other arguments are pairs, for queries and for keys."""
    rows, columns = (-(-length // size) for length, size in zip(lengths, sizes, strict=True))
    given = [(*lists, state) for lists, state in ((partial, PARTIAL), (visible, VISIBLE)) if lists[0] is not None]
    like = given[0][1]
    assert like is not None
    # Entries that are not in use go to a spare column.
    states = like.new_zeros(*like.shape[:-1], columns + 1, dtype=torch.int32)
    for counts, indices, state in given:
        assert counts is not None and indices is not None
        in_use = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
        states.scatter_(-1, indices.where(in_use & (indices >= 0) & (indices < columns), columns).long(), state)
    states, size = states[..., :rows, :columns], math.gcd(*sizes)
    for axis, length, own in zip((-2, -1), lengths, sizes, strict=True):
        if own != size:
            states = states.repeat_interleave(own // size, axis).narrow(axis, 0, -(-length // size))
    return states, size
