"""The backend ATTNJIT, for every layer but those of latent attention."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.distributed.parallel_state import get_dcp_group
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionType
from vllm.v1.attention.ops.dcp import cp_lse_ag_out_rs, dcp_a2a_lse_reduce

import attnjit
from attnjit._engines import Launch, compile_up_to, launch, lse_beside, sized
from attnjit.torch._kernels import Settings, has_kernels_for, widest_head
from attnjit.vllm import caches
from attnjit.vllm.batches import Batch, BatchBuilder, largest_batch

_WIDEST_HEAD = 512


class CommonBackend(AttentionBackend):
    """What all of attnjit's backends declare."""

    forward_includes_kv_cache_update = False

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return not torch.cuda.is_available() or has_kernels_for(torch.device("cuda", torch.cuda.current_device()))

    @classmethod
    def supports_dtype(cls, dtype: torch.dtype) -> bool:
        device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
        return dtype in cls.supported_dtypes and widest_head(device, dtype) > 0


class AttnjitBackend(CommonBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes: ClassVar = caches.FLOAT_TYPES + caches.FP8_TYPES + caches.SELF_SCALING_TYPES
    supports_kv_cache_update_bypass = True

    @staticmethod
    def get_name() -> str:
        return "ATTNJIT"

    @staticmethod
    def get_impl_cls() -> type[AttnjitImpl]:
        return AttnjitImpl

    @staticmethod
    def get_builder_cls() -> type[BatchBuilder]:
        return BatchBuilder

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        if spec.state_content_bytes is not None or not spec.kv_quant_mode.is_per_token_head:
            return spec
        return replace(spec, state_content_bytes=spec.head_size + spec.head_size_v + caches.TOKEN_DESCALE_BYTES)

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size <= _WIDEST_HEAD

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return head_size_v <= _WIDEST_HEAD

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in tuple(AttentionType)

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_combination(cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: Any, *others: Any) -> str | None:
        is_plain = kv_cache_dtype in (None, "auto")
        if dtype == torch.float32 and (head_size > _WIDEST_HEAD // 2 or not is_plain):
            return "float32 needs a cache of float32, and a head size of at most 256"
        if kv_cache_dtype in ("float16", "bfloat16") and dtype != getattr(torch, kv_cache_dtype):
            return "a cache of 16 bits must have the model's type"
        if kv_cache_dtype in caches.SELF_SCALING_TYPES and head_size % 4:
            return "a descale for each token needs a head size that is a multiple of 4"
        return None


class AttnjitImpl(AttentionImpl[Batch]):
    can_return_lse_for_decode = True
    supports_dcp = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads or num_heads, head_size
        self.scale, self.kv_cache_dtype, self.attn_type = float(scale), kv_cache_dtype, attn_type
        self.kv_sharing_target_layer_name, self.sinks = kv_sharing_target_layer_name, sinks
        self._config, self._slopes = get_current_vllm_config(), alibi_slopes
        self._has_cache = attn_type not in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        if self.dcp_world_size > 1 and (
            sliding_window or alibi_slopes is not None or attn_type != AttentionType.DECODER
        ):
            raise NotImplementedError(
                "with decode-context parallelism, attnjit takes only decoders' layers with no window and no ALiBi"
            )

        reach = -1 if sliding_window is None else sliding_window - 1
        plain = Settings(
            left=reach, scale=self.scale, softcap=float(logits_soft_cap or 0), batch_invariant=envs.VLLM_BATCH_INVARIANT
        )
        self._causal, self._both_ways = plain._replace(causal=True), plain._replace(right=reach)
        self._as_told = self._both_ways._replace(mask_function="kv <= q || !is_causal[b]")
        self._cache: Tensor | None = None
        self._pools: dict[str, Tensor] = {}
        self._by_head: dict[str, Tensor] = {}

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        if self._by_head and self.sinks is not None:
            self._by_head["sinks"].copy_(self.sinks.detach())

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if not (self._has_cache and kv_cache.numel()):
            return
        if kv_cache is not self._cache:
            self._bind(layer, kv_cache)
        if len(key) != len(slot_mapping):
            key, value = key[: len(slot_mapping)], value[: len(slot_mapping)]
        attnjit.append({"new_k": key, "new_v": value, "slot_mapping": slot_mapping, **self._pools})

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("attnjit doesn't quantise its output")
        if attn_metadata is None:
            return output.zero_()
        if self._has_cache and kv_cache is not self._cache:
            self._bind(layer, kv_cache)
        if not self._has_cache:
            self._attend_to_own_rows(launch, attn_metadata, q=query, k=key, v=value, o=output)
        elif attn_metadata.context_lens is None:
            self._attend_to_cache(launch, attn_metadata, query, output)
        else:
            self._attend_across_ranks(attn_metadata, query, key, value, output)
        return output

    def _call(self, run: Launch, batch: Batch, tensors: dict[str, Any]) -> None:
        tensors.update(self._by_head)
        if isinstance(batch.causal, Tensor):
            return run(self._as_told, tensors | {"is_causal": batch.causal})
        return run(
            self._causal if batch.causal and self.attn_type == AttentionType.DECODER else self._both_ways, tensors
        )

    def _attend_to_cache(self, run: Launch, batch: Batch, q: Tensor, o: Tensor) -> None:
        self._call(run, batch, {"q": q, "o": o, **self._pools, **batch.pages()})

    def _attend_to_own_rows(self, run: Launch, batch: Batch, **tensors: Tensor) -> None:
        self._call(run, batch, tensors | {"cu_seqlens_q": batch.query_start_loc, "cu_seqlens_k": batch.query_start_loc})

    def _attend_to_context(self, run: Launch, batch: Batch, q: Tensor) -> tuple[Tensor, Tensor]:
        """All of a rank's earlier keys come before the queries, so they need no mask."""
        o, lse = q.new_empty(*q.shape[:2], self._pools["v"].shape[-1]), lse_beside(q)
        pages = batch.pages() | {"seqlens_k": batch.context_lens}
        run(self._both_ways, {"q": q, "o": o, "lse": lse, **self._pools, **pages})
        return o, lse

    def _attend_across_ranks(self, batch: Batch, q: Tensor, k: Tensor, v: Tensor, o: Tensor) -> None:
        """Each rank attends to its share of the earlier keys for all ranks' heads, and to the new keys for its own."""
        group = get_dcp_group()
        combine = dcp_a2a_lse_reduce if self._config.parallel_config.dcp_comm_backend == "a2a" else cp_lse_ag_out_rs
        earlier, earlier_lse = self._attend_to_context(launch, batch, group.all_gather(q.contiguous(), dim=1))
        earlier, earlier_lse = combine(earlier, earlier_lse.T, group, return_lse=True)
        lse = lse_beside(q)
        self._attend_to_own_rows(launch, batch, q=q, k=k, v=v, o=o, lse=lse)
        attnjit.merge({"o_a": o, "lse_a": lse, "o_b": earlier.contiguous(), "lse_b": earlier_lse.T, "o": o})

    def _bind(self, layer: Any, cache: Tensor) -> None:
        self._cache, self._pools = cache, caches.pools(cache, self.kv_cache_dtype, layer, self.head_size)

    def compile_for(self, layer: Any, cache: Tensor, device: torch.device) -> None:
        """Compiles every kernel for a cache of this shape, which holds no data."""
        given = {"sinks": self.sinks, "alibi_slopes": self._slopes}
        self._by_head = self._by_head or {
            name: torch.as_tensor(each).detach().to(device, torch.float32, copy=True)
            for name, each in given.items()
            if each is not None
        }
        warm, batch = compile_up_to(device), largest_batch(self._config, cache.shape[2])
        q, k, v, o = self._largest_rows(batch, layer.dtype, layer.head_size_v)
        if not self._has_cache:
            return self._attend_to_own_rows(warm, batch, q=q, k=k, v=v, o=o)
        self._bind(layer, cache)
        warm(None, {"new_k": k, "new_v": v, "slot_mapping": batch.slot_mapping, **self._pools})
        masks = [True, False, batch.seq_lens] if self._config.attention_config.use_non_causal else [True]
        for masked in (replace(batch, causal=mask) for mask in masks):
            if self.dcp_world_size == 1:
                self._attend_to_cache(warm, masked, q, o)
            else:
                self._attend_to_own_rows(warm, masked, q=q, k=k, v=v, o=o)
        if self.dcp_world_size > 1:
            self._attend_to_context(warm, batch, q.repeat(1, self.dcp_world_size, 1))
            warm(None, {"o_a": o, "lse_a": lse_beside(q), "o_b": o, "lse_b": lse_beside(q), "o": o})

    def _largest_rows(self, batch: Batch, dtype: torch.dtype, head_size_v: int) -> list[Tensor]:
        """Returns q, k, v and o."""
        heads, columns = (self.num_heads, self.num_kv_heads), (self.head_size, head_size_v)
        shapes = (heads[0], columns[0]), (heads[1], columns[0]), (heads[1], columns[1]), (heads[0], columns[1])
        return [sized(batch.num_actual_tokens, *shape, dtype=dtype) for shape in shapes]
