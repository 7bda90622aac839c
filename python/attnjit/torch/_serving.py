"""Merging results and appending to a cache, as operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch._into import check_out
from attnjit.torch._transforms import refuse_tangents, register_transforms

_library = torch.library.Library("attnjit", "FRAGMENT")
_library.define(
    "merge(Tensor o_a, Tensor lse_a, Tensor o_b, Tensor lse_b, ScalarType? dtype) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def _merged_like(
    o_a: Tensor, lse_a: Tensor, o_b: Tensor, lse_b: Tensor, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    return o_a.new_empty(o_a.shape, dtype=dtype), lse_a.new_empty(lse_a.shape)


def _merge(o_a: Tensor, lse_a: Tensor, o_b: Tensor, lse_b: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, Tensor]:
    o, lse = _merged_like(o_a, lse_a, o_b, lse_b, dtype)
    attnjit.merge({"o_a": o_a, "lse_a": lse_a, "o_b": o_b, "lse_b": lse_b, "o": o, "lse": lse})
    return o, lse


def _differentiate_merge(ctx: Any, do: Tensor, dlse: Tensor) -> list[Tensor]:
    o_a, lse_a, o_b, lse_b, o = ctx.saved_tensors
    gradients = []
    for side_o, side_lse, other_lse in ((o_a, lse_a, lse_b), (o_b, lse_b, lse_a)):
        # The weight comes from the two inputs. The merged lse is rounded, so if it is huge, weights that were taken
        # from it would not sum to 1.
        weight = (side_lse - other_lse).sigmoid()
        pull = (do.float() * (side_o.float() - o)).sum(-1).mT + dlse
        filled = side_lse.isfinite()
        gradients += [(weight.where(filled, 0).mT[..., None] * do).to(side_o.dtype), (weight * pull).where(filled, 0)]
    return gradients


def _record_merge(ctx: Any, run: Callable[..., Any], *arguments: Any) -> tuple[Tensor, Tensor]:
    o, lse = run(*arguments)
    ctx.save_for_backward(*arguments[:4], o)
    return o, lse


_library.impl("merge", _merge, "CompositeExplicitAutograd")
torch.library.register_fake("attnjit::merge", _merged_like, lib=_library)
register_transforms(_library, "merge", _record_merge, _differentiate_merge)


@torch.library.custom_op("attnjit::merge_into", mutates_args=("out",))
def _merge_into(out: Tensor, o_a: Tensor, lse_a: Tensor, o_b: Tensor, lse_b: Tensor) -> Tensor:
    lse = lse_a.new_empty(lse_a.shape)
    attnjit.merge({"o_a": o_a, "lse_a": lse_a, "o_b": o_b, "lse_b": lse_b, "o": out, "lse": lse})
    return lse


_merge_into.register_fake(lambda out, o_a, lse_a, o_b, lse_b: lse_a.new_empty(lse_a.shape))


def merge(
    o_a: Tensor,
    lse_a: Tensor,
    o_b: Tensor,
    lse_b: Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Combines the o and lse of two shards of the keys into those of all the keys. Either shard may have no keys.

    With `out`, which may be `o_a` or `o_b`, o is written to that tensor, and there is no gradient.
    """
    if out is not None:
        check_out(out, (o_a, lse_a, o_b, lse_b), out_dtype)
        return out, _merge_into(out, o_a, lse_a, o_b, lse_b)
    o, lse = torch.ops.attnjit.merge(o_a, lse_a, o_b, lse_b, out_dtype)
    return o, lse


@torch.library.custom_op("attnjit::append", mutates_args=("k", "v", "rotated_q"))
def _append(
    k: Tensor, v: Tensor, rotated_q: Tensor | None, inputs: list[Tensor], names: str, interleaved: bool
) -> None:
    attnjit.append(
        dict(zip(names.split(), inputs, strict=True)) | {"k": k, "v": v, "rotated_q": rotated_q}, interleaved
    )


@torch.library.custom_op("attnjit::append_scaling", mutates_args=("outputs",))
def _append_scaling(outputs: list[Tensor], inputs: list[Tensor], names: str, interleaved: bool) -> None:
    """Appends and also writes the descales of tokens. `names` has those of the outputs, and then of the inputs."""
    attnjit.append(dict(zip(names.split(), [*outputs, *inputs], strict=True)), interleaved)


def append(
    k: Tensor,
    v: Tensor,
    new_k: Tensor,
    new_v: Tensor,
    seqlens_k: Tensor | None = None,
    *,
    cu_seqlens_q: Tensor | None = None,
    page_table: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    interleaved: bool = False,
    q: Tensor | None = None,
    slot_mapping: Tensor | None = None,
    positions: Tensor | None = None,
    k_token_descale: Tensor | None = None,
    v_token_descale: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor | None:
    """Writes `new_k` and `new_v` into the cache `k` and `v`: as the last rows of each sequence, or by `slot_mapping`.

    `seqlens_k` has the lengths with the new rows included. With `cos` and `sin`, rotary embedding is applied to the new
    keys. If `q` is given, it is rotated too, and the result is returned, in `out` if that is given. `k_token_descale`
    and `v_token_descale` receive a factor for each new row of an 8-bit cache.
    """
    named = {
        "new_k": new_k,
        "new_v": new_v,
        "seqlens_k": seqlens_k,
        "cu_seqlens_q": cu_seqlens_q,
        "page_table": page_table,
    }
    named |= {"k_descale": k_descale, "v_descale": v_descale, "cos": cos, "sin": sin, "q": q}
    named |= {"slot_mapping": slot_mapping, "positions": positions}
    given = {name: tensor for name, tensor in named.items() if tensor is not None}
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given.values()):
        raise attnjit.UsageError("append has no gradient; call it under torch.no_grad()")
    refuse_tangents((k, v, *given.values()))
    if out is not None:
        if q is None:
            raise attnjit.UsageError("out is for the rotated queries, but there is no q")
        check_out(out, ())
    rotated_q = q.new_empty(q.shape) if q is not None and out is None else out
    if k_token_descale is None and v_token_descale is None:
        _append(k, v, rotated_q, list(given.values()), " ".join(given), interleaved or False)
    else:
        descales = {"k_token_descale": k_token_descale, "v_token_descale": v_token_descale}
        written = {"k": k, "v": v, "rotated_q": rotated_q, **descales}
        outputs = {name: tensor for name, tensor in written.items() if tensor is not None}
        _append_scaling(list(outputs.values()), list(given.values()), " ".join(outputs | given), interleaved or False)
    return rotated_q
