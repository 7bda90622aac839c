"""The paged batches that serving is measured on."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Batch:
    """A causal call on a paged cache. Each group of its sequences is a count, and their queries and keys."""

    groups: tuple[tuple[int, int, int], ...]
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    page_size: int = 16
    # The names of the tensors that are in fp8, such as "kv".
    fp8: str = ""

    @property
    def lengths(self) -> list[tuple[int, int]]:
        return [(queries, keys) for count, queries, keys in self.groups for _ in range(count)]

    @property
    def is_latent(self) -> bool:
        return self.head_dim == 576


def _latent(queries: int, keys: int, heads: int) -> Batch:
    return Batch(((64, queries, keys),), heads, kv_heads=1, head_dim=576, page_size=64)


_PREFILL = ((2, 4096, 4096),)

BATCHES = {
    "Decode": Batch(((64, 1, 4096),)),
    "Decode, skewed": Batch(((1, 1, 131072), (63, 1, 1024))),
    "Decode, one of 8 GPUs": Batch(((128, 1, 4096),), heads=8, kv_heads=1),
    "Decode, head dim 64": Batch(((64, 1, 8192),), heads=64, head_dim=64),
    "Decode, head dim 256": Batch(((64, 1, 4096),), heads=16, kv_heads=2, head_dim=256),
    "Speculative, 4 tokens": Batch(((32, 4, 8192),), heads=64),
    "Speculative, 16 tokens": Batch(((32, 16, 8192),), heads=64),
    "Mixed, short prefill": Batch(((1, 1024, 8192), (127, 1, 2048))),
    "Mixed, long prefill": Batch(((1, 2048, 2048), (63, 1, 4096))),
    "Many short extends": Batch(((32, 48, 4096),)),
    "Prefill, pages of 16": Batch(_PREFILL),
    "Prefill, pages of 1": Batch(_PREFILL, page_size=1),
    "Prefill, fp8 cache": Batch(_PREFILL, fp8="kv"),
    "Prefill, all fp8": Batch(((2, 8192, 8192),), fp8="qkv"),
    "Decode, all fp8": Batch(((64, 1, 8192),), fp8="qkv"),
    "Latent, 16 heads": _latent(1, 8192, heads=16),
    "Latent, 128 heads": _latent(1, 4096, heads=128),
    "Latent, 128 heads, 2 tokens": _latent(2, 4096, heads=128),
}


def random_batch(seed: int) -> Batch:
    """Draws 1 to 512 sequences with heavy-tailed lengths, of which some, all or none have more than one query."""
    draw = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    count, typical = log_uniform(1, 512), log_uniform(128, 4096)
    usual_queries = draw.choice((1, 1, 1, 2, 4, 16))
    prefills = draw.choice((0, 0, 1, 1, 2, 4, 16))
    groups = []
    for index in range(count):
        queries = log_uniform(17, 4096) if index < prefills else usual_queries
        cached = min(round(typical * draw.lognormvariate(0, 1.2)), 131072)
        groups.append((1, queries, queries + (0 if index < prefills and draw.random() < 0.5 else cached)))
    draw.shuffle(groups)
    kv_heads = draw.choice((1, 2, 4, 8, 8))
    head_dim, page_size = draw.choice((64, 128, 128, 128, 256)), draw.choice((1, 2, 8, 16, 16, 32, 64, 128, 256))
    return Batch(tuple(groups), kv_heads * draw.randint(1, 16), kv_heads, head_dim, page_size)
