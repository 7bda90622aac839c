"""Version 4's score_mod, mask_mod and block sparsity, as options of `attention`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._block_states import block_states

_USUAL_BLOCKS = (128, 128)


class _Sequences:
    """The lengths and offsets of one side's sequences. They are tensors, so that a new length causes no compile."""

    def __init__(self, batch: int, x: Tensor, boundaries: Tensor | None, used: Tensor | None, pages: int = 1) -> None:
        whole = torch.full((batch,), x.shape[-3] * pages, dtype=torch.int32, device=x.device)
        self.lengths = used if used is not None else whole if boundaries is None else boundaries.diff()
        self.offsets = boundaries

    def offset(self, b: Any) -> Any:
        return 0 if self.offsets is None else self.offsets[b]


def functions(
    q: Tensor,
    k: Tensor,
    options: dict[str, Any],
    mods: dict[str, Callable[..., Any] | None],
    auxiliaries: tuple[Sequence[Tensor] | None, Sequence[Any] | None],
) -> dict[str, Any]:
    """Adapts each of `mods` that is given. They take the query's row, where attnjit's functions get its position."""
    of_q, table = options.get("cu_seqlens_q"), options.get("page_table")
    batch, pages = len(q) if of_q is None else len(of_q) - 1, 1 if table is None else table.shape[-1]
    queries = _Sequences(batch, q, of_q, options.get("seqlens_q"))
    keys = _Sequences(batch, k, options.get("cu_seqlens_k"), options.get("seqlens_k"), pages)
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


def sparsity(blocks: Any, q: Tensor, k: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """`blocks` has the fields of version 4's BlockSparseTensorsTorch."""
    if getattr(blocks, "cu_total_m_blocks", None) is not None:
        raise NotImplementedError("attnjit takes block_sparse_tensors only with an axis for the batch, and not packed")
    table = options.get("page_table")
    lengths = q.shape[-3], k.shape[-3] * (1 if table is None else table.shape[-1])
    sizes = getattr(blocks, "block_size", None)
    if sizes is None and blocks.mask_block_cnt.shape[-1] != -(-lengths[0] // _USUAL_BLOCKS[0]):
        raise ValueError(f"block_sparse_tensors needs a block_size, since its blocks are not {_USUAL_BLOCKS}")
    lists = (blocks.mask_block_cnt, blocks.mask_block_idx), (blocks.full_block_cnt, blocks.full_block_idx)
    states, size = block_states(*lists, sizes or _USUAL_BLOCKS, lengths)
    return {"block_mask": states, "block_size": size}
