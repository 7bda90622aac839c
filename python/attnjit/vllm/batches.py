"""What a step's batch looks like to the kernels, and how large one can be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from vllm.distributed.parallel_state import get_dcp_world_size_and_rank
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder, CommonAttentionMetadata
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.kv_cache_interface import compute_layer_kv_cache_shape_bytes

from attnjit._engines import sized


@dataclass
class Batch:
    """These are vLLM's own buffers, which keep their addresses for the replays of a graph."""

    num_actual_tokens: int
    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    # A tensor says for each sequence whether it is causal.
    causal: bool | Tensor = True
    max_query_len: int = 0
    max_seq_len: int = 0
    # Under decode-context parallelism, this rank holds this many of each sequence's earlier keys.
    context_lens: Tensor | None = None

    def pages(self) -> dict[str, Tensor]:
        return {"cu_seqlens_q": self.query_start_loc, "seqlens_k": self.seq_lens, "page_table": self.block_table}


def largest_batch(config: Any, page_size: int) -> Batch:
    """Returns a batch that holds no data, and is at least as large as any that this engine can make."""
    # A batch is padded to the size of a graph.
    padded = config.compilation_config.max_cudagraph_capture_size or 0
    tokens = max(config.scheduler_config.max_num_batched_tokens, padded)
    sequences = max(config.scheduler_config.max_num_seqs, padded)
    # vLLM rounds the width of a block table up.
    pages = 2 * -(-config.model_config.max_model_len // page_size) + 128
    slots, lengths = sized(tokens, dtype=torch.int64), sized(sequences)
    return Batch(tokens, sized(sequences + 1), lengths, sized(sequences, pages), slots, context_lens=lengths)


def compile_layers(config: Any, spec: Any, names: list[str], device: torch.device) -> None:
    """Compiles every kernel of these layers. vLLM makes a builder for them when it knows the size of their cache."""
    layers = config.compilation_config.static_forward_context
    pages, *page = compute_layer_kv_cache_shape_bytes(spec, config.cache_config.num_gpu_blocks or 1)
    # Which kernel reads a pool depends on the memory that it spans, and a layout may put other layers in between.
    sharing = 1 if str(config.cache_config.kv_cache_layout).startswith("L") else len(names)
    cache = sized(pages, sharing, *page, dtype=torch.uint8)[:, 0].view(spec.dtype)
    for layer in (layers[name] for name in names):
        for impl in layer.impl.get_impl_variants():
            if hasattr(impl, "compile_for"):
                impl.compile_for(layer, cache, device)


class BatchBuilder(AttentionMetadataBuilder[Batch]):
    """The kernels plan each call on the GPU, so there is next to nothing to build."""

    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_update_block_table = True
    batch_type = Batch

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        compile_layers(vllm_config, kv_cache_spec, layer_names, device)
        self._ranks, self._rank = get_dcp_world_size_and_rank(kv_cache_spec.dcp_sharded)
        self.supports_draft_decode_metadata_update = self._ranks == 1
        if self._ranks > 1:
            self._context_lens = torch.zeros(
                len(largest_batch(vllm_config, 1).seq_lens), dtype=torch.int32, device=device
            )

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Batch:
        common = common_attn_metadata
        tensors = common.query_start_loc, common.seq_lens, common.block_table_tensor, common.slot_mapping
        batch = self.batch_type(
            common.num_actual_tokens, *tensors, common.causal, common.max_query_len, common.max_seq_len
        )
        if self._ranks > 1:
            run = self.vllm_config.parallel_config.cp_kv_cache_interleave_size
            earlier = (common.seq_lens - common.query_start_loc.diff()).clamp_(min=0)
            batch.context_lens = self._context_lens[: len(earlier)]
            batch.context_lens.copy_(get_dcp_local_seq_lens(earlier, self._ranks, self._rank, run))
        return batch

    def update_block_table(self, metadata: Batch, blk_table: Tensor, slot_mapping: Tensor) -> Batch:
        return replace(metadata, block_table=blk_table, slot_mapping=slot_mapping)

    def update_draft_decode_metadata(self, metadata: Batch) -> None:
        """A batch holds nothing that is derived from the lengths, so it stays right when they change in place."""
