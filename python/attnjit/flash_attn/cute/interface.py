"""The functions of flash-attn 4."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._flash.calls import attend, common
from attnjit._flash.combine import combine
from attnjit.flash_attn.cute._mods import functions, sparsity
from attnjit.flash_attn.cute._scales import BlockScales as BlockScales
from attnjit.flash_attn.cute._scales import TensorwiseScales as TensorwiseScales
from attnjit.flash_attn.cute._scales import in_bf16

Mod = Callable[..., Any] | None

# With this many columns, one tensor for both k and v is a latent cache with no rotary part.
_LATENT_COLUMNS = 512


def flash_attn_varlen_func(
    q: Tensor | None,
    k: Tensor | None,
    v: Tensor,
    qv: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    min_seqlen_k: int | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    gather_kv_indices: Tensor | None = None,
    page_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (None, None),
    learnable_sink: Tensor | None = None,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    score_mod: Mod = None,
    score_mod_bwd: Mod = None,
    mask_mod: Mod = None,
    block_sparse_tensors: Any = None,
    aux_tensors: Sequence[Tensor] | None = None,
    aux_scalars: Sequence[Any] | None = None,
    return_lse: bool = False,
    scheduler_metadata: Any = None,
    seqlen_k_per_split: int | None = None,
    disable_scheduler_metadata: bool = False,
    gather_bwd_recompute_p: bool = False,
    gather_bwd_token_chunk: int | None = None,
    config: Any = None,
    scales: Any = None,
) -> tuple[Tensor, Tensor | None]:
    is_shared = k is not None and k is v and k.shape[-1] == _LATENT_COLUMNS
    is_latent = is_shared or qv is not None
    if is_shared or q is None or k is None:
        q, k, qv = q if qv is None else qv, v, None
    if q is None:
        raise ValueError("a call needs q or qv")
    if hasattr(scales, "v_bf16"):
        (q, k, v), scales = in_bf16(q, k, v, scales), None
    # As in version 4, a mask_mod takes the place of the causal mask and the window.
    masks: tuple[bool, Any] = (causal, window_size) if mask_mod is None else (False, None)
    options = common(softmax_scale, *masks, softcap, num_splits) | _descales(scales, is_latent)
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "page_table": page_table}
    options |= {"seqlens_q": seqused_q, "seqlens_k": seqused_k, "sinks": learnable_sink}
    options["key_indices"] = None if gather_kv_indices is None else gather_kv_indices.unsqueeze(-2)
    if score_mod is not None or mask_mod is not None:
        mods = {"score_function": score_mod, "mask_function": mask_mod}
        options |= functions(q, k, options, mods, (aux_tensors, aux_scalars))
    if block_sparse_tensors is not None:
        options |= sparsity(block_sparse_tensors, q, k, options, (max_seqlen_q, max_seqlen_k))
    if not (return_lse or any(each.requires_grad for each in (q, k, v))):
        return attend(q, k, v, qv, deterministic=deterministic, **options), None
    o, lse = attend(q, k, v, qv, deterministic=deterministic, return_lse=True, **options)
    return o, lse.mT if is_latent else lse


def _descales(scales: Any, is_latent: bool) -> dict[str, Tensor | None]:
    if scales is None:
        return {}
    return {"q_descale": scales.q, "k_descale": scales.v if is_latent else scales.k, "v_descale": scales.v}


def flash_attn_func(
    q: Tensor | None,
    k: Tensor | None,
    v: Tensor,
    qv: Tensor | None = None,
    gather_kv_indices: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (None, None),
    learnable_sink: Tensor | None = None,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    score_mod: Mod = None,
    score_mod_bwd: Mod = None,
    mask_mod: Mod = None,
    aux_tensors: Sequence[Tensor] | None = None,
    aux_scalars: Sequence[Any] | None = None,
    block_sparse_tensors: Any = None,
    block_sparse_tensors_bwd: Any = None,
    return_lse: bool = False,
    gather_bwd_recompute_p: bool = False,
    gather_bwd_token_chunk: int | None = None,
    config: Any = None,
    scales: Any = None,
) -> tuple[Tensor, Tensor | None]:
    options: dict[str, Any] = {"softmax_scale": softmax_scale, "causal": causal, "window_size": window_size}
    options |= {"gather_kv_indices": gather_kv_indices, "learnable_sink": learnable_sink, "softcap": softcap}
    options |= {"num_splits": num_splits, "deterministic": deterministic, "return_lse": return_lse, "scales": scales}
    options |= {"score_mod": score_mod, "mask_mod": mask_mod, "aux_tensors": aux_tensors, "aux_scalars": aux_scalars}
    return flash_attn_varlen_func(q, k, v, qv, block_sparse_tensors=block_sparse_tensors, **options)


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    cu_seqlens: Tensor | None = None,
    seqused: Tensor | None = None,
    virtual_batch_idx: Tensor | None = None,
    return_lse: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Merges every row, so it needs neither the lengths nor the order in which to visit the sequences."""
    o, lse = combine(out_partial, lse_partial, out, out_dtype)
    return o, lse if return_lse else None


def get_scheduler_metadata(*shapes: Any, **options: Any) -> None:
    """attnjit plans each call on the GPU, so there is nothing to prepare."""
