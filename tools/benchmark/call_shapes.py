"""The dense calls that the suites `models` and `shapes` measure."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    head_dim: int
    causal: bool = False
    # The keys that a query sees before its own position, or -1 for all of them.
    window: int = -1
    # This is "", "key mask", "full mask", "bias" or "trained bias". A bias is shared by the batch.
    extra: str = ""
    head_dim_v: int | None = None
    has_backward: bool = True

    def __str__(self) -> str:
        mask = (" causal" if self.causal else "") + (f" window {self.window}" if self.window >= 0 else "")
        return f"d{self.head_dim} {self.batch}x{self.queries}x{self.keys} h{self.heads}/{self.kv_heads}{mask}"


def _square(batch: int, length: int, heads: int, head_dim: int, extra: str = "") -> Call:
    return Call(batch, length, length, heads, heads, head_dim, extra=extra)


MODELS = {
    "ViT-B": _square(256, 197, 12, 64),
    "SigLIP": _square(32, 729, 16, 72),
    "Qwen-VL vision": _square(8, 1024, 16, 80),
    "BERT 128": _square(256, 128, 12, 64),
    "BERT 512, padded": _square(64, 512, 12, 64, "key mask"),
    "Whisper encoder": _square(16, 1500, 20, 64),
    "Stable Diffusion 1.5": _square(8, 4096, 8, 40),
    "SDXL cross": Call(8, 4096, 77, 10, 10, 64),
    "SDXL cross, batch 2": Call(2, 4096, 77, 10, 10, 64),
    "Flux": _square(1, 4608, 24, 128),
    "Wan video": Call(1, 32760, 32760, 12, 12, 128, has_backward=False),
    "Wan cross": Call(1, 32760, 512, 12, 12, 128),
    "Video, over time": _square(4096, 16, 16, 64),
    "Swin": _square(4096, 49, 4, 32, "bias"),
    "AlphaFold triangle": _square(384, 384, 4, 32, "trained bias"),
    "T5": _square(32, 512, 12, 64, "trained bias"),
    "Perceiver": Call(4, 256, 50176, 8, 8, 64),
    "Llama 1x512": Call(1, 512, 512, 32, 8, 128, causal=True),
    "Llama 1x2k": Call(1, 2048, 2048, 32, 8, 128, causal=True),
    "Llama 70B, one of 8 GPUs": Call(1, 4096, 4096, 8, 1, 128, causal=True),
    "Llama, padded by a mask": _square(8, 2048, 32, 128, "full mask"),
    "17 queries": Call(1, 17, 65536, 32, 8, 128, causal=True, has_backward=False),
    "Chunk of 64": Call(1, 64, 32768, 32, 8, 128, causal=True, has_backward=False),
    "Chunk of 512": Call(1, 512, 32768, 32, 8, 128, causal=True, has_backward=False),
    "DeepSeek prefill": Call(1, 8192, 8192, 32, 32, 192, causal=True, head_dim_v=128),
    "Phi-3": Call(4, 4096, 4096, 32, 32, 96, causal=True),
    "OpenLLaMA 3B": Call(4, 2048, 2048, 32, 32, 100, causal=True),
    "gpt-oss window": Call(2, 8192, 8192, 64, 8, 64, causal=True, window=127),
    "Gemma window": Call(2, 8192, 8192, 16, 8, 256, causal=True, window=1023),
}


def random_call(seed: int) -> Call:
    """Draws lengths of 8 to 16k for each side, a head dim of 16 to 256, and a batch of up to 32k tokens."""
    draw = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    queries = log_uniform(8, 16384)
    keys = queries if draw.random() < 0.5 else log_uniform(8, 16384)
    batch = log_uniform(1, 32768 // max(queries, keys))
    kv_heads, group = draw.choice((1, 2, 4, 8, 12)), draw.choice((1, 1, 1, 2, 4, 7))
    # The rivals disagree on a causal query that sees no key.
    causal = queries <= keys and draw.random() < 0.6
    window = log_uniform(4, keys) if causal and draw.random() < 0.4 else -1
    return Call(batch, queries, keys, kv_heads * group, kv_heads, 8 * draw.randint(2, 32), causal, window)
