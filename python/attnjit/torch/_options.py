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

# These are attnjit's names for the keywords of scaled_dot_product_attention, flash-attn and FlexAttention.
_OUR_KEYWORDS = {
    "is_causal": "causal",
    "attn_mask": "mask",
    "attn_bias": "bias",
    "dropout_p": "dropout",
    "softmax_scale": "scale",
    "window_size": "window",
    "attention_chunk": "chunk",
    "score_mod": "score_function",
    "mask_mod": "mask_function",
    "block_table": "page_table",
    "cache_seqlens": "seqlens_k",
    "cache_leftpad": "leftpad_k",
    "seqused_q": "seqlens_q",
    "seqused_k": "seqlens_k",
    "sm_margin": "multiprocessor_margin",
    "return_softmax_lse": "return_lse",
}


def advice_on_keyword(name: str) -> str:
    """Says what the caller may have meant by a keyword that attnjit doesn't have."""
    if name in _OUR_KEYWORDS:
        return f"attnjit calls it `{_OUR_KEYWORDS[name]}`"
    if name == "enable_gqa":
        return "k and v may always have fewer heads than q, so leave it out"
    return "the tensors of a function go in `tensors`"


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
        raise TypeError("window must be a pair, (left, right); window=(7, 0) shows a query its own key and 7 before it")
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
