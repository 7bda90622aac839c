"""What the two versions of flash-attn's functions share."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch import append, attention
from attnjit.torch._options import sides, whole


def refuse(**arguments: Any) -> None:
    """Raises NotImplementedError if any of the arguments is not None."""
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"attnjit can't honour {name}")


def common(
    scale: float | None, causal: bool, window: tuple[int, int], softcap: float, splits: int = 0
) -> dict[str, Any]:
    left, right = sides(window)
    return {
        "scale": scale,
        "causal": causal,
        "window": (max(left, -1), max(right, -1)),
        "softcap": max(softcap or 0.0, 0.0),
        "schedule": f"splits={splits}" if splits and splits > 0 else "",
    }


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


def _positions(starts: Tensor, new: Tensor, boundaries: Tensor | None) -> Tensor:
    """Returns the position of each new row, given that of each sequence's first."""
    rows = torch.arange(new.shape[-3], device=new.device)
    if boundaries is None:
        return starts[:, None] + rows
    sequences = torch.bucketize(rows, boundaries[1:-1].long(), right=True)
    return rows + (starts - boundaries[:-1])[sequences]


def with_cache(
    q: Tensor,
    cache: tuple[Tensor, Tensor],
    new: tuple[Tensor | None, Tensor | None],
    rotary: tuple[Tensor | None, Tensor | None, bool],
    lengths: int | Tensor | None,
    batch_indices: Tensor | None,
    page_table: Tensor | None,
    rotary_starts: Tensor | None = None,
    **options: Any,
) -> Any:
    """Appends the `new` keys and values after the first `lengths` rows of the cache, and attends to old and new.

    `rotary_starts` gives the position of each sequence's first new row, if that is not its place in the cache.
    """
    (k, v), (cos, sin, interleaved), boundaries = new, rotary, options.get("cu_seqlens_q")
    batch = len(q) if boundaries is None else len(boundaries) - 1
    if batch_indices is not None:
        # Without pages, each sequence of the cache is one large page.
        page_table = batch_indices[:, None] if page_table is None else page_table[batch_indices]
    elif page_table is None and len(cache[0]) > batch:
        cache = cache[0][:batch], cache[1][:batch]
    if k is not None and lengths is not None:
        _check_room(cache[0], k, lengths, boundaries, page_table, cos if rotary_starts is None else None)
    if isinstance(lengths, int):
        lengths = torch.full((batch,), whole("cache_seqlens", lengths), dtype=torch.int32, device=q.device)

    if k is not None or v is not None:
        if k is None or v is None or lengths is None:
            raise ValueError("appending needs all of k, v and cache_seqlens")
        at_own_positions = (
            options["causal"] or options["window"] != (-1, -1) or (boundaries is None and q.shape[1] == 1)
        )
        if cos is not None and not at_own_positions:
            refuse(rotary_cos_with_several_queries_and_no_mask=cos)
        lengths = lengths + (k.shape[1] if boundaries is None else boundaries.diff())
        rotation: dict[str, Any] = {}
        if cos is not None or sin is not None:
            positions = None if rotary_starts is None else _positions(rotary_starts, k, boundaries)
            rotation = {"cos": cos, "sin": sin, "interleaved": interleaved, "q": q, "positions": positions}
        rotated = append(*cache, k, v, lengths, cu_seqlens_q=boundaries, page_table=page_table, **rotation)
        q = q if rotated is None else rotated
    elif cos is not None or sin is not None:
        raise ValueError("a rotary embedding needs new keys and values")
    return attention(q, *cache, seqlens_k=lengths, page_table=page_table, **options)
