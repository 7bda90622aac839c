"""The operators' formulas for FlopCounterMode. Like PyTorch's own, they count every pair of a query and a key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from attnjit.torch._names import read_names


def _lengths(rows: Tensor, boundaries: Tensor | None, batch: int) -> list[int]:
    if boundaries is None:
        return [rows.shape[1]] * batch
    if type(boundaries) is Tensor and not boundaries.is_meta:
        lengths: list[int] = boundaries.diff().tolist()
        return lengths
    # While a program is traced the boundaries have no values, so the sequences are taken to be equal.
    return [rows.shape[0] // max(batch, 1)] * batch


def _scores(named: dict[str, Tensor]) -> Any:
    q, k, of_q, of_k = named["q"], named["k"], named.get("cu_seqlens_q"), named.get("cu_seqlens_k")
    pages = named["page_table"].shape[-1] if "page_table" in named else 1
    if of_q is None and of_k is None:
        return pages * q.shape[0] * q.shape[1] * q.shape[2] * k.shape[1]
    batch = q.shape[0] if of_q is None else of_q.shape[0] - 1
    pairs = zip(_lengths(q, of_q, batch), _lengths(k, of_k, batch), strict=True)
    return pages * q.shape[-2] * sum(queries * keys for queries, keys in pairs)


def _forward(q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *rest: Any, **options: Any) -> Any:
    """Counts the two matmuls Q·Kᵀ and P·V."""
    named = dict(zip(read_names(names).tensors, extras, strict=True), q=q, k=k)
    return 2 * _scores(named) * (k.shape[-1] + v.shape[-1])


def _backward(tensors: Sequence[Tensor], names: str, *rest: Any, **options: Any) -> Any:
    """Counts three matmuls over the head dim of q (Q·Kᵀ, dQ and dK), and two over that of v (dP and dV)."""
    named = dict(zip(read_names(names).tensors, tensors, strict=True))
    return 2 * _scores(named) * (3 * named["q"].shape[-1] + 2 * named["v"].shape[-1])


def register_flop_formulas() -> None:
    register_flop_formula(torch.ops.attnjit.forward, get_raw=True)(_forward)
    register_flop_formula(torch.ops.attnjit.backward, get_raw=True)(_backward)


def register_flop_formula_into() -> None:
    """Registers the formula of the operator that takes an output before the arguments of forward."""
    register = register_flop_formula(torch.ops.attnjit.forward_into, get_raw=True)
    register(lambda out, *arguments, **options: _forward(*arguments))
