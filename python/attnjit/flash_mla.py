"""Stands in for FlashMLA: `from attnjit.flash_mla import flash_mla_with_kvcache`."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from attnjit._flash.latent_caches import attend_to_slots
from attnjit.torch import attention, merge
from attnjit.torch._options import SHARPNESS

__version__ = "1.0.0"
__all__ = [
    "FlashMLASchedMeta",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "get_mla_metadata",
]


class FlashMLASchedMeta:
    """It holds nothing, because attnjit plans each call on the GPU."""


def get_mla_metadata(*shapes: Any, **options: Any) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def _cut(indices: Tensor, lengths: Tensor | None) -> Tensor:
    """Removes the entries beyond each list's length. The first axis of `indices` is that of `lengths`."""
    if lengths is None:
        return indices
    return indices.where(torch.arange(indices.shape[-1], device=indices.device) < lengths[:, None, None], -1)


def _with_sinks(o: Tensor, lse: Tensor, sinks: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Unlike attnjit's own sinks, FlashMLA's are left out of lse, and may be infinite."""
    if sinks is not None:
        o = o * (lse.mT - sinks).sigmoid().nan_to_num(0)[..., None]
    return o.to(dtype)


@torch.no_grad()
def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: Any = None,
    num_splits: Any = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool | None = None,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    enable_batch_invariant: bool = False,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The cache's type and width tell its format, so `is_fp8_kvcache` is only checked."""
    if is_fp8_kvcache and k_cache.itemsize != 1:
        raise ValueError(f"is_fp8_kvcache is true, but the cache is {k_cache.dtype}")
    if (extra_k_cache is None) != (extra_indices_in_kvcache is None):
        raise ValueError("extra_k_cache and extra_indices_in_kvcache go together")
    options: dict[str, Any] = {"scale": softmax_scale, "batch_invariant": enable_batch_invariant, "return_lse": True}
    options |= {"q_descale": descale_q, "k_descale": descale_k, "v_descale": descale_k}
    if attn_sink is not None or extra_k_cache is not None:
        options["out_dtype"] = torch.float32
    if indices is None:
        if topk_length is not None:
            raise ValueError("topk_length needs indices")
        pages: dict[str, Any] = {"page_table": block_table, "seqlens_k": cache_seqlens}
        o, lse = attention(q, k_cache, k_cache[..., :head_dim_v], causal=causal, **pages, **options)
    elif causal:
        raise ValueError("causal must be false with indices, which name slots of the cache and not positions")
    else:
        o, lse = attend_to_slots(q, k_cache, _cut(indices, topk_length), head_dim_v, options)
    if extra_k_cache is not None and extra_indices_in_kvcache is not None:
        slots = _cut(extra_indices_in_kvcache, extra_topk_length)
        o, lse = merge(o, lse, *attend_to_slots(q, extra_k_cache, slots, head_dim_v, options))
    return _with_sinks(o, lse, attn_sink, torch.bfloat16 if q.itemsize == 1 else q.dtype), lse


@torch.no_grad()
def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Returns o, each row's largest score, and lse. The largest scores take a second pass, unless you ask for none."""
    tensors = q[None], kv[None], kv[None, ..., :d_v]
    options: dict[str, Any] = {"key_indices": _cut(indices, topk_length)[None], "return_lse": True}
    o, lse = attention(*tensors, scale=sm_scale, out_dtype=None if attn_sink is None else torch.float32, **options)
    o = _with_sinks(o, lse, attn_sink, q.dtype)[0]
    if return_log2_lse is False:
        return o, None, None
    unit = math.log(2) if return_log2_lse else 1.0
    largest = attention(*tensors, scale=sm_scale * SHARPNESS, **options)[1] / SHARPNESS
    return o, (largest[0].T / unit).contiguous(), (lse[0].T / unit).contiguous()


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_qo: Tensor,
    cu_seqlens_kv: Tensor,
    max_seqlen_qo: int,
    max_seqlen_kv: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    deterministic: bool = False,
    is_varlen: bool = True,
) -> tuple[Tensor, Tensor]:
    """Returns o, and lse as [rows, heads]. Without `is_varlen`, all sequences are equally long."""
    options: dict[str, Any] = {"dropout": dropout_p, "scale": softmax_scale, "causal": causal}
    options |= {"deterministic": deterministic, "return_lse": True}
    if is_varlen:
        o, lse = attention(q, k, v, cu_seqlens_q=cu_seqlens_qo, cu_seqlens_k=cu_seqlens_kv, **options)
        return o, lse.T
    o, lse = attention(*(each.unflatten(0, (len(cu_seqlens_qo) - 1, -1)) for each in (q, k, v)), **options)
    return o.flatten(0, 1), lse.mT.flatten(0, 1)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_qo: Tensor,
    cu_seqlens_kv: Tensor,
    max_seqlen_qo: int,
    max_seqlen_kv: int,
    head_dim_qk: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    deterministic: bool = False,
    is_varlen: bool = True,
) -> tuple[Tensor, Tensor]:
    lengths = cu_seqlens_qo, cu_seqlens_kv, max_seqlen_qo, max_seqlen_kv
    options: tuple[Any, ...] = dropout_p, softmax_scale, causal, deterministic, is_varlen
    return flash_attn_varlen_func(q, kv[..., :head_dim_qk], kv[..., head_dim_qk:], *lengths, *options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    head_dim_qk: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    deterministic: bool = False,
    is_varlen: bool = True,
) -> tuple[Tensor, Tensor]:
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    options: tuple[Any, ...] = dropout_p, softmax_scale, causal, deterministic, is_varlen
    q, kv = qkv[..., :head_dim_qk], qkv[..., head_dim_qk:]
    return flash_attn_varlen_kvpacked_func(q, kv, *lengths, head_dim_qk, *options)
