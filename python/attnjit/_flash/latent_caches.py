"""Attention to listed slots of a paged latent cache, in the formats that FlashMLA and the serving engines use."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit.torch import attention

# These are the bytes of one token in the quantised caches of DeepSeek V3.2, V4 and V4.1.
V32_BYTES, _V4_BYTES, _V41_BYTES, _V41_FP4_BYTES = 656, 584, 528, 288


def v32_parts(cache: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns views of the latent columns in e4m3, of the descale of each 128 of them, and of the rotary columns."""
    latent, descales, rope = cache.view(torch.uint8).split([512, 16, 128], -1)
    return latent.view(torch.float8_e4m3fn), descales.view(torch.float32), rope.view(torch.bfloat16)


def attend_to_latent(q: Tensor, cache: Tensor, head_dim_v: int, **options: Any) -> Any:
    """Calls `attention` with a cache that holds both keys and values, as plain rows or in the format of V3.2."""
    if cache.itemsize != 1 or cache.shape[-1] != V32_BYTES:
        return attention(q, cache, cache[..., :head_dim_v], **options)
    latent, descales, rope = v32_parts(cache)
    return attention(q, latent, latent, k_rope=rope, kv_group_descale=descales, **options)


def attend_to_slots(q: Tensor, cache: Tensor, slots: Tensor, head_dim_v: int, options: dict[str, Any]) -> Any:
    """q is [batch, queries, heads, head_dim] and `slots` [batch, queries, entries]. It returns o and lse."""
    if cache.itemsize == 1 and cache.shape[-1] not in (V32_BYTES, *_WIDENERS, q.shape[-1]):
        raise NotImplementedError(f"attnjit can't read a cache with {cache.shape[-1]} bytes for each token")
    # The whole cache is one sequence, which all queries share.
    queries, lists = q.flatten(0, 1)[None], slots.flatten(0, 1)[None, :, None]
    if cache.itemsize == 1 and cache.shape[-1] in _WIDENERS:
        # No kernel reads these formats, so the listed rows are first copied into bf16.
        places = torch.arange(lists.numel(), device=q.device).view(lists.shape)
        page, row = lists.flatten().clamp(min=0) // cache.shape[1], lists.flatten() % cache.shape[1]
        rows = _WIDENERS[cache.shape[-1]](cache.view(torch.uint8)[:, :, 0], page, row)
        cache, lists = rows[None, :, None], places.where(lists >= 0, -1)
    elif cache.stride(0) == cache.shape[1] * cache.stride(1):
        cache = cache.flatten(0, 1)[None]
    else:
        options = options | {"page_table": torch.arange(len(cache), device=q.device)[None]}
    o, lse = attend_to_latent(queries, cache, head_dim_v, key_indices=lists, **options)
    return o[0].unflatten(0, q.shape[:2]), lse[0].unflatten(1, q.shape[:2]).transpose(0, 1).contiguous()


def _scaled(numbers: Tensor, factors: Tensor) -> Tensor:
    return (numbers.unflatten(-1, (factors.shape[-1], -1)) * factors[..., None]).flatten(-2).bfloat16()


def _e4m3(bits: Tensor) -> Tensor:
    return bits.view(torch.float8_e4m3fn).float()


def _from_v4(cache: Tensor, page: Tensor, row: Tensor) -> Tensor:
    """A page has 448 e4m3 and 64 bf16 for each token, and after them all 7 exponents and a spare byte for each."""
    size = cache.shape[1]
    parts = cache.flatten(1).split([576 * size, 8 * size], 1)
    numbers, exponents = (part.unflatten(1, (size, -1))[page, row] for part in parts)
    latent = _scaled(_e4m3(numbers[:, :448]), (exponents[:, :7] - 127.0).exp2())
    return torch.cat([latent, numbers[:, 448:].view(torch.bfloat16)], -1)


def _from_v41(cache: Tensor, page: Tensor, row: Tensor) -> Tensor:
    """A token has 512 e4m3, and then an exponent for each 32 of them."""
    numbers, exponents = cache[page, row].split([512, 16], -1)
    return _scaled(_e4m3(numbers), (exponents - 127.0).exp2())


def _from_v41_fp4(cache: Tensor, page: Tensor, row: Tensor) -> Tensor:
    """A token has 512 e2m1, the first of each byte in its low half, and then an e4m3 factor for each 16 of them."""
    pairs, factors = cache[page, row].split([256, 32], -1)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    # With its sign and its other bits moved to their places in an e4m3, a code stands for 2^-6 times its number.
    return _scaled(_e4m3((codes & 8) << 4 | (codes & 7) << 2) * 64, _e4m3(factors))


_WIDENERS = {_V4_BYTES: _from_v4, _V41_BYTES: _from_v41, _V41_FP4_BYTES: _from_v41_fp4}
