"""The suite that measures what a kernel costs before it runs: generating, compiling, loading and launching."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time

import torch
from report import Settings, Table
from torch.nn.attention import SDPBackend, sdpa_kernel

_HEADS, _LENGTH = 2, 4096
_LAUNCHES = 200


def _bench(settings: Settings, cache: str, *flags: str) -> dict[str, float]:
    """Each run is a new process, with the driver's own cache off."""
    environment = os.environ | {"ATTNJIT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    command = [str(settings.build / "bin" / "attnjit"), "bench", "--json", f"--heads={_HEADS}", *flags]
    result: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return result


def _cudnn(head_dim: int) -> dict[str, float]:
    q = torch.randn(1, _HEADS, _LENGTH, head_dim, device="cuda", dtype=torch.bfloat16)

    def host_seconds(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
        return (time.perf_counter() - start) / calls

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return {"cuDNN first call, ms": 1e3 * host_seconds(1), "SDPA call, us": 1e6 * host_seconds(_LAUNCHES)}


def startup(settings: Settings) -> list[Table]:
    table = Table("startup", "causal bf16")
    for head_dim in (64, 128, 256):
        peer = _cudnn(head_dim)
        for schedule in ("specialised", "cooperative"):
            flags = ["--causal", f"--keys={_LENGTH}", f"--head-dim={head_dim}", f"--schedule={schedule}"]
            with tempfile.TemporaryDirectory() as cache:
                cold, warm = (_bench(settings, cache, "--device=cuda:0", *flags) for _ in range(2))
            table.rows[f"d{head_dim} {schedule}"] = {
                "generate, ms": 1e3 * warm["generate_seconds"],
                "cold compile, ms": 1e3 * cold["plan_seconds"],
                "from disk, ms": 1e3 * warm["plan_seconds"],
                "launch, us": 1e6 * warm["launch_seconds"],
            } | peer
    return [table]
