"""Converting the options of a call from the forms that a caller may write to plain numbers that a kernel takes."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch._kernels import run_while_compiling

UNBOUNDED = (-1, -1)
_LARGEST = 2**31 - 1


def whole(name: str, value: Any) -> int:
    """Returns a number of rows, clamped to 32 bits. That changes nothing, since no sequence is so long."""
    if not hasattr(type(value), "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    return max(-_LARGEST, min(operator.index(value), _LARGEST))


def real(name: str, value: Any) -> float:
    """Returns the value as a float. A tensor is read at every call, since its contents may have changed."""
    if isinstance(value, Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise attnjit.UsageError(f"{name} gets no gradient; detach it, or index it in a score function")
    elif not hasattr(type(value), "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def sides(window: Any) -> tuple[int, int]:
    if window is None:
        return UNBOUNDED
    if not hasattr(type(window), "__len__") or len(window) != 2:
        raise TypeError("window must be a pair, (left, right)")
    left, right = window
    return -1 if left is None else whole("window", left), -1 if right is None else whole("window", right)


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
