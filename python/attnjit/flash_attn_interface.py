"""Stands in for version 3 of flash-attn: `from attnjit.flash_attn_interface import flash_attn_func`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit._flash_common import common, refuse, with_cache
from attnjit.torch import attention, merge

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]


def _more(
    q_descale: Tensor | None,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
    chunk: int,
    sm_margin: int,
    qv: Tensor | None = None,
) -> dict[str, Any]:
    refuse(qv=qv)
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    return descales | {"chunk": chunk, "multiprocessor_margin": sm_margin}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    options = common(softmax_scale, causal, window_size, softcap, num_splits)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin, qv)
    return attention(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    if qkv.dim() == 5:
        q, k, v = qkv.unbind(2)
    elif num_heads_q is None:
        raise ValueError("a qkv with four axes needs num_heads_q")
    else:
        q, k, v = qkv.split([num_heads_q, *[(qkv.shape[2] - num_heads_q) // 2] * 2], dim=2)
    options = common(softmax_scale, causal, window_size, softcap)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin)
    return attention(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    options = common(softmax_scale, causal, window_size, softcap, num_splits)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin, qv)
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    options |= {"seqlens_q": seqused_q, "seqlens_k": seqused_k}
    return attention(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    if k is not None and cu_seqlens_k_new is not cu_seqlens_q:
        raise NotImplementedError("attnjit needs cu_seqlens_k_new to be the very tensor that cu_seqlens_q is")
    options = common(softmax_scale, causal, window_size, softcap, num_splits)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin, qv)
    options |= {"cu_seqlens_q": cu_seqlens_q, "leftpad_k": cache_leftpad, "rotary_starts": rotary_seqlens}
    options |= {"return_lse": return_softmax_lse}
    rotary = rotary_cos, rotary_sin, rotary_interleaved
    return with_cache(q, (k_cache, v_cache), (k, v), rotary, cache_seqlens, cache_batch_idx, page_table, **options)


def flash_attn_combine(
    out_partial: Tensor, lse_partial: Tensor, out: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """Merges partial results. As in flash-attn, each lse here has its axis of rows before its axis of heads."""
    o, lse = out_partial[0], lse_partial[0].mT
    if len(out_partial) == 1:
        # A split that saw no key may have left anything in its output.
        o = o.masked_fill(lse_partial[0].isneginf()[..., None], 0)
    for other, other_lse in zip(out_partial[1:], lse_partial[1:], strict=True):
        o, lse = merge(o, lse, other, other_lse.mT)
    return o.to(out_dtype or o.dtype) if out is None else out.copy_(o), lse.mT


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """Returns an empty tensor. attnjit plans each call on the GPU, so there is nothing to prepare."""
    return torch.empty(0, dtype=torch.int32, device=cache_seqlens.device)
