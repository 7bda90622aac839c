"""Uninitialised tensors for a pass to fill.

A program may view what scaled_dot_product_attention returns, and each of PyTorch's backends lays that out in its own
way. So a call that stands for one names it in `stands_for`: "math", "flash", "efficient" or "cpu". The results of any
other call are contiguous. The axes here are always [batch, rows, heads, head_dim], or the last three if packed.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import attnjit

# Each of these lists the axes as they lie in memory, from the outermost to the innermost.
_HEADS_BEFORE_ROWS = (0, 2, 1, 3)
_ROWS_BEFORE_BATCH = (1, 0, 2, 3)

_EMPTY_ON_GPU, _EMPTY_ON_CPU = (
    getattr(torch._C._dynamo.guards, f"_empty_strided_{kind}", None) for kind in ("cuda", "cpu")
)


def _empty(like: Tensor, columns: int, axes: tuple[int, ...]) -> Tensor:
    return torch.empty_permuted((*like.shape[:-1], columns), axes, dtype=like.dtype, device=like.device)


def laid_out_like(q: Tensor, columns: int) -> Tensor:
    if q.shape[-1] == columns:
        return torch.empty_like(q)
    outer = sorted(range(q.dim() - 1), key=lambda axis: q.stride(axis) or math.inf, reverse=True)
    return _empty(q, columns, (*outer, q.dim() - 1))


def output_for(q: Tensor, v: Tensor, dtype: torch.dtype | None, stands_for: str = "") -> Tensor:
    shape, of_v = q.shape, v.shape
    if len(shape) not in (3, 4) or not of_v:
        raise attnjit.UsageError(f"q has shape {list(shape)} and v {list(of_v)}; they need 4 axes, or 3 if packed")
    if stands_for:
        if stands_for == "math":
            return _empty(q, of_v[-1], _HEADS_BEFORE_ROWS)
        if stands_for != "efficient":
            return laid_out_like(q, of_v[-1])
        # This backend puts rows before heads even where q doesn't. It gets a GPU's float32 calls, and so those of
        # programs that were written for the CPU, where results follow q. In this order the heads can be joined to the
        # head dim, as after this backend, and also to the batch, as on the CPU.
        if q.dtype == torch.float32 and not q.is_contiguous() and q.transpose(1, 2).is_contiguous():
            return _empty(q, of_v[-1], _ROWS_BEFORE_BATCH)
    if dtype is None and q.itemsize == 1:
        dtype = torch.bfloat16
    if dtype is None and q.is_contiguous() and shape[-1] == of_v[-1]:
        return torch.empty_like(q)  # This takes less host time than new_empty.
    return q.new_empty((*shape[:-1], of_v[-1]), dtype=dtype)


def lse_for(q: Tensor, *outer: int) -> Tensor:
    shape = q.shape
    if len(shape) == 3:
        return q.new_empty(*outer, shape[1], shape[0], dtype=torch.float32)
    return q.new_empty(*outer, shape[0], shape[2], shape[1], dtype=torch.float32)


def fast_allocator(q: Tensor) -> Any:
    """Returns Inductor's `empty_strided`, which skips the dispatcher, or None if q is not on the current device."""
    if q.is_cuda:
        return _EMPTY_ON_GPU if q.get_device() == torch._C._cuda_getDevice() else None
    return _EMPTY_ON_CPU if q.is_cpu else None


def allocate_outputs(q: Tensor, v: Tensor, dtype: torch.dtype | None, stands_for: str) -> tuple[Tensor, Tensor, Tensor]:
    """Allocates o, lse and its residual for a q that has real memory."""
    shape, empty = q.shape, fast_allocator(q)
    if empty is None or dtype is not None or len(shape) != 4 or v.ndim != 4 or q.itemsize == 1:
        return output_for(q, v, dtype, stands_for), lse_for(q), lse_for(q)
    batch, rows, heads, _ = shape
    if stands_for:
        o = output_for(q, v, dtype, stands_for)
    else:
        columns = v.shape[3]
        o = empty((batch, rows, heads, columns), (rows * heads * columns, heads * columns, columns, 1), q.dtype)
    of_lse = (batch, heads, rows), (heads * rows, rows, 1), torch.float32
    return o, empty(*of_lse), empty(*of_lse)


def gradient_for(name: str, tensor: Tensor, stands_for: str) -> Tensor:
    if stands_for == "flash" and name in ("q", "k", "v"):
        return torch.empty_like(tensor)
    if stands_for == "math" and name in ("q", "k", "v"):
        return _empty(tensor, tensor.shape[-1], _HEADS_BEFORE_ROWS)
    return tensor.new_empty(tensor.shape)
