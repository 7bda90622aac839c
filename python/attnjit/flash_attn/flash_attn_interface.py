"""The functions of flash-attn 2. Those with a leading underscore are the ones that ring attention calls."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnjit._flash.backward import backward_into, settings_of
from attnjit._flash.cache import NewRows, Rotary, with_cache
from attnjit._flash.calls import common
from attnjit._flash.weights import signed_weights
from attnjit.torch import attention
from attnjit.torch._kernels import draw_seed


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    scale: float | None,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    slopes: Tensor | None,
    deterministic: bool,
    return_probs: bool,
    longest: tuple[int, int] | None = None,
    **extras: Any,
) -> Any:
    options = common(scale, causal, window, softcap) | extras
    options |= {"dropout": dropout, "alibi_slopes": slopes, "deterministic": deterministic}
    if not return_probs:
        return attention(q, k, v, **options)
    if dropout and "seed" not in options:
        options["seed"] = draw_seed(q.device)
    o, lse = attention(q, k, v, return_lse=True, **options)
    return o, lse, signed_weights(q, k, longest or (q.shape[1], k.shape[1]), options) if dropout else None


def _keys_by(boundaries: Tensor, block_table: Tensor | None, used: Tensor | None = None) -> dict[str, Any]:
    if block_table is None:
        return {"cu_seqlens_k": boundaries, "seqlens_k": used}
    return {"page_table": block_table, "seqlens_k": boundaries.diff() if used is None else used}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return _attend(q, k, v, *options)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    k, v = kv.unbind(-3)
    return _attend(q, k, v, *options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    q, k, v = qkv.unbind(-3)
    return _attend(q, k, v, *options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    keys = _keys_by(cu_seqlens_k, block_table)
    return _attend(q, k, v, *options, (max_seqlen_q, max_seqlen_k), cu_seqlens_q=cu_seqlens_q, **keys)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    k, v = kv.unbind(-3)
    return _attend(
        q, k, v, *options, (max_seqlen_q, max_seqlen_k), cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k
    )


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    q, k, v = qkv.unbind(-3)
    return _attend(q, k, v, *options, (max_seqlen, max_seqlen), cu_seqlens_q=cu_seqlens, cu_seqlens_k=cu_seqlens)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    options = common(softmax_scale, causal, window_size, softcap, num_splits)
    options |= {"alibi_slopes": alibi_slopes, "leftpad_k": cache_leftpad, "return_lse": return_softmax_lse}
    new, rotary = NewRows(k, v), Rotary(rotary_cos, rotary_sin, rotary_interleaved)
    return with_cache(q, (k_cache, v_cache), new, rotary, cache_seqlens, cache_batch_idx, block_table, **options)


@torch.no_grad()
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    return_softmax: bool,
    longest: tuple[int, int],
    options: dict[str, Any],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns o, lse, the weights or an empty tensor, and the state from which backward finds dropout's mask."""
    state = draw_seed(q.device, 2) if dropout else q.new_empty(2, dtype=torch.int64)
    options = options | {"dropout": dropout, "seed": state[:1] if dropout else None}
    o, lse = attention(q, k, v, return_lse=True, **options)
    return o, lse, signed_weights(q, k, longest, options) if return_softmax else q.new_empty(0), state


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> Any:
    options = common(softmax_scale, causal, (window_size_left, window_size_right), softcap)
    options["alibi_slopes"] = alibi_slopes
    return _forward(q, k, v, dropout_p, return_softmax, (q.shape[1], k.shape[1]), options)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
    num_splits: int = 0,
) -> Any:
    options = common(softmax_scale, causal, (window_size_left, window_size_right), softcap, num_splits)
    options |= {"alibi_slopes": alibi_slopes, "cu_seqlens_q": cu_seqlens_q, "leftpad_k": leftpad_k}
    options |= _keys_by(cu_seqlens_k, block_table, seqused_k)
    return _forward(q, k, v, dropout_p, return_softmax, (max_seqlen_q, max_seqlen_k), options)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Any:
    if dropout_p and rng_state is None:
        raise ValueError("with dropout, backward needs the rng_state that forward returned")
    options = common(softmax_scale, causal, (window_size_left, window_size_right), softcap)
    settings = settings_of(options)._replace(dropout=dropout_p, deterministic=deterministic)
    extras = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "alibi_slopes": alibi_slopes}
    extras["seed"] = rng_state[:1] if dropout_p and rng_state is not None else None
    return backward_into((dq, dk, dv), settings, q=q, k=k, v=v, o=out, lse=softmax_lse, do=dout, **extras)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Any:
    tensors = dout, q, k, v, out, softmax_lse, dq, dk, dv
    options = dropout_p, softmax_scale, causal, window_size_left, window_size_right, softcap, alibi_slopes
    return _flash_attn_varlen_backward(*tensors, None, None, 0, 0, *options, deterministic, rng_state)


_wrapped_flash_attn_forward, _wrapped_flash_attn_backward = _flash_attn_forward, _flash_attn_backward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
