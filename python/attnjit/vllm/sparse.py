"""The backend ATTNJIT_MLA_SPARSE, for latent attention over the keys that an indexer has chosen."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor
from vllm.model_executor.layers.attention.sparse_mla_attention import SparseMLACommonImpl

from attnjit._engines import launch, sized
from attnjit.vllm import caches
from attnjit.vllm.attention import CommonBackend
from attnjit.vllm.batches import Batch, BatchBuilder
from attnjit.vllm.latent import ReadsLatentCache


class AttnjitSparseMLABackend(CommonBackend):
    supported_kv_cache_dtypes: ClassVar = [*caches.FLOAT_TYPES, "fp8", "fp8_e4m3", "fp8_ds_mla"]

    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA_SPARSE"

    @staticmethod
    def get_impl_cls() -> type[AttnjitSparseMLAImpl]:
        return AttnjitSparseMLAImpl

    @staticmethod
    def get_builder_cls() -> type[SparseBuilder]:
        return SparseBuilder

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [576]


class SparseBatch(Batch):
    """Every query has a list of its own, so vLLM is told that all of them are decodes."""

    num_prefills = 0
    prefill = decode = None

    @property
    def num_decodes(self) -> int:
        return len(self.seq_lens)

    @property
    def num_decode_tokens(self) -> int:
        return self.num_actual_tokens


class SparseBuilder(BatchBuilder):
    batch_type = SparseBatch


class AttnjitSparseMLAImpl(ReadsLatentCache, SparseMLACommonImpl):
    supports_dense_mha_prefill = False
    supports_dcp = supports_pcp = supports_shardq = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._configure()
        # The lists have only keys that the query may see.
        self._settings = self._settings._replace(causal=False)

    def _largest_lists(self, tokens: int) -> dict[str, Tensor]:
        return {"key_indices": sized(tokens, 1, self.topk_indices_buffer.shape[1])}

    def forward_mqa(self, q: Any, kv_c_and_k_pe_cache: Tensor, attn_metadata: Batch, layer: Any) -> Any:
        """The lists name places in each sequence, which the kernel looks up in the block table itself."""
        self._read(kv_c_and_k_pe_cache, layer._k_scale)
        lists = self.topk_indices_buffer[: attn_metadata.num_actual_tokens, None]
        return self._attend(launch, q, attn_metadata.pages() | {"key_indices": lists})
