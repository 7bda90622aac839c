"""The shapes that every throughput figure is measured on."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    batch: int
    length: int
    heads: int
    kv_heads: int
    head_dim: int
    causal: bool

    @property
    def matmul_flops(self) -> float:
        return 2 * self.batch * self.heads * self.length**2 * self.head_dim / (2 if self.causal else 1)

    def __str__(self) -> str:
        heads = f"{self.heads}" if self.heads == self.kv_heads else f"{self.heads}/{self.kv_heads}"
        return f"d{self.head_dim} {self.batch}x{self.length // 1024}k h{heads}{' causal' if self.causal else ''}"


_TOKENS = 16384
_HIDDEN = 2048

GRID = [
    Shape(_TOKENS // length, length, _HIDDEN // head_dim, _HIDDEN // head_dim, head_dim, causal)
    for head_dim in (64, 128, 256)
    for causal in (False, True)
    for length in (1024, 4096, 16384)
] + [Shape(16, 1024, 64, 8, 128, True), Shape(2, 8192, 32, 8, 128, True)]
