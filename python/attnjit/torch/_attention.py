"""The attention function: from its arguments to an operator's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor
from torch.nn import functional

import attnjit
from attnjit.torch import _operators
from attnjit.torch._kernels import Settings, config_of, draw_seed, workspace_beside
from attnjit.torch._trace import Function, trace_mask, trace_score

UserFunction = str | Function | Callable[..., Any]


class Extras(TypedDict, total=False):
    """The optional tensors, as in C++."""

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


_EXTRAS = tuple(Extras.__annotations__)
_FLOATS = ("alibi_slopes", "sinks", "scale", "q_descale", "k_descale", "v_descale")
_TAKEN = (*_EXTRAS, "scale", "q", "k", "v", "o", "lse", "found_block_mask")
_SDPA = torch._C._nn.scaled_dot_product_attention


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    align: str = "bottom-right",
    window: tuple[int, int] = (-1, -1),
    chunk: int = 0,
    block_size: int = 128,
    scale: float | Tensor | None = None,
    softcap: float = 0.0,
    dropout: float = 0.0,
    score_function: UserFunction = "",
    mask_function: UserFunction = "",
    tensors: Mapping[str, Tensor] | None = None,
    deterministic: bool = False,
    batch_invariant: bool = False,
    schedule: str = "",
    backward_schedule: str = "",
    out_dtype: torch.dtype | None = None,
    return_lse: bool = False,
    **extras: Unpack[Extras],
) -> Any:
    """Returns o, or with `return_lse` o and lse. Tensors are [batch, rows, heads, head_dim], or packed.

    A function is text, which may index `tensors`; or a callable as FlexAttention takes it; or one that was traced.
    """
    if functional.scaled_dot_product_attention is not _SDPA:
        _refuse_context_parallelism()
    named = _gather(extras) if extras else {}
    if scale is not None and isinstance(scale, Tensor):
        named |= _gather({"scale": scale}, ("scale",))
        scale = None
    if score_function or mask_function or tensors:
        score_function, mask_function = _add_functions(named, score_function, mask_function, tensors or {})
    if dropout and "seed" not in named:
        named["seed"] = draw_seed(q.device)
    if torch._C._is_any_autocast_enabled():
        q, k, v = _autocast(q, k, v, named)

    settings = (
        causal,
        align,
        *window,
        chunk,
        block_size,
        scale,
        softcap,
        dropout,
        score_function,
        mask_function,
        deterministic,
        batch_invariant,
        schedule,
        backward_schedule,
        out_dtype,
    )
    return _operators.forward(q, k, v, named, settings, return_lse)


def find_block_mask(
    q: Tensor,
    k: Tensor,
    *,
    causal: bool = False,
    align: str = "bottom-right",
    window: tuple[int, int] = (-1, -1),
    chunk: int = 0,
    block_size: int = 128,
    mask_function: UserFunction = "",
    tensors: Mapping[str, Tensor] | None = None,
    **extras: Unpack[Extras],
) -> Tensor:
    """What `attention` takes as `block_mask` to skip its own search for hidden blocks."""
    named = _gather(extras)
    _, text = _add_functions(named, "", mask_function, tensors or {})
    batch = len(named["cu_seqlens_q"]) - 1 if "cu_seqlens_q" in named else len(q)
    keys = k.shape[-3] * (named["page_table"].shape[-1] if "page_table" in named else 1)
    config = config_of(Settings(causal, align, *window, chunk, block_size, mask_function=text))
    blocks = [-(-rows // max(block_size, 1)) for rows in (q.shape[-3], keys)]
    found = q.new_empty((batch, q.shape[-2], *blocks), dtype=torch.int32)
    attnjit.find_block_mask(config, named | {"q": q, "k": k, "found_block_mask": found}, workspace_beside(q))
    return found


def _gather(extras: Mapping[str, Any], allowed: tuple[str, ...] = _EXTRAS) -> dict[str, Tensor]:
    named = {}
    for name, tensor in extras.items():
        if name not in allowed:
            raise TypeError(f"unexpected keyword argument '{name}'; the tensors of a function go in `tensors`")
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.requires_grad and torch.is_grad_enabled() and name not in ("bias", "sinks"):
            raise attnjit.UsageError(f"{name} gets no gradient; detach it, or index it in a score function")
        named[name] = tensor.float() if name in _FLOATS else tensor
    return named


def _add_functions(
    named: dict[str, Tensor], score: UserFunction, mask: UserFunction, tensors: Mapping[str, Tensor]
) -> tuple[str, str]:
    """Adds their tensors to `named`, and returns their texts."""
    functions = [Function("", dict(tensors))]
    for given, trace in ((score, trace_score), (mask, trace_mask)):
        functions.append(
            Function(given, {}) if isinstance(given, str) else given if isinstance(given, Function) else trace(given)
        )
    for function in functions:
        for name, tensor in function.tensors.items():
            if (
                name in named
                or name in _TAKEN
                or (name[:1] == "d" and (name[1:] in _TAKEN or name[1:] in function.tensors))
                or not name.isidentifier()
            ):
                raise attnjit.UsageError(f"a function's tensor can't be named '{name}'; choose another name")
            named[name] = tensor
    return functions[1].text, functions[2].text


def _autocast(q: Tensor, k: Tensor, v: Tensor, named: dict[str, Tensor]) -> list[Tensor]:
    if not torch.is_autocast_enabled(q.device.type):
        return [q, k, v]
    dtype = torch.get_autocast_dtype(q.device.type)
    if "bias" in named and named["bias"].dtype != torch.float32:
        named["bias"] = named["bias"].to(dtype)
    return [
        each.to(dtype) if each.dtype in (torch.float32, torch.float16, torch.bfloat16) else each for each in (q, k, v)
    ]


def _refuse_context_parallelism() -> None:
    """context_parallel replaces that function while it lasts, but so may anything else."""
    modules = (
        sys.modules.get(f"torch.distributed.tensor.experimental.{name}")
        for name in ("_context_parallel._attention", "_attention")
    )
    if any(functional.scaled_dot_product_attention in getattr(module, "_replaced_functions", ()) for module in modules):
        raise attnjit.UsageError(
            "under context_parallel this function would see only its own shard of the keys; "
            "call attnjit.torch.activate(), and use scaled_dot_product_attention"
        )
