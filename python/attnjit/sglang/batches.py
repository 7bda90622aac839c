"""Turning SGLang's batch into the lengths and page tables that the kernels take."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import torch
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from torch import Tensor
from torch.nn import functional


@dataclass
class Batch:
    boundaries: Tensor
    lengths: Tensor
    table: Tensor
    # If layers with a window have a pool of their own, these are its pages, and the slots in it of the new tokens.
    window_table: Tensor | None = None
    window_slots: Tensor | None = None
    # An encoder's tokens come first in a sequence's pages, and `lengths` includes them.
    encoder_lengths: Tensor | None = None
    # When a tree of drafts is verified, `tree[b, n, m]` says whether draft n sees draft m.
    tree: Tensor | None = None

    def copy_into(self, buffers: Batch) -> Batch:
        """Returns a copy in the corners of larger tensors, whose addresses a graph can keep. Tables stay as wide."""
        copied = {}
        for name in (field.name for field in fields(self)):
            if (own := getattr(self, name)) is not None:
                rows = copied[name] = getattr(buffers, name)[: len(own)]
                (rows[:, : own.shape[1]] if own.dim() == 2 else rows).copy_(own)
        return Batch(**copied)


class BatchBuilder:
    def __init__(self, runner: Any, drafts: int, has_trees: bool) -> None:
        self._slots, self._page_size = runner.req_to_token_pool.req_to_token, runner.page_size
        self._ids, self._drafts, self._has_trees = runner.runner_ids, drafts, has_trees
        self._has_window_pool = runner.token_to_kv_pool.layer_router.routes_to(IdSpaceKind.SLIDING_WINDOW)
        self._has_encoder = runner.model_config.is_encoder_decoder

    def largest(self, sequences: int, tokens: int, device: Any) -> Batch:
        def zeros(is_needed: bool, *shape: int, dtype: torch.dtype = torch.int32) -> Any:
            return torch.zeros(shape, dtype=dtype, device=device) if is_needed else None

        pages = -(-self._slots.shape[1] // self._page_size)
        return Batch(
            zeros(True, sequences + 1),
            zeros(True, sequences),
            zeros(True, sequences, pages),
            zeros(self._has_window_pool, sequences, pages),
            zeros(self._has_window_pool, tokens, dtype=torch.int64),
            zeros(self._has_encoder, sequences),
            zeros(self._has_trees, sequences, self._drafts, self._drafts, dtype=torch.bool),
        )

    def build(self, batch: Any) -> Batch:
        mode, count = batch.forward_mode, batch.batch_size
        lengths, drafts = batch.seq_lens[:count].int(), self._drafts if mode.is_target_verify() else 0
        if mode.is_decode_or_idle() or drafts:
            step = drafts or 1
            boundaries = torch.arange(0, (count + 1) * step, step, dtype=torch.int32, device=lengths.device)
        else:
            boundaries = functional.pad(batch.extend_seq_lens.cumsum(0, dtype=torch.int32), (1, 0))
        is_bounded = batch.seq_lens_cpu is not None and count and not self._has_encoder
        longest = int(batch.seq_lens_cpu[:count].max()) + drafts if is_bounded else None
        first_slots = self._slots[:, : longest : self._page_size][batch.req_pool_indices[:count]]
        built = Batch(boundaries, lengths + drafts if drafts else lengths, self._pages(first_slots))

        if self._has_window_pool:
            built.window_table = self._pages(self._ids.ids_in(IdSpaceKind.SLIDING_WINDOW, first_slots).int())
            if batch.out_cache_loc is not None:
                built.window_slots = self._ids.ids_in(IdSpaceKind.SLIDING_WINDOW, batch.out_cache_loc)
        if self._has_encoder:
            built.encoder_lengths = batch.encoder_lens[:count].int()
            built.lengths = built.lengths + built.encoder_lengths
        if drafts and self._has_trees:
            built.tree = self._tree(batch.spec_info.custom_mask, built.lengths)
        return built

    def _pages(self, first_slots: Tensor) -> Tensor:
        return first_slots if self._page_size == 1 else first_slots // self._page_size

    def _tree(self, mask: Tensor, lengths: Tensor) -> Tensor:
        """SGLang's mask has a row for each draft, with a column for each key, and then the next sequence's rows."""
        places = torch.arange(self._drafts, device=mask.device)
        ends = (self._drafts * lengths.long()).cumsum(0)
        row_ends = ends[:, None] - lengths[:, None] * places.flip(0)
        return mask[(row_ends[..., None] - self._drafts + places).clamp_(0, len(mask) - 1)].bool()
