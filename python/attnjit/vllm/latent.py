"""The backend ATTNJIT_MLA, for latent attention.

vLLM sends a sequence with few queries to `forward_mqa`, which reads the latent cache as it is. For a long prefill it
expands the cache into keys and values of each head, and passes those to the prefill backend.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

import attnjit
from attnjit._engines import Launch, compile_up_to, launch, lse_beside, sized
from attnjit.torch._kernels import Settings
from attnjit.vllm import caches
from attnjit.vllm.attention import CommonBackend
from attnjit.vllm.batches import compile_layers, largest_batch


class AttnjitMLABackend(CommonBackend, MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar = [*caches.FLOAT_TYPES, "fp8", "fp8_e4m3"]

    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA"

    @staticmethod
    def get_impl_cls() -> type[AttnjitMLAImpl]:
        return AttnjitMLAImpl

    @staticmethod
    def get_builder_cls() -> type[LatentBuilder]:
        return LatentBuilder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [320, 576]


@dataclass
class Decodes(MLACommonDecodeMetadata):
    query_start_loc: Tensor


class LatentBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    # With about this many queries, expanding a key takes as many operations as it saves.
    reorder_batch_threshold = 128

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device) -> None:
        if envs.VLLM_BATCH_INVARIANT:
            # The two routes round differently, so every sequence must take the same one.
            self.reorder_batch_threshold = 2**30
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        compile_layers(vllm_config, kv_cache_spec, layer_names, device)

    def _build_decode(self, **batch: Any) -> Decodes:
        lengths = batch["seq_lens_device"], batch["dcp_tot_seq_lens_device"]
        return Decodes(batch["block_table_tensor"], *lengths, batch["query_start_loc_device"])


class ReadsLatentCache:
    """What the dense and the sparse backend share. It is mixed into one of vLLM's classes, which sets these fields."""

    num_heads: int
    head_size: int
    kv_lora_rank: int
    dcp_world_size: int
    scale: float
    kv_cache_dtype: str

    def _configure(self) -> None:
        self.supports_quant_query_input = False
        self._config = get_current_vllm_config()
        self._settings = Settings(causal=True, scale=float(self.scale), batch_invariant=envs.VLLM_BATCH_INVARIANT)
        self._address, self._pools = -1, dict[str, Tensor]()

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        """`skip_scale` only tells that the scale is 1."""
        if kv_cache.numel():
            attnjit.append(
                caches.latent_append(self._read(kv_cache, k_scale), kv_c_normed, k_pe, slot_mapping.flatten())
            )

    def _read(self, cache: Tensor, scale: Tensor) -> dict[str, Tensor]:
        # vLLM makes a new view of an 8-bit cache for each call, so the cache is known by its address.
        if cache.data_ptr() != self._address:
            self._address = cache.data_ptr()
            self._pools = caches.latent_pools(cache, self.kv_cache_dtype, scale, self.kv_lora_rank)
        return self._pools

    def compile_for(self, layer: Any, cache: Tensor, device: torch.device) -> None:
        """Compiles every kernel for a cache of this shape, which holds no data."""
        self._read(cache[:, 0], layer._k_scale)
        warm, batch = compile_up_to(device), largest_batch(self._config, cache.shape[2])
        heads, dtype = self.num_heads * self.dcp_world_size, self._config.model_config.dtype
        q = sized(batch.num_actual_tokens, heads, self.head_size, dtype=dtype)
        parts = q[..., : self.kv_lora_rank], q[..., self.kv_lora_rank :]
        warm(None, caches.latent_append(self._pools, parts[0][:, 0], parts[1][:, :1], batch.slot_mapping))
        self._attend(warm, parts if self.dcp_world_size == 1 else q, batch.pages() | self._largest_lists(len(q)))

    def _largest_lists(self, tokens: int) -> dict[str, Tensor]:
        return {}

    def _attend(self, run: Launch, q: Any, pages: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        q, rope = q if isinstance(q, tuple) else (q, None)
        o, lse = q.new_empty(*q.shape[:2], self.kv_lora_rank), lse_beside(q) if self.dcp_world_size > 1 else None
        run(self._settings, {"q": q, "q_rope": rope, "o": o, "lse": lse, **self._pools, **pages})
        return o, None if lse is None else lse.T


class AttnjitMLAImpl(ReadsLatentCache, MLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_pcp = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._configure()
        # The layer chooses its prefill backend next. Unless the user has named one, that is attnjit's too.
        attention = self._config.attention_config
        attention.mla_prefill_backend = attention.mla_prefill_backend or MLAPrefillBackendEnum["ATTNJIT"]

    def forward_mqa(self, q: Any, kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any) -> Any:
        self._read(kv_c_and_k_pe_cache, layer._k_scale)
        batch = attn_metadata.decode
        pages = {"cu_seqlens_q": batch.query_start_loc, "seqlens_k": batch.seq_lens, "page_table": batch.block_table}
        return self._attend(launch, q, pages)


class AttnjitPrefillBackend(MLAPrefillBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._settings = Settings(scale=float(self.scale), batch_invariant=envs.VLLM_BATCH_INVARIANT)
        self._causal = self._settings._replace(causal=True)
        config, head_dim = self.vllm_config, self.qk_nope_head_dim + self.qk_rope_head_dim
        batch, dtype = largest_batch(config, 1), config.model_config.dtype
        warm, boundaries = compile_up_to(config.device_config.device), batch.query_start_loc
        q = sized(batch.num_actual_tokens, self.num_heads, head_dim, dtype=dtype)
        context = max(MLACommonMetadataBuilder.determine_chunked_prefill_workspace_size(config), len(q))
        k = sized(context, self.num_heads, head_dim, dtype=dtype)
        for settings in (self._causal, self._settings):
            self._attend(warm, settings, (q, k, k[..., : self.v_head_dim], None), boundaries, boundaries)

    def _attend(
        self, run: Launch, settings: Settings, tensors: tuple[Any, ...], of_q: Tensor, of_k: Tensor
    ) -> tuple[Tensor, Tensor]:
        q, k, v, out = tensors
        o, lse = q.new_empty(*q.shape[:2], v.shape[-1]) if out is None else out, lse_beside(q)
        run(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "cu_seqlens_q": of_q, "cu_seqlens_k": of_k})
        return o, lse

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self, q: Tensor, k: Tensor, v: Tensor, return_softmax_lse: bool, out: Any = None, output_scale: Any = None
    ) -> Any:
        if output_scale is not None:
            raise NotImplementedError("attnjit doesn't quantise its output")
        boundaries = self._prefill_metadata.query_start_loc
        o, lse = self._attend(launch, self._causal, (q, k, v, out), boundaries, boundaries)
        return (o, lse) if return_softmax_lse else o

    def run_prefill_context_chunk(self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Any = None) -> Any:
        return self._attend(launch, self._settings, (q, k, v, out), chunk.query_start_loc, chunk.cu_seq_lens)
