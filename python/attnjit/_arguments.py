"""Converting the options of any framework's call from the forms that a caller may write to plain numbers."""

from __future__ import annotations

import operator
from typing import Any

UNBOUNDED = (-1, -1)
_LARGEST = 2**31 - 1

# These are attnjit's names for the keywords of scaled_dot_product_attention, flash-attn, FlexAttention and JAX.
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
    "local_window_size": "window",
    "query_seq_lengths": "seqlens_q",
    "key_value_seq_lengths": "seqlens_k",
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


def sides(window: Any) -> tuple[int, int]:
    if window is None:
        return UNBOUNDED
    if not hasattr(type(window), "__len__") or len(window) != 2:
        raise TypeError("window must be a pair, (left, right); window=(7, 0) shows a query its own key and 7 before it")
    left, right = window
    return -1 if left is None else whole("window", left), -1 if right is None else whole("window", right)
