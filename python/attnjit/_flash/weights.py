"""The softmax's weights and dropout's mask, which flash-attn 2 returns for the sake of tests."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit._flash.rotary import positions_from
from attnjit.torch import attention

_BLOCK = 128


@torch.no_grad()
def signed_weights(q: Tensor, k: Tensor, longest: tuple[int, int], options: dict[str, Any]) -> Tensor:
    """Returns [batch, heads, queries, keys], padded to multiples of 128. A weight that dropout removes is negative.

    The kernels never store their weights. But if the values are columns of the identity, the weights are the output.
    """
    queries, keys = (-(-length // _BLOCK) * _BLOCK for length in longest)
    of_q, of_k = options.get("cu_seqlens_q"), options.get("cu_seqlens_k")
    zeros = torch.zeros(len(q) if of_q is None else len(of_q) - 1, dtype=torch.int64, device=q.device)
    places = positions_from(zeros, k, of_k)[..., None, None].expand(*k.shape[:-1], 1)
    options = options | {"return_lse": False, "out_dtype": torch.float32}
    undropped: dict[str, Any] = options | {"dropout": 0.0, "seed": None}
    unbiased: dict[str, Any] = options | {"alibi_slopes": None}
    blocks = [q.new_empty(*q.shape[:-1], 0)]
    for first in range(0, keys, _BLOCK):
        identity = (places == torch.arange(first, first + _BLOCK, device=q.device)).to(k.dtype)
        weights = attention(q, k, identity, **undropped)
        # With equal scores, no weight that is kept can round to zero.
        kept = attention(torch.zeros_like(q), k, identity, **unbiased) > 0
        blocks.append(weights.where(kept, -weights).to(q.dtype))
    result = q.new_zeros(len(zeros), queries, q.shape[-2], keys)
    sequences = positions_from(torch.arange(len(zeros), device=q.device), q, of_q, step=0)
    result[sequences, positions_from(zeros, q, of_q)] = torch.cat(blocks, -1)
    return result.transpose(1, 2).contiguous()
