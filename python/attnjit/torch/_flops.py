"""The operators' formulas for FlopCounterMode. Like PyTorch's own, they count every pair of a query and a key.

With `key_indices`, they count only the keys that the lists have room for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from attnjit._tensors import indexed_tensors
from attnjit.torch._kernels import Settings
from attnjit.torch._names import read_names


def _lengths(rows: Tensor, boundaries: Tensor | None, batch: int) -> list[int]:
    if boundaries is None:
        return [rows.shape[1]] * batch
    if type(boundaries) is Tensor and not boundaries.is_meta:
        lengths: list[int] = boundaries.diff().tolist()
        return lengths
    # While a program is traced the boundaries have no values, so the sequences are taken to be equal.
    return [rows.shape[0] // max(batch, 1)] * batch


def _has(named: dict[str, Tensor], settings: Settings, name: str) -> bool:
    """Whether the call has this built-in tensor. A function may have one of its own by the same name."""
    return name in named and name not in indexed_tensors(settings.score_function, settings.mask_function)


def _scores(named: dict[str, Tensor], settings: Settings) -> Any:
    q, k, of_q, of_k = named["q"], named["k"], named.get("cu_seqlens_q"), named.get("cu_seqlens_k")
    if _has(named, settings, "key_indices"):
        return q.shape[:-1].numel() * named["key_indices"].shape[-1] * settings.index_block
    pages = named["page_table"].shape[-1] if "page_table" in named else 1
    if of_q is None and of_k is None:
        return pages * q.shape[0] * q.shape[1] * q.shape[2] * k.shape[1]
    batch = q.shape[0] if of_q is None else of_q.shape[0] - 1
    pairs = zip(_lengths(q, of_q, batch), _lengths(k, of_k, batch), strict=True)
    return pages * q.shape[-2] * sum(queries * keys for queries, keys in pairs)


def _forward(q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *rest: Any, **options: Any) -> Any:
    """Counts the two matmuls Q·Kᵀ and P·V."""
    named, settings = dict(zip(read_names(names).tensors, extras, strict=True), q=q, k=k), Settings(*rest)
    depth = k.shape[-1] + (named["k_rope"].shape[-1] if _has(named, settings, "k_rope") else 0)
    return 2 * _scores(named, settings) * (depth + v.shape[-1])


def _backward(tensors: Sequence[Tensor], names: str, wanted: str, *rest: Any, **options: Any) -> Any:
    """Counts three matmuls over the head dim of q (Q·Kᵀ, dQ and dK), and two over that of v (dP and dV)."""
    named = dict(zip(read_names(names).tensors, tensors, strict=True))
    return 2 * _scores(named, Settings(*rest)) * (3 * named["q"].shape[-1] + 2 * named["v"].shape[-1])


def register_flop_formulas() -> None:
    register_flop_formula(torch.ops.attnjit.forward, get_raw=True)(_forward)
    register_flop_formula(torch.ops.attnjit.backward, get_raw=True)(_backward)


def register_flop_formula_into() -> None:
    """Registers the formula of the operator that takes an output before the arguments of forward."""
    register = register_flop_formula(torch.ops.attnjit.forward_into, get_raw=True)
    register(lambda out, *arguments, **options: _forward(*arguments))
