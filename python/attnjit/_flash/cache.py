"""Attention to a cache, after appending to it as flash-attn does."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

import attnjit
from attnjit._arguments import whole
from attnjit._flash.calls import attend
from attnjit._flash.rotary import positions_from, rotated
from attnjit.torch import append


class NewRows(NamedTuple):
    k: Tensor | None
    v: Tensor | None
    boundaries: Tensor | None = None


class Rotary(NamedTuple):
    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    # This is the position of each sequence's first new row, if that is not its place in the cache.
    starts: Tensor | None = None


def _check_room(
    cache: Tensor,
    new: Tensor,
    lengths: int | Tensor,
    boundaries: Tensor | None,
    page_table: Tensor | None,
    cos: Tensor | None,
) -> None:
    """Refuses an append past the end, unless that would mean waiting for a GPU to tell the lengths."""
    if isinstance(lengths, Tensor) and not _is_on_the_host(lengths):
        return
    if boundaries is None:
        rows = new.shape[1]
    elif _is_on_the_host(boundaries):
        rows = boundaries.diff()
    else:
        rows = -(-len(new) // max(len(boundaries) - 1, 1))  # The longest sequence has at least the mean.
    ends = lengths.long() + rows if isinstance(lengths, Tensor) else lengths + rows
    end = max(ends.flatten().tolist(), default=0) if isinstance(ends, Tensor) else ends
    room = cache.shape[1] * (1 if page_table is None else page_table.shape[-1])
    if end > room:
        raise attnjit.UsageError(f"with the new keys a sequence has {end}, but the cache has room for {room}")
    if cos is not None and end > len(cos):
        raise attnjit.UsageError(f"with the new keys the cache has {end}, but rotary_cos has {len(cos)} positions")


def _is_on_the_host(tensor: Tensor) -> bool:
    return bool(tensor.is_cpu and type(tensor) is Tensor and not torch.compiler.is_compiling())


def _rows_as_pages(packed: Tensor, rows: int, new: NewRows, lengths: int | Tensor | None) -> Tensor:
    """Returns a page table for a cache with the boundaries `packed`. Nothing is appended to its entries of -1."""
    if new.k is not None and isinstance(lengths, Tensor) and _is_on_the_host(lengths):
        ends = lengths + (new.k.shape[1] if new.boundaries is None else new.boundaries.diff())
        if (ends > packed.diff()).any():
            raise attnjit.UsageError("with the new keys a sequence is longer than cu_seqlens_k has room for")
    pages = packed[:-1, None] + torch.arange(rows, dtype=packed.dtype, device=packed.device)
    return pages.where(pages < packed[1:, None], -1)


def with_cache(
    q: Tensor,
    cache: tuple[Tensor, Tensor],
    new: NewRows,
    rotary: Rotary,
    lengths: int | Tensor | None,
    batch_indices: Tensor | None,
    page_table: Tensor | None,
    **options: Any,
) -> Any:
    """Appends the `new` keys and values after the first `lengths` rows of the cache, and attends to old and new."""
    boundaries = options.get("cu_seqlens_q")
    batch = len(q) if boundaries is None else len(boundaries) - 1
    if new.k is not None and options.get("cu_seqlens_k") is not None and page_table is None:
        page_table = _rows_as_pages(options.pop("cu_seqlens_k"), len(cache[0]), new, lengths)
        cache = cache[0][:, None], cache[1][:, None]
    if batch_indices is not None:
        # Without pages, each sequence of the cache is one large page.
        page_table = batch_indices[:, None] if page_table is None else page_table[batch_indices]
    elif page_table is None and cache[0].dim() == 4 and len(cache[0]) > batch:
        cache = cache[0][:batch], cache[1][:batch]
    if new.k is not None and lengths is not None:
        _check_room(cache[0], new.k, lengths, new.boundaries, page_table, rotary.cos if rotary.starts is None else None)
    if isinstance(lengths, int):
        lengths = torch.full((batch,), whole("cache_seqlens", lengths), dtype=torch.int32, device=q.device)

    if new.k is None and new.v is None:
        if rotary.cos is not None or rotary.sin is not None:
            raise ValueError("a rotary embedding needs new keys and values")
        return attend(q, *cache, seqlens_k=lengths, page_table=page_table, **options)
    # As in flash-attn, a call that appends has no gradient.
    with torch.no_grad():
        q, lengths = _append(q, cache, new, rotary, lengths, page_table, options)
        return attend(q, *cache, seqlens_k=lengths, page_table=page_table, **options)


def _append(
    q: Tensor,
    cache: tuple[Tensor, Tensor],
    new: NewRows,
    rotary: Rotary,
    lengths: Tensor | None,
    page_table: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    """Returns q, rotated if the keys are, and the new lengths."""
    if new.k is None or new.v is None or lengths is None:
        raise ValueError("appending needs all of k, v and cache_seqlens")
    # Rows that are already in 8 bits survive the round trip exactly.
    k, v = (rows.bfloat16() if rows.itemsize == 1 else rows for rows in (new.k, new.v))
    ends = lengths + (k.shape[1] if new.boundaries is None else new.boundaries.diff())
    places: dict[str, Any] = {"cu_seqlens_q": new.boundaries, "page_table": page_table}
    cos, sin, interleaved, starts = rotary
    if cos is None and sin is None:
        append(*cache, k, v, ends, **places)
        return q, ends
    if cos is None or sin is None:
        raise ValueError("a rotary embedding needs both rotary_cos and rotary_sin")

    cos, sin = (table.bfloat16() if table.itemsize == 1 else table for table in (cos, sin))
    places |= {"cos": cos, "sin": sin, "interleaved": interleaved}
    places["positions"] = None if starts is None else positions_from(starts, k, new.boundaries)
    # Without a mask that depends on positions, all queries are rotated as the first new key is.
    boundaries = options.get("cu_seqlens_q")
    advances = options["causal"] or options["window"] != (-1, -1) or bool(options.get("chunk"))
    matches_keys = boundaries is new.boundaries and q.shape[:-2] == k.shape[:-2] and q.dtype == k.dtype
    if matches_keys and (advances or (boundaries is None and q.shape[1] == 1)):
        return append(*cache, k, v, ends, q=q, **places), ends
    append(*cache, k, v, ends, **places)
    positions = positions_from(lengths if starts is None else starts, q, boundaries, step=int(advances))
    return rotated(q, cos, sin, positions, interleaved), ends
