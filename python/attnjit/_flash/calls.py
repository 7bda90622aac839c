"""Turning flash-attn's arguments into those of `attention`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit._arguments import sides
from attnjit.torch import attention
from attnjit.torch._operators import is_unwatched
from attnjit.torch._options import splitting

# The kernels take queries and keys in two parts if the first part's rows are a multiple of this many bytes.
_PART_BYTES = 128


def common(scale: float | None, causal: bool, window: Any, softcap: float | None, splits: int = 0) -> dict[str, Any]:
    left, right = sides(window)
    return {
        "scale": scale,
        "causal": causal,
        "window": (max(left, -1), max(right, -1)),
        "softcap": max(softcap or 0.0, 0.0),
        "schedule": splitting(splits),
    }


def attend(q: Tensor, k: Tensor, v: Tensor, qv: Tensor | None = None, **options: Any) -> Any:
    """Calls `attention`. With `qv`, the scores are q·k + qv·v, as in latent attention."""
    if qv is None:
        return attention(q, k, v, **options)
    is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in (q, k, v, qv))
    if is_recorded or v.shape[-1] * qv.itemsize % _PART_BYTES or k.dtype != q.dtype:
        joined = torch.cat([v, k], -1)
        return attention(torch.cat([qv, q], -1), joined, joined[..., : v.shape[-1]], **options)
    if is_unwatched((k, v)) and _follows(k, v):
        joined = v.as_strided((*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride())
        return attention(qv, joined, v, q_rope=q, **options)
    return attention(qv, v, v, q_rope=q, k_rope=k, **options)


def _follows(k: Tensor, v: Tensor) -> bool:
    """Whether each row of k lies straight after that of v, as it does when both are views of one latent cache."""
    is_alike = k.shape[:-1] == v.shape[:-1] and k.stride() == v.stride() and k.dtype == v.dtype and v.stride(-1) == 1
    same_memory = k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
    return bool(is_alike and same_memory and k.storage_offset() == v.storage_offset() + v.shape[-1])
