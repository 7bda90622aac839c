"""Kernels for PyTorch's own four flash attention operators, which varlen_attn and context parallelism call."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch._kernels import Settings, draw_seed, launch_backward, launch_forward, lse_for


def _settings(
    dropout: float,
    causal: bool,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> Settings:
    left, right = (-1 if side is None else max(side, -1) for side in (window_size_left, window_size_right))
    return Settings(causal=causal, left=left, right=right, scale=scale, dropout=dropout)


def _seed(state: Tensor, dropout: float) -> Tensor | None:
    return state.view(-1).view(torch.int64)[:1] if dropout else None


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout: float,
    causal: bool,
    debug: bool,
    *,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    if debug:
        raise attnjit.UsageError("attnjit has no debug mask to return")
    # In the shape and the type that PyTorch's meta kernels give.
    state = draw_seed(q.device, 2) if dropout else q.new_empty(2, dtype=torch.int64)
    state = state[0] if torch.version.hip else state.view(torch.uint64)
    o, lse = torch.empty_like(q), lse_for(q)
    tensors = {
        "q": q,
        "k": k,
        "v": v,
        "o": o,
        "lse": lse,
        "cu_seqlens_q": cu_seqlens_q,
        "seqlens_k": seqused_k,
        "alibi_slopes": alibi_slopes,
        "seed": _seed(state, dropout),
    }
    tensors |= {"cu_seqlens_k": cu_seqlens_k} if block_table is None else {"page_table": block_table}
    settings = _settings(dropout, causal, **options)._replace(schedule=f"splits={num_splits}" if num_splits else "")
    launch_forward(settings, tensors)
    return o, lse, state, state.new_empty(()), q.new_empty(0)


def _backward(
    do: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout: float,
    causal: bool,
    state: Tensor,
    unused: Tensor,
    **options: Any,
) -> tuple[Tensor, ...]:
    gradients = {"dq": torch.empty_like(q), "dk": torch.empty_like(k), "dv": torch.empty_like(v)}
    tensors = {"q": q, "k": k, "v": v, "o": o, "lse": lse, "do": do, "seed": _seed(state, dropout)}
    if q.dim() == 3:
        tensors |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    launch_backward(_settings(dropout, causal, **options), tensors | gradients)
    return tuple(gradients.values())


# These two have their heads before their rows.
def _dense_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    o, lse, *rest = _forward(
        q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), None, None, 0, 0, dropout, causal, debug, scale=scale
    )
    return o.transpose(1, 2), lse, None, None, q.shape[2], k.shape[2], *rest


def _dense_backward(*arguments: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    gradients = _backward(*(tensor.transpose(1, 2) for tensor in arguments[:5]), *arguments[5:], scale=scale)
    return tuple(gradient.transpose(1, 2) for gradient in gradients)


KERNELS: dict[str, Any] = {
    "_flash_attention_forward": _forward,
    "_flash_attention_backward": _backward,
    "_scaled_dot_product_flash_attention": _dense_forward,
    "_scaled_dot_product_flash_attention_backward": _dense_backward,
}
