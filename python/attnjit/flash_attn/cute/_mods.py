"""Version 4's score_mod, mask_mod and block sparsity, as options of `attention`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._block_states import Lists, block_states

_USUAL_BLOCKS = (128, 128)


class _Sequences:
    """The lengths and offsets of one side's sequences. They are tensors, so that a new length causes no compile."""

    def __init__(self, batch: int, x: Tensor, boundaries: Tensor | None, used: Tensor | None, pages: int = 1) -> None:
        self.room: int = x.shape[-3] * pages
        whole = torch.full((batch,), self.room, dtype=torch.int32, device=x.device)
        self.lengths = used if used is not None else whole if boundaries is None else boundaries.diff()
        self.offsets = boundaries

    def offset(self, b: Any) -> Any:
        return 0 if self.offsets is None else self.offsets[b]

    def longest(self, hint: int | None) -> int:
        """Packed sequences without a `hint` make this wait for the GPU."""
        if self.offsets is None:
            return self.room
        return int(max(self.lengths.tolist(), default=0)) if hint is None else hint


def _sides(q: Tensor, k: Tensor, options: dict[str, Any]) -> tuple[_Sequences, _Sequences]:
    of_q, table = options.get("cu_seqlens_q"), options.get("page_table")
    batch, pages = len(q) if of_q is None else len(of_q) - 1, 1 if table is None else table.shape[-1]
    queries = _Sequences(batch, q, of_q, options.get("seqlens_q"))
    return queries, _Sequences(batch, k, options.get("cu_seqlens_k"), options.get("seqlens_k"), pages)


def functions(
    q: Tensor,
    k: Tensor,
    options: dict[str, Any],
    mods: dict[str, Callable[..., Any] | None],
    auxiliaries: tuple[Sequence[Tensor] | None, Sequence[Any] | None],
) -> dict[str, Any]:
    """Adapts each of `mods` that is given. They take the query's row, where attnjit's functions get its position."""
    queries, keys = _sides(q, k, options)
    is_shifted = options["causal"] or options["window"] != (-1, -1)
    tensors, scalars = auxiliaries

    def adapted(mod: Callable[..., Any]) -> Callable[..., Any]:
        if "cutlass" in getattr(getattr(mod, "__code__", None), "co_filename", ""):
            raise NotImplementedError(
                f"{mod.__name__} is written in the CuTe DSL, which attnjit can't run; write it with PyTorch's functions"
            )

        def function(*arguments: Any) -> Any:
            *score, b, h, position, kv = arguments
            info = SimpleNamespace(seqlen_q=queries.lengths[b], seqlen_k=keys.lengths[b])
            info.offset_q, info.offset_k = queries.offset(b), keys.offset(b)
            row = position - (info.seqlen_k - info.seqlen_q) if is_shifted else position
            return mod(*score, b, h, row, kv, info, tensors, *([tuple(scalars)] if scalars else []))

        return function

    given = {name: adapted(mod) for name, mod in mods.items() if mod is not None}
    return {"align": "bottom-right" if is_shifted else "top-left", **given}


def _with_batch_axis(lists: Lists, blocks: Any, widths: Tensor, rows: int, columns: int) -> Lists:
    """Spreads out packed lists, in which each row of blocks has room for its sequence's number of `widths`."""
    counts, indices = lists
    if counts is None or indices is None:
        return lists
    first, end = blocks.cu_total_m_blocks[:-1, None], blocks.cu_total_m_blocks[1:, None]
    offsets = getattr(blocks, "cu_block_idx_offsets", None)
    row, column = (torch.arange(n, device=counts.device) for n in (rows, columns))
    starts = (first * widths[:, None] if offsets is None else offsets[:-1, None]) + row * widths[:, None]

    def pick(x: Tensor, places: Tensor) -> Tensor:
        return torch.nn.functional.pad(x, (0, 1))[:, places.clamp(max=x.shape[1])].transpose(0, 1)

    return pick(counts, (first + row).where(first + row < end, counts.shape[1])), pick(
        indices, starts[..., None] + column
    )


def sparsity(
    blocks: Any, q: Tensor, k: Tensor, options: dict[str, Any], hints: tuple[int | None, int | None]
) -> dict[str, Any]:
    """`blocks` has the fields of version 4's BlockSparseTensorsTorch, and `hints` are max_seqlen_q and max_seqlen_k."""
    queries, keys = _sides(q, k, options)
    lengths = queries.longest(hints[0]), keys.longest(hints[1])
    is_packed = getattr(blocks, "cu_total_m_blocks", None) is not None
    given = getattr(blocks, "block_size", None)
    sizes = given or _USUAL_BLOCKS
    rows, columns = (-(-length // size) for length, size in zip(lengths, sizes, strict=True))
    if given is None and blocks.mask_block_cnt.shape[-1] != (
        (-(-queries.lengths // sizes[0])).sum() if is_packed else rows
    ):
        raise ValueError(f"block_sparse_tensors needs a block_size, since its blocks are not {_USUAL_BLOCKS}")
    partial, visible = (blocks.mask_block_cnt, blocks.mask_block_idx), (blocks.full_block_cnt, blocks.full_block_idx)
    if is_packed:
        widths = -(-keys.lengths // sizes[1])
        partial, visible = (_with_batch_axis(each, blocks, widths, rows, columns) for each in (partial, visible))
    states, size = block_states(partial, visible, sizes, lengths)
    return {"block_mask": states, "block_size": size}
