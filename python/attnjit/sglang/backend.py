"""The backend "attnjit". SGLang's pools write the cache, and this reads it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.mem_cache.memory_pool import KVWriteLoc, window_write_locs
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec
from torch import Tensor

from attnjit._engines import Launch, compile_up_to, launch, sized
from attnjit.sglang.batches import Batch, BatchBuilder
from attnjit.torch._kernels import Settings, widest_head

_POOL_TYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
)
_TREE_MASK = "first = seqlens_k[b] - {drafts}; kv < first || tree[b, q - first, kv - first]"


def _objection(runner: Any) -> str | None:
    """Says what attnjit lacks for this server, if anything."""
    reasons = {
        f"{runner.dtype} on this GPU": not widest_head(runner.req_to_token_pool.req_to_token.device, runner.dtype),
        f"a cache of {runner.kv_cache_dtype_str}": (
            runner.kv_cache_dtype not in _POOL_TYPES or "mxfp" in runner.kv_cache_dtype_str
        ),
        "a unified memory pool": runner.runner_ids.is_translating,
        "context parallelism": get_parallel().attn_dcp_size > 1 or get_parallel().attn_cp_size > 1,
        "a draft model; name another in --speculative-draft-attention-backend": runner.is_draft_worker,
        "a model with an indexer": getattr(runner.model_config.hf_text_config, "index_topk", None) is not None,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class _Layer:
    """The settings and the constant tensors of one layer's calls."""

    def __init__(self, layer: Any, chunk: int, drafts: int) -> None:
        if layer.logit_cap and layer.logit_capping_method != "tanh":
            raise NotImplementedError(f"attnjit can't cap logits by {layer.logit_capping_method}")
        if layer.window_anchor_at_start or (layer.xai_temperature_len or 0) > 0:
            raise NotImplementedError(
                "attnjit has neither anchored windows nor a temperature that follows the position"
            )
        causal = not layer.is_cross_attention and layer.attn_type == AttentionType.DECODER
        reach = -1 if layer.is_cross_attention else layer.sliding_window_size
        self.settings = Settings(
            causal,
            left=reach,
            right=-1 if causal else reach,
            chunk=chunk if layer.use_irope else 0,
            scale=float(layer.scaling),
            softcap=float(layer.logit_cap or 0),
            batch_invariant=get_exec().deterministic.enable_deterministic_inference,
        )
        self.with_tree = self.settings._replace(mask_function=_TREE_MASK.format(drafts=drafts))
        self.pools: dict[str, Tensor] = {}
        self.has_window_pool = False


