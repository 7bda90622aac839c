"""Stands in for version 3 of flash-attn: `from attnjit.flash_attn_interface import flash_attn_func`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit._flash.backward import backward_into, settings_of
from attnjit._flash.cache import NewRows, Rotary, with_cache
from attnjit._flash.calls import attend, common
from attnjit._flash.combine import combine

__version__ = "3.0.0"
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
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    return descales | {"chunk": max(chunk or 0, 0), "multiprocessor_margin": sm_margin, "qv": qv}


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
    return attend(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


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
    return attend(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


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
    return attend(q, k, v, deterministic=deterministic, return_lse=return_attn_probs, **options)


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
    options = common(softmax_scale, causal, window_size, softcap, num_splits)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin, qv)
    options |= {"cu_seqlens_q": cu_seqlens_q, "leftpad_k": cache_leftpad, "return_lse": return_softmax_lse}
    new, rotary = NewRows(k, v, cu_seqlens_k_new), Rotary(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens)
    return with_cache(q, (k_cache, v_cache), new, rotary, cache_seqlens, cache_batch_idx, page_table, **options)


def flash_attn_combine(
    out_partial: Tensor, lse_partial: Tensor, out: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    return combine(out_partial, lse_partial, out, out_dtype)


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


@torch.no_grad()
def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    qv: Tensor | None = None,
    out_: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    page_table: Tensor | None = None,
    kv_batch_idx: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    seqlens_rotary: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns o, lse, and two empty tensors in place of the results of the splits."""
    options = common(softmax_scale, causal, (window_size_left, window_size_right), softcap, num_splits)
    options |= _more(q_descale, k_descale, v_descale, attention_chunk, sm_margin, qv)
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "seqlens_q": seqused_q}
    options |= {"leftpad_k": leftpad_k, "out": out_, "return_lse": True}
    new = NewRows(k_new, v_new, cu_seqlens_k_new)
    rotary = Rotary(rotary_cos, rotary_sin, rotary_interleaved, seqlens_rotary)
    o, lse = with_cache(q, (k, v), new, rotary, seqused_k, kv_batch_idx, page_table, **options)
    return o, lse, lse.new_empty(0), lse.new_empty(0)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    sequed_q: Tensor | None = None,
    sequed_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dq: Tensor | None = None,
    dk: Tensor | None = None,
    dv: Tensor | None = None,
    softmax_scale: float | None = None,
    is_causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    deterministic: bool = False,
    sm_margin: int = 0,
) -> Any:
    """The names `sequed_q` and `sequed_k` are spelt as in FlashAttention-3."""
    settings = settings_of(common(softmax_scale, is_causal, (window_size_left, window_size_right), softcap))
    settings = settings._replace(deterministic=deterministic, multiprocessor_margin=sm_margin)
    lengths = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "seqlens_q": sequed_q, "seqlens_k": sequed_k}
    return backward_into((dq, dk, dv), settings, q=q, k=k, v=v, o=out, lse=softmax_lse, do=dout, **lengths)
