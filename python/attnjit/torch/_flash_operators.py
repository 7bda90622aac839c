"""Kernels for PyTorch's own flash attention operators, which varlen_attn and context parallelism call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit._arguments import sides
from attnjit.torch._kernels import (
    Settings,
    count_fallback,
    draw_seed,
    is_within_limits,
    launch_backward,
    launch_forward,
    widest_head,
)
from attnjit.torch._options import splitting
from attnjit.torch._outputs import laid_out_like, lse_for


def _settings(
    dropout: float,
    causal: bool,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> Settings:
    left, right = sides((window_size_left, window_size_right))
    return Settings(causal=causal, left=max(left, -1), right=max(right, -1), scale=scale, dropout=dropout)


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
    out: Tensor | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    if debug:
        raise attnjit.UsageError("attnjit has no debug mask to return")
    # The state of the generator has the shape and the type that PyTorch's meta kernels give it.
    state = draw_seed(q.device, 2) if dropout else q.new_empty(2, dtype=torch.int64)
    state = state[0] if torch.version.hip else state.view(torch.uint64)
    o, lse = laid_out_like(q, v.shape[-1]) if out is None else out, lse_for(q)
    if block_table is not None and seqused_k is None and cu_seqlens_k is not None:
        seqused_k = cu_seqlens_k.diff()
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
    launch_forward(_settings(dropout, causal, **options)._replace(schedule=splitting(num_splits)), tensors)
    return o, lse, state, state.new_empty(()), q.new_empty(0)


def _forward_into(out: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return _forward(*arguments, out=out, **options)[1]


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
    *,
    grad_logsumexp: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    gradients = {"dq": torch.empty_like(q), "dk": torch.empty_like(k), "dv": torch.empty_like(v)}
    tensors = {"q": q, "k": k, "v": v, "o": o, "lse": lse, "do": do, "seed": _seed(state, dropout)}
    if grad_logsumexp is not None:
        tensors["dlse"] = grad_logsumexp
    if q.dim() == 3:
        tensors |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    launch_backward(_settings(dropout, causal, **options), tensors | gradients)
    return tuple(gradients.values())


# The tensors of the next two operators have their axis of heads before their axis of rows.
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


_KERNELS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": _forward,
    "_flash_attention_forward_no_dropout_inplace": _forward_into,
    "_flash_attention_backward": _backward,
    "_scaled_dot_product_flash_attention": _dense_forward,
    "_scaled_dot_product_flash_attention_backward": _dense_backward,
}


def replace_flash_operators(library: torch.library.Library, key: str) -> None:
    for name, kernel in _KERNELS.items():
        if not hasattr(torch.ops.aten, name):
            continue
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", key):
            library.impl(name, _with_fallback(name, key), key, with_keyset=True)
        else:
            library.impl(name, kernel, key)


def _with_fallback(name: str, key: str) -> Callable[..., Any]:
    original = torch.library.get_kernel(f"aten::{name}", key)
    parameters = [parameter.name for parameter in getattr(torch.ops.aten, name).default._schema.arguments]

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        if _is_ours(dict(zip(parameters, arguments, strict=False), **options)):
            return _KERNELS[name](*arguments, **options)
        # PyTorch's _scaled_dot_product kernels call its other flash operators, which count the fallback.
        if not name.startswith("_scaled_dot_product"):
            count_fallback()
        return original.call_boxed(keys, *arguments, **options)

    return kernel


def _is_ours(named: dict[str, Any]) -> bool:
    q, v, dropout = named["query"], named["value"], named.get("dropout_p", 0.0)
    if not is_within_limits(q.shape, v.shape, widest_head(q.device, q.dtype), dropout, named.get("scale")):
        return False
    # Backward may run after `deactivate`, and PyTorch's kernel would then draw another mask from the same state. So
    # dropout is left to PyTorch wherever it can do it.
    columns = q.shape[-1]
    suits_pytorch = q.itemsize == 2 and columns == v.shape[-1] and columns <= 256 and columns % 8 == 0
    return not (named.get("return_debug_mask") or (dropout and suits_pytorch))
