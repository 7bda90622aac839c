"""FlashAttention-3 and FlashMLA, where they are installed. A rival that is missing is left out of the tables."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

# Importing any of these registers the operators that are used below.
_MODULES = ("flash_attn_3._C", "xformers.flash_attn_3._C", "vllm.vllm_flash_attn._vllm_fa3_C", "flash_mla._C_legacy")

_LATENT_COLUMNS = 512


def _operator(library: str, name: str) -> Callable[..., Any] | None:
    """Returns an operator as a function of keywords. An optional argument that has no default gets None."""
    for module in _MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    found = getattr(getattr(torch.ops, library), name, None)
    if found is None:
        return None
    unset = {each.name: None for each in found.default._schema.arguments if not each.has_default_value()}
    return lambda **given: found.default(**(unset | given))


_forward, _backward = _operator("flash_attn_3", "fwd"), _operator("flash_attn_3", "bwd")
_paged, _paged_plan = _operator("_vllm_fa3_C", "fwd"), _operator("_vllm_fa3_C", "get_scheduler_metadata")
_latent = _operator("flash_mla_legacy", "dense_decode_fwd")
_chosen = _operator("flash_mla_legacy", "sparse_prefill_fwd")
_chosen_fp8 = _operator("flash_mla_legacy", "sparse_decode_fwd")


def dense_fa3(
    causal: bool, window: int = -1
) -> Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor] | None:
    """Returns FlashAttention-3 as a differentiable function of q, k and v in [batch, heads, rows, head_dim]."""
    if _forward is None or _backward is None:
        return None
    mask = {"is_causal": causal, "window_size_left": window}
    forward, backward = partial(_forward, **mask), partial(_backward, **mask)

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            # With 0 it chooses its own splits, as its own functions do against a longer cache.
            splits = 0 if q.shape[1] < k.shape[1] else 1
            o, lse = forward(q=q, k=k, v=v, softmax_scale=q.shape[-1] ** -0.5, num_splits=splits)[:2]
            context.save_for_backward(q, k, v, o, lse)
            return o

        @staticmethod
        def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
            saved = dict(zip(("q", "k", "v", "out", "softmax_lse"), context.saved_tensors, strict=True))
            results = {f"d{name}": torch.empty_like(saved[name]) for name in "qkv"}
            backward(dout=gradient, **saved, **results, softmax_scale=saved["q"].shape[-1] ** -0.5)
            return tuple(results.values())

    return lambda *tensors: Attention.apply(*(each.transpose(1, 2) for each in tensors)).transpose(1, 2)


def paged_fa3(tensors: dict[str, torch.Tensor], most_queries: int) -> Callable[[], torch.Tensor] | None:
    """Returns a causal call of vLLM's FlashAttention-3. Its plan is made here, as a server does once for all layers."""
    if _paged is None or _paged_plan is None:
        return None
    run, q = _paged, tensors["q"]
    # It can't take 16-bit queries with an fp8 cache, so it gets such a cache in the type of the queries.
    k, v = (tensors[name].to(q.dtype) for name in "kv")
    parts = {"q": q, "k": k, "v": v}
    if q.shape[-1] > _LATENT_COLUMNS:
        parts |= {"q": q[..., _LATENT_COLUMNS:], "k": k[..., _LATENT_COLUMNS:], "q_v": q[..., :_LATENT_COLUMNS]}
    common = {
        "cu_seqlens_q": tensors["cu_seqlens_q"],
        "seqused_k": tensors["seqlens_k"],
        "max_seqlen_q": most_queries,
        "max_seqlen_k": tensors["page_table"].shape[1] * k.shape[1],
        "is_causal": True,
        "window_size_left": -1,
        "window_size_right": -1,
        "num_splits": 0,
        "sm_margin": 0,
    }
    sizes = {"batch_size": len(tensors["seqlens_k"]), "num_heads": q.shape[1], "num_heads_k": k.shape[2]}
    sizes |= {"headdim": parts["q"].shape[-1], "headdim_v": v.shape[-1], "page_size": k.shape[1]}
    plan = _paged_plan(**common, **sizes, qkv_dtype=q.dtype, max_seqlen_k_new=0, has_softcap=False)
    options = {"softmax_scale": q.shape[-1] ** -0.5, "softcap": 0.0, "is_rotary_interleaved": False}
    options |= {"cp_world_size": 1, "cp_rank": 0}
    return lambda: run(**parts, **common, **options, page_table=tensors["page_table"], scheduler_metadata=plan)[0]


def paged_flash_mla(tensors: dict[str, torch.Tensor], most_queries: int) -> Callable[[], torch.Tensor] | None:
    """Returns a call of FlashMLA, if the batch is one that it takes. Its plan is made here too."""
    q, k, batch = tensors["q"], tensors["k"], len(tensors["seqlens_k"])
    if _latent is None or q.shape[-1] <= _LATENT_COLUMNS or k.shape[1] != 64 or len(q) != batch * most_queries:
        return None
    run = _latent
    call = {"q": q.unflatten(0, (batch, most_queries)), "kcache": k, "head_size_v": _LATENT_COLUMNS, "is_causal": True}
    call |= {"seqlens_k": tensors["seqlens_k"], "block_table": tensors["page_table"]}
    call["softmax_scale"] = q.shape[-1] ** -0.5
    call["tile_scheduler_metadata"], call["num_splits"] = run(**call)[2:]
    return lambda: run(**call)[0].flatten(0, 1)


def chosen_flash_mla(q: torch.Tensor, kv: torch.Tensor, lists: torch.Tensor) -> Callable[[], torch.Tensor] | None:
    """Returns a call of FlashMLA's kernel for chosen keys. The tensors have no batch axis."""
    if _chosen is None:
        return None
    return lambda: torch.ops.flash_mla_legacy.sparse_prefill_fwd(q, kv, lists, q.shape[-1] ** -0.5, _LATENT_COLUMNS)[0]


def chosen_fp8_flash_mla(
    q: torch.Tensor, cache: torch.Tensor, lists: torch.Tensor
) -> Callable[[], torch.Tensor] | None:
    """Returns a call of FlashMLA's decode from a cache of 656 bytes a token. Its plan is made here."""
    if _chosen_fp8 is None:
        return None
    run = _chosen_fp8
    call = {"q": q[:, None], "kv": cache, "indices": lists, "d_v": _LATENT_COLUMNS, "sm_scale": q.shape[-1] ** -0.5}
    call["tile_scheduler_metadata"], call["num_splits"] = run(**call)[2:]
    return lambda: run(**call)[0][:, 0]
