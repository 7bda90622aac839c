"""Importing this lets a transformers model take `attn_implementation="attnjit"`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

import attnjit
from attnjit.torch import Function, attention, trace_mask

# Within attnjit's limits for a function, with room for one more condition.
_MOST_TENSORS = 6
_MOST_OPERATIONS = 100


@dataclass(frozen=True)
class _Mask:
    """What the layers get instead of a tensor of queries by keys. With no function it is causal or hides nothing."""

    causal: bool = False
    function: Function | None = None
    # Generation makes masks ahead of the model, which leaves alone any that has four axes.
    ndim: ClassVar[int] = 4

    def contiguous(self) -> _Mask:
        return self


def _make_mask(
    *,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Any = None,
    device: Any = "cpu",
    **rest: Any,
) -> Any:
    if isinstance(attention_mask, _Mask):
        return attention_mask
    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    recording = torch.compiler.is_compiling() or (
        torch.device(device).type == "cuda" and torch.cuda.is_current_stream_capturing()
    )
    if padding is not None and not recording and bool(padding.all()):
        padding = None
    if padding is None and mask_function is masking_utils.bidirectional_mask_function:
        return _Mask()
    # A static cache has more keys than are in use.
    at_the_end = not isinstance(q_offset, Tensor) and q_offset + q_length == kv_offset + kv_length
    if padding is None and mask_function is masking_utils.causal_mask_function and at_the_end:
        return _Mask(causal=True)

    if not torch.compiler.is_compiling() and (function := _trace(mask_function, padding, q_offset, kv_offset, device)):
        return _Mask(function=function)
    rest |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return masking_utils.sdpa_mask(
        q_length=q_length,
        kv_length=kv_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        attention_mask=attention_mask,
        device=device,
        **rest,
    )


def _trace(
    mask_function: Callable[..., Any], padding: Tensor | None, q_offset: int | Tensor, kv_offset: int, device: Any
) -> Function | None:
    """Gives nothing for an overlay that attnjit's functions can't express."""
    # They are tensors so that one kernel serves all steps, and copies because the cache changes its own.
    offsets = [
        torch.full((1,), offset, device=device) if isinstance(offset, int) else offset.clone()
        for offset in (q_offset, kv_offset)
    ]

    def whole(b: Any, h: Any, q: Any, kv: Any) -> Any:
        q, kv = q + offsets[0], kv + offsets[1]
        q.natural = kv.natural = True
        visible = mask_function(b, h, q, kv)
        return visible if padding is None else visible & padding[b, kv]

    try:
        function = trace_mask(whole)
    except (TypeError, AttributeError, IndexError, RuntimeError):
        return None
    operations = function.text.count("(") + function.text.count("[")
    return function if len(function.tensors) <= _MOST_TENSORS and operations <= _MOST_OPERATIONS else None


def _mask_arguments(mask: Any, keys: int, causal: bool, window: int | None) -> dict[str, Any]:
    if isinstance(mask, Tensor) and mask.dim() == 4:
        return {"mask" if mask.dtype == torch.bool else "bias": mask[..., :keys]}
    if isinstance(mask, _Mask):
        return {"mask_function": mask.function, "align": "top-left"} if mask.function else {"causal": mask.causal}
    if mask is not None:
        raise attnjit.UsageError(
            f"this model made its own mask, a {type(mask).__name__} that is not of four axes, which attnjit can't read"
        )
    return {"causal": causal, "window": (window - 1, window - 1) if window else (-1, -1)}


def _keep_to_sequences(arguments: dict[str, Any], boundaries: dict[str, Tensor], q: Tensor, k: Tensor) -> None:
    """Adds to a mask that a query sees only its own packed sequence."""
    function = arguments.get("mask_function", Function("true", {}))
    numbers = {
        f"{side}_sequence": torch.bucketize(
            torch.arange(rows.shape[:2].numel(), device=q.device), boundaries[f"cu_seqlens_{side}"], right=True
        ).view(rows.shape[:2])
        for side, rows in (("q", q), ("k", k))
    }
    arguments["mask_function"] = Function(
        f"{function.text} && q_sequence[b, q] == k_sequence[b, kv]", function.tensors | numbers
    )
    arguments["align"] = "top-left"


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    if rest.get("output_attentions") or rest.get("head_mask") is not None:
        raise attnjit.UsageError('attnjit never holds the attention weights; for them, use attn_implementation="eager"')
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    arguments = _mask_arguments(attention_mask, k.shape[1], causal, sliding_window)
    if position_bias is not None:
        arguments["bias"] = position_bias + arguments["bias"] if "bias" in arguments else position_bias
    if "bias" in arguments and arguments["bias"].dtype != q.dtype:
        arguments["bias"] = arguments["bias"].float()

    if cu_seq_lens_q is not None:
        boundaries = {
            "cu_seqlens_q": cu_seq_lens_q,
            "cu_seqlens_k": cu_seq_lens_q if cu_seq_lens_k is None else cu_seq_lens_k,
        }
        if arguments.keys() <= {"causal", "window"}:
            arguments |= boundaries
            q, k, v = (tensor.flatten(0, 1) for tensor in (q, k, v))
        else:
            _keep_to_sequences(arguments, boundaries, q, k)

    o = attention(q, k, v, scale=scaling, softcap=softcap or 0.0, dropout=dropout, sinks=s_aux, **arguments)
    return o.view(query.shape[0], query.shape[2], *o.shape[-2:]), None


AttentionInterface.register("attnjit", _attend)
AttentionMaskInterface.register("attnjit", _make_mask)
