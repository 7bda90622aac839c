"""vLLM's caches, as the tensors that the kernels read and write."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform

from attnjit._flash.latent_caches import v32_parts

# A token's two descales are padded to this many bytes, so that every row of the cache stays aligned.
TOKEN_DESCALE_BYTES = 16

FLOAT_TYPES = ["auto", "float16", "bfloat16"]
FP8_TYPES = ["fp8", "fp8_e4m3", "fp8_e5m2"]
SELF_SCALING_TYPES = ["fp8_per_token_head", "int8_per_token_head"]


def _typed(cache: Tensor, kind: str) -> Tensor:
    if kind in FLOAT_TYPES:
        return cache
    special = {"fp8_e5m2": torch.float8_e5m2, "int8_per_token_head": torch.int8}
    return cache.view(special.get(kind) or current_platform.fp8_dtype())


def pools(cache: Tensor, kind: str, layer: Any, head_dim: int) -> dict[str, Tensor]:
    """The cache is [pages, kv_heads, page size, columns], where a row has a key, its value and any descales."""
    rows = _typed(cache, kind).transpose(1, 2)
    if kind in SELF_SCALING_TYPES:
        rows, descales = rows[..., :-TOKEN_DESCALE_BYTES], rows[..., -TOKEN_DESCALE_BYTES:].view(torch.float32)
        factors = {"k_token_descale": descales[..., 0], "v_token_descale": descales[..., 1]}
    else:
        factors = {"k_descale": layer._k_scale, "v_descale": layer._v_scale} if kind in FP8_TYPES else {}
    return {"k": rows[..., :head_dim], "v": rows[..., head_dim:], **factors}


def latent_pools(cache: Tensor, kind: str, scale: Tensor, columns: int) -> dict[str, Tensor]:
    """The cache is [pages, page size, columns], where a row's first `columns` serve as both key and value."""
    if kind == "fp8_ds_mla":
        latent, descales, rope = v32_parts(cache[:, :, None])
        return {"k": latent, "v": latent, "k_rope": rope, "kv_group_descale": descales}
    rows = _typed(cache, kind)[:, :, None]
    factors = {"k_descale": scale, "v_descale": scale} if kind in FP8_TYPES else {}
    return {"k": rows, "v": rows[..., :columns], **factors}


def latent_append(read: dict[str, Tensor], latent: Tensor, rope: Tensor, slots: Tensor) -> dict[str, Tensor]:
    """Returns the tensors with which `append` fills the pools `read`. It writes the rotary part as a value."""
    new = {"new_k": latent[: len(slots), None], "new_v": rope[: len(slots)]}
    if "k_rope" not in read:
        return read | new | {"k": read["v"], "v": read["k"][..., latent.shape[-1] :], "slot_mapping": slots}
    # Each group of columns has a descale of its own, so it is written as a head.
    descales = read["kv_group_descale"][:, :, 0]
    parts = new | {"k": read["k"], "v": read["k_rope"]}
    groups = {name: part.squeeze(-2).unflatten(-1, (descales.shape[-1], -1)) for name, part in parts.items()}
    return groups | {"k_token_descale": descales, "slot_mapping": slots}
