"""Importing this lets a transformers model take `attn_implementation="attnjit"`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

import attnjit
from attnjit._transformers_checks import (
    USE_EAGER,
    USE_SDPA,
    check_models_as_they_are_built,
    is_part_of_transformers,
    runs_only_eager,
    take_keywords,
)
from attnjit._transformers_mask import LazyMask, make_mask
from attnjit.torch import Function, attention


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
    deterministic: bool | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    sinks, indices = take_keywords(type(module), rest, ("sinks", "indices"))
    # Learned queries may be shared by the whole batch.
    if query.shape[0] == 1 and key.shape[0] != 1:
        query = query.expand(key.shape[0], -1, -1, -1)
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    if attention_mask is None:
        arguments = _implied_mask(type(module), causal, sliding_window)
    else:
        arguments = _mask_arguments(attention_mask, q, k)
    # A mask may be wider than the keys in use.
    arguments |= {name: arguments[name][..., : k.shape[1]] for name in ("mask", "bias") if name in arguments}
    if position_bias is not None:
        arguments["bias"] = position_bias + arguments["bias"] if "bias" in arguments else position_bias
    if "bias" in arguments and arguments["bias"].dtype != q.dtype:
        arguments["bias"] = arguments["bias"].float()
    if indices is not None:
        _keep_to_indices(arguments, indices, k.shape[1])

    if cu_seq_lens_q is not None:
        boundaries = {
            "cu_seqlens_q": cu_seq_lens_q,
            "cu_seqlens_k": cu_seq_lens_q if cu_seq_lens_k is None else cu_seq_lens_k,
        }
        if arguments.keys() <= {"causal", "window"} and sinks is None:
            arguments |= boundaries
            q, k, v = (tensor.flatten(0, 1) for tensor in (q, k, v))
        else:
            _keep_to_sequences(arguments, boundaries, q, k)

    arguments |= {"scale": scaling, "softcap": softcap or 0.0, "sinks": s_aux, "deterministic": bool(deterministic)}
    # Some layers leave it to the attention function to turn dropout off for evaluation.
    arguments["dropout"] = dropout if getattr(module, "training", True) else 0.0
    try:
        o = attention(q, k, v, query_sinks=None if sinks is None else _for_each_query(sinks, q), **arguments)
    except attnjit.UsageError as error:
        raise attnjit.UsageError(f"attnjit can't run {type(module).__name__}: {error}. Or {USE_EAGER}") from error
    return o.view(query.shape[0], query.shape[2], *o.shape[-2:]), None


def _mask_arguments(mask: Any, q: Tensor, k: Tensor) -> dict[str, Any]:
    if isinstance(mask, LazyMask):
        return mask.arguments((q.shape[0], 1, q.shape[1], k.shape[1]))
    if isinstance(mask, Tensor) and mask.dim() == 4:
        return {"mask" if mask.dtype == torch.bool else "bias": mask}
    raise attnjit.UsageError(
        f"this model made its own mask, a {type(mask).__name__} that is not of four axes, which attnjit can't read; "
        f"{USE_SDPA}"
    )


def _implied_mask(layer: type, causal: bool, window: int | None) -> dict[str, Any]:
    """Returns the keywords for `attention` when a layer passes no mask.

    Eager attention then hides nothing, and "sdpa" heeds `is_causal` but not the window. So in transformers' own models,
    `is_causal` can't be trusted if the model only runs eager attention, and nor can the window of a layer that is not
    causal.
    """
    if is_part_of_transformers(layer) and (not causal or runs_only_eager(layer)):
        return {"causal": False}
    return {"causal": causal, "window": (window - 1, window - 1) if window else (-1, -1)}


def _keep_to_indices(arguments: dict[str, Any], indices: Tensor, keys: int) -> None:
    """Adds to a mask that a query sees only the keys that it lists. An entry that is out of range names none."""
    listed = indices.new_zeros((*indices.shape[:-1], keys + 1), dtype=torch.bool)
    listed.scatter_(-1, indices.where((indices >= 0) & (indices < keys), keys).long(), True)
    listed = listed[:, None, :, :keys] if indices.dim() == 3 else listed[..., :keys]
    arguments["mask"] = listed & arguments["mask"] if "mask" in arguments else listed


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


def _for_each_query(sinks: Tensor, q: Tensor) -> Tensor:
    """Drops the axis of keys from a model's sinks, and expands those that it broadcasts."""
    if sinks.dim() != 4 or sinks.shape[3] != 1:
        raise attnjit.UsageError(f"sinks has shape {list(sinks.shape)}; it must be [batch, heads, queries, 1]")
    return sinks[..., 0].expand(q.shape[0], q.shape[2], q.shape[1])


AttentionInterface.register("attnjit", _attend)
AttentionMaskInterface.register("attnjit", make_mask)
check_models_as_they_are_built()
