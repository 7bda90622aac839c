"""Writing results into the caller's tensors. As with PyTorch's own `out` arguments, such a call has no derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

import attnjit
from attnjit.torch._flops import register_flop_formula_into
from attnjit.torch._kernels import OUT_DTYPE, SETTINGS_SCHEMA, Packed, launch_forward
from attnjit.torch._names import read_names, write_names
from attnjit.torch._operators import is_unwatched
from attnjit.torch._outputs import lse_for
from attnjit.torch._transforms import refuse_tangents


def check_out(out: Any, inputs: Sequence[Tensor], dtype: torch.dtype | None = None) -> None:
    """Refuses an `out` that is not a tensor of the wanted type, or whose contents autograd would need to follow."""
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if dtype is not None and out.dtype != dtype:
        raise attnjit.UsageError(f"out is {out.dtype}, but out_dtype is {dtype}")
    if torch.is_grad_enabled() and any(each.requires_grad for each in (out, *inputs)):
        raise attnjit.UsageError("a call with `out` has no gradient; leave `out` out, or call it under torch.no_grad()")
    refuse_tangents((out, *inputs))


def _launch(out: Tensor, lse: Tensor | None, inputs: dict[str, Tensor], settings: Packed) -> None:
    address = out.data_ptr()
    for name in "qkv":
        if inputs[name].data_ptr() == address and out.numel() and inputs[name].numel():
            raise attnjit.UsageError(f"out and {name} are the same memory; attention can't write over its inputs")
    launch_forward(settings, {**inputs, "o": out, "lse": lse})


def _forward_into(
    out: Tensor, q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *settings: Any
) -> Tensor:
    lse = _lse_for(out, q)
    _launch(out, lse, dict(zip(["q", "k", "v", *read_names(names).tensors], [q, k, v, *extras], strict=True)), settings)
    return lse


def _lse_for(out: Tensor, q: Tensor, *others: Any) -> Tensor:
    if q.dim() not in (3, 4):
        raise attnjit.UsageError(f"q has shape {list(q.shape)}; it needs 4 axes, or 3 if packed")
    return lse_for(q)


_ARGUMENTS = f"Tensor(a!) out, Tensor q, Tensor k, Tensor v, Tensor[] extras, str names, {SETTINGS_SCHEMA}"
_operator = torch.library.custom_op(
    "attnjit::forward_into", _forward_into, mutates_args=("out",), schema=f"({_ARGUMENTS}) -> Tensor"
)
_operator.register_fake(_lse_for)
register_flop_formula_into()


def forward_into(
    out: Tensor, q: Tensor, k: Tensor, v: Tensor, extras: dict[str, Tensor], settings: Packed, return_lse: bool
) -> Any:
    """Returns `out`, or with `return_lse` that and lse. An eager call bypasses the operator where it can."""
    inputs = q, k, v, *extras.values()
    check_out(out, inputs, settings[OUT_DTYPE])
    if is_unwatched((out, *inputs)):
        lse = _lse_for(out, q) if return_lse else None
        _launch(out, lse, {"q": q, "k": k, "v": v, **extras}, settings)
        # If autograd has saved `out` for some other operator's gradient, it must notice that it was overwritten.
        increment_version(out)
    else:
        lse = _operator(out, q, k, v, list(extras.values()), write_names(extras, ""), *settings)
    return (out, lse) if return_lse else out
