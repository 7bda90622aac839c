"""Converting and checking those options of a call whose meaning involves PyTorch's tensors."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch._kernels import run_while_compiling

# With its scores multiplied by this, a row's lse is as many times its largest score, give or take log(keys).
SHARPNESS = 2.0**20
_MOST_SPLITS = 128


def real(name: str, value: Any) -> float:
    """Returns the value as a float. A tensor is read at every call, since its contents may have changed."""
    if isinstance(value, Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise attnjit.UsageError(f"{name} gets no gradient; detach it, or index it in a score function")
    elif not hasattr(type(value), "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def splitting(splits: int | None) -> str:
    """Returns the schedule for flash-attn's `num_splits`, in which a number below 1 leaves the choice to attnjit."""
    return f"splits={min(splits, _MOST_SPLITS)}" if splits and splits > 0 else ""


def lengths_may_differ(q: Tensor, k: Tensor, named: dict[str, Tensor]) -> bool:
    """Whether a sequence may have more or fewer queries than keys, as far as the host can tell."""
    if any(name in named for name in ("seqlens_q", "seqlens_k", "leftpad_k", "page_table")):
        return True
    if "cu_seqlens_q" in named or "cu_seqlens_k" in named:
        return named.get("cu_seqlens_q") is not named.get("cu_seqlens_k")
    return bool(q.shape[1:2] != k.shape[1:2])


@run_while_compiling
def warn_of_alignment() -> None:
    warnings.warn(
        "this call's queries and keys may differ in number, and a function's `q` is `row + keys - queries`, where "
        "FlexAttention's is the row; pass align='top-left' for the row, or align='bottom-right' to keep this meaning",
        stacklevel=4,
    )
