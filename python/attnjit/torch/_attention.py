"""The public attention function, which checks its arguments and converts them to those of the operators."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor
from torch.nn import functional

import attnjit
from attnjit._arguments import UNBOUNDED, advice_on_keyword, sides, whole
from attnjit._tensors import EXTRAS, FLOAT32_EXTRAS, GRADIENTS
from attnjit.torch import _operators
from attnjit.torch._functions import UserFunction, add_functions
from attnjit.torch._into import check_out, forward_into
from attnjit.torch._kernels import Settings, config_of, draw_seed, workspace_beside
from attnjit.torch._options import real


class Extras(TypedDict, total=False):
    """The optional tensors that `attention` takes as keywords. Each means what its field of the C++ Extras does."""

    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    seqlens_k: Tensor | None
    page_table: Tensor | None
    bias: Tensor | None
    mask: Tensor | None
    block_mask: Tensor | None
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    seed: Tensor | None
    offset: Tensor | None
    query_sinks: Tensor | None
    seqlens_q: Tensor | None
    leftpad_k: Tensor | None
    k_token_descale: Tensor | None
    v_token_descale: Tensor | None
    q_rope: Tensor | None
    key_indices: Tensor | None
    k_rope: Tensor | None
    kv_group_descale: Tensor | None


_BLOCK_SIZE = 128
_INDEX_BLOCK = 1
_SDPA = torch._C._nn.scaled_dot_product_attention


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool | None = False,
    align: str | None = None,
    window: tuple[int | None, int | None] | None = UNBOUNDED,
    chunk: int | None = 0,
    block_size: int | None = _BLOCK_SIZE,
    scale: float | Tensor | None = None,
    softcap: float | None = 0.0,
    dropout: float | None = 0.0,
    score_function: UserFunction = "",
    mask_function: UserFunction = "",
    tensors: Mapping[str, Tensor] | None = None,
    deterministic: bool | None = False,
    batch_invariant: bool | None = False,
    schedule: str | None = "",
    backward_schedule: str | None = "",
    out_dtype: torch.dtype | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    multiprocessor_margin: int | None = 0,
    index_block: int | None = _INDEX_BLOCK,
    **extras: Unpack[Extras],
) -> Any:
    """Returns o, or with `return_lse` o and lse. Tensors are [batch, rows, heads, head_dim], or packed.

    `score_function` and `mask_function` may each be the text of an expression, which can index `tensors` by name; a
    callable of the form that FlexAttention takes; or the result of `trace_score` or `trace_mask`. Passing None for an
    option selects its default, which for `align` is "bottom-right". With `out`, o is written to that tensor, and
    has no gradient.
    """
    if functional.scaled_dot_product_attention is not _SDPA:
        _refuse_context_parallelism()
    named = _gather(extras) if extras else {}
    if scale is not None and type(scale) is not float:
        if isinstance(scale, Tensor):
            named |= _gather({"scale": scale})
        scale = None if "scale" in named else real("scale", scale)
    if score_function != "" or mask_function != "" or tensors:
        score_function, mask_function = add_functions(q, k, named, align, score_function, mask_function, tensors)
    if dropout and "seed" not in named:
        named["seed"] = draw_seed(q.device)
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, k, v, named)

    # The defaults skip every check, since a warm call's time on the host matters.
    settings = (
        causal or False,
        "bottom-right" if align is None else align,
        *(UNBOUNDED if window is UNBOUNDED else sides(window)),
        whole("chunk", chunk) if chunk else 0,
        _BLOCK_SIZE if block_size is None or block_size is _BLOCK_SIZE else whole("block_size", block_size),
        scale,
        real("softcap", softcap) if softcap else 0.0,
        real("dropout", dropout) if dropout else 0.0,
        score_function,
        mask_function,
        deterministic or False,
        batch_invariant or False,
        schedule or "",
        backward_schedule or "",
        out_dtype,
        whole("multiprocessor_margin", multiprocessor_margin) if multiprocessor_margin else 0,
        _INDEX_BLOCK if index_block is None or index_block is _INDEX_BLOCK else whole("index_block", index_block),
    )
    if out is not None:
        return forward_into(out, q, k, v, named, settings, return_lse)
    return _operators.forward(q, k, v, named, settings, return_lse)


def find_block_mask(
    q: Tensor,
    k: Tensor,
    *,
    causal: bool | None = False,
    align: str | None = None,
    window: tuple[int | None, int | None] | None = UNBOUNDED,
    chunk: int | None = 0,
    block_size: int | None = _BLOCK_SIZE,
    mask_function: UserFunction = "",
    tensors: Mapping[str, Tensor] | None = None,
    out: Tensor | None = None,
    **extras: Unpack[Extras],
) -> Tensor:
    """Finds the blocks that the mask hides. Given the result as `block_mask`, `attention` skips its own search."""
    if "scale" in extras:
        raise TypeError("unexpected keyword argument 'scale'; the tensors of a function go in `tensors`")
    named = _gather(extras)
    _, text = add_functions(q, k, named, align, "", mask_function, tensors)
    block_size = _BLOCK_SIZE if block_size is None else whole("block_size", block_size)
    batch = len(named["cu_seqlens_q"]) - 1 if "cu_seqlens_q" in named else len(q)
    keys = k.shape[-3] * (named["page_table"].shape[-1] if "page_table" in named else 1)
    mask = causal or False, "bottom-right" if align is None else align, *sides(window), whole("chunk", chunk or 0)
    config = config_of(Settings(*mask, block_size, mask_function=text))
    blocks = [-(-rows // max(block_size, 1)) for rows in (q.shape[-3], keys)]
    if out is not None:
        check_out(out, ())
    found = q.new_empty((batch, q.shape[-2], *blocks), dtype=torch.int32) if out is None else out
    attnjit.find_block_mask(config, named | {"q": q, "k": k, "found_block_mask": found}, workspace_beside(q))
    torch.autograd.graph.increment_version(found)
    return found


def _gather(extras: Mapping[str, Any]) -> dict[str, Tensor]:
    named = {}
    for name, tensor in extras.items():
        if name not in EXTRAS:
            raise TypeError(f"unexpected keyword argument '{name}'; {advice_on_keyword(name)}")
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.requires_grad and torch.is_grad_enabled() and name not in GRADIENTS:
            raise attnjit.UsageError(f"{name} gets no gradient; detach it, or index it in a score function")
        named[name] = tensor.float() if name in FLOAT32_EXTRAS else tensor
    return named


def autocast(q: Tensor, k: Tensor, v: Tensor, named: dict[str, Tensor]) -> list[Tensor]:
    if not torch.is_autocast_enabled(q.device.type):
        return [q, k, v]
    dtype = torch.get_autocast_dtype(q.device.type)
    if "bias" in named and named["bias"].dtype != torch.float32:
        named["bias"] = named["bias"].to(dtype)
    floats = torch.float32, torch.float16, torch.bfloat16
    for name in named.keys() & {"q_rope", "k_rope"}:
        if named[name].dtype in floats:
            named[name] = named[name].to(dtype)
    return [each.to(dtype) if each.dtype in floats else each for each in (q, k, v)]


def _refuse_context_parallelism() -> None:
    """Raises if scaled_dot_product_attention was replaced by context_parallel, and not by some other library."""
    modules = (
        sys.modules.get(f"torch.distributed.tensor.experimental.{name}")
        for name in ("_context_parallel._attention", "_attention")
    )
    if any(functional.scaled_dot_product_attention in getattr(module, "_replaced_functions", ()) for module in modules):
        raise attnjit.UsageError(
            "under context_parallel this function would see only its own shard of the keys; "
            "call attnjit.torch.activate(), and use scaled_dot_product_attention"
        )
