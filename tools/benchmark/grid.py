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

# These are FlashAttention-3's speeds as multiples of cuDNN 9.19's, for each shape of GRID in order. They were measured
# in bursts on an H100 with CUDA 13.0, with FlashAttention-3 of August 2026 and its GQA packing off.
FA3_OVER_CUDNN = {
    "forward": (
        0.881, 1.088, 1.173, 0.860, 1.132, 1.210, 1.044, 1.074, 1.093, 1.043,
        1.180, 1.186, 1.066, 1.077, 1.088, 1.057, 1.189, 1.233, 1.104, 1.160,
    ),
    "backward": (
        1.207, 1.199, 1.220, 1.137, 1.313, 1.322, 1.095, 1.099, 1.113, 1.087,
        1.161, 1.134, 1.225, 1.236, 1.312, 1.087, 1.155, 1.195, 1.028, 1.130,
    ),
}  # fmt: skip