class AttnjitBackend(AttentionBackend):
    def __init__(self, model_runner: Any) -> None:
        super().__init__()
        runner = self._runner = model_runner
        if objection := _objection(runner):
            raise ValueError(f"the attention backend attnjit doesn't support {objection}")
        self.req_to_token_pool, self.token_to_kv_pool = runner.req_to_token_pool, runner.token_to_kv_pool
        self.runner_ids, self.kv_cache_dtype = runner.runner_ids, runner.kv_cache_dtype
        self._device = runner.req_to_token_pool.req_to_token.device
        self._drafts = get_spec().speculative_num_draft_tokens or 0
        self._builder = BatchBuilder(runner, self._drafts, (get_spec().speculative_eagle_topk or 0) > 1)
        self._layers: dict[Any, _Layer] = {}

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self.forward_metadata = self._builder.build(forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self._buffers = self._builder.largest(max_bs, max_num_tokens, self._device)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        self.forward_metadata = self._builder.build(forward_batch).copy_into(self._buffers)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> Tensor:
        for name, value in others.items():
            if value is not None and value is not False:
                raise NotImplementedError(f"the attention backend attnjit doesn't take {name}")
        batch, heads = self.forward_metadata, layer.tp_q_head_num
        is_latent = (
            self._runner.use_mla_backend
            and layer.qk_head_dim == self.token_to_kv_pool.get_key_buffer(layer.layer_id).shape[-1]
        )
        tensors = {"q": q.view(len(q), heads, -1), "q_rope": q_rope, "sinks": None if sinks is None else sinks.float()}
        tensors["o"] = q.new_empty(len(q), heads, layer.v_head_dim)
        own = self._layers.get(layer) or self._start(layer, tensors, is_latent)

        if save_kv_cache and k is not None:
            self._store(layer, forward_batch, k, k_rope if is_latent else v, is_latent)
        if own.pools and (save_kv_cache or is_latent or k is None or not _is_fresh(forward_batch)):
            self._attend_to_cache(launch, layer, own, batch, tensors)
        elif _is_fresh(forward_batch):
            # No pool has to hold the keys of a prompt that is attended to at once.
            self._attend_to_own_rows(launch, own, batch, tensors | {"k": k, "v": v})
        else:
            raise NotImplementedError(
                "attnjit can't attend to a latent cache with keys that are expanded for each head"
            )
        return tensors["o"].flatten(1)

    forward_decode = forward_extend

    def _store(self, layer: Any, forward_batch: Any, k: Tensor, other: Tensor | None, is_latent: bool) -> None:
        windows = window_write_locs(self.runner_ids, self.forward_metadata.window_slots)
        pool, slots = (
            self.kv_layers.layer(layer.layer_id),
            KVWriteLoc.for_layer(forward_batch, layer, window_locs=windows),
        )
        if not is_latent:
            pool.store(
                layer, slots, k, other, *((layer.k_scale, layer.v_scale) if self.kv_cache_dtype.itemsize == 1 else ())
            )
        elif other is None:
            pool.store(layer, slots, k, k)
        else:
            pool.store_mla(layer, slots, k, other)

    def _attend_to_cache(self, run: Launch, layer: Any, own: _Layer, batch: Batch, tensors: dict[str, Any]) -> None:
        table = batch.window_table if own.has_window_pool else batch.table
        tensors = {**tensors, **own.pools, "cu_seqlens_q": batch.boundaries, "page_table": table}
        if layer.is_cross_attention:
            tensors["seqlens_k"] = batch.encoder_lengths
        else:
            tensors |= {"seqlens_k": batch.lengths, "leftpad_k": batch.encoder_lengths, "tree": batch.tree}
        run(own.settings if tensors.get("tree") is None else own.with_tree, tensors)

    def _attend_to_own_rows(self, run: Launch, own: _Layer, batch: Batch, tensors: dict[str, Any]) -> None:
        run(own.settings, tensors | {"cu_seqlens_q": batch.boundaries, "cu_seqlens_k": batch.boundaries})

    def _pools(self, layer: Any, is_latent: bool) -> dict[str, Tensor]:
        def in_pages(rows: Tensor) -> Tensor:
            size = self._runner.page_size
            return rows[: len(rows) // size * size].unflatten(0, (-1, size))

        stored = self.kv_layers.read(layer.layer_id)
        if stored.key().dim() != 3:
            raise NotImplementedError("attnjit reads only pools of the shape [slots, heads, head_dim]")
        k = in_pages(stored.key())
        pools = {"k": k, "v": k[..., : layer.v_head_dim] if is_latent else in_pages(stored.value())}
        if k.itemsize == 1 and not is_latent and layer.k_scale is not None:
            pools |= {"k_descale": layer.k_scale, "v_descale": layer.v_scale}
        return pools

    def _start(self, layer: Any, first: dict[str, Any], is_latent: bool) -> _Layer:
        """Compiles all of a layer's kernels at its first call, which SGLang makes before it takes requests."""
        own = self._layers[layer] = _Layer(layer, self._runner.attention_chunk_size or 0, self._drafts)
        tokens, warm = max(self._runner.max_total_num_tokens, len(first["q"])), compile_up_to(self._device)
        tokens = min(tokens, 2**24 // layer.tp_q_head_num)
        batch = self._builder.largest(len(self.req_to_token_pool.req_to_token), tokens, "meta")
        largest = {
            name: x if x is None or x.dim() == 1 else sized(tokens, *x.shape[1:], dtype=x.dtype)
            for name, x in first.items()
        }
        if is_latent or not self._runner.use_mla_backend:
            own.pools = self._pools(layer, is_latent)
            own.has_window_pool = batch.window_table is not None and self._is_in_window_pool(layer)
            for each in (batch, replace(batch, tree=None)):
                self._attend_to_cache(warm, layer, own, each, largest)
        if not is_latent and not layer.is_cross_attention:
            widths = {"k": layer.qk_head_dim, "v": layer.v_head_dim}
            rows = {name: sized(tokens, layer.tp_k_head_num, n, dtype=first["q"].dtype) for name, n in widths.items()}
            self._attend_to_own_rows(warm, own, batch, largest | rows)
        return own

    def _is_in_window_pool(self, layer: Any) -> bool:
        return bool(
            self.kv_layers.route(layer.layer_id).sub_pool == self.runner_ids.sub_pool_name(IdSpaceKind.SLIDING_WINDOW)
        )


def _is_fresh(batch: Any) -> bool:
    """Whether all of each sequence's keys are new in this step."""
    return bool(batch.forward_mode.is_extend_without_speculative() and not any(batch.extend_prefix_lens_cpu))
