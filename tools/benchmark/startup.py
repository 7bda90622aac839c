"""The suite that measures what a kernel costs before it runs: generating, compiling, loading and launching."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import product

import torch
from report import Settings, Table
from torch.nn.attention import SDPBackend, sdpa_kernel

_HEADS, _LENGTH = 2, 4096
_LAUNCHES = 50


def _bench(settings: Settings, cache: str, *flags: str) -> dict[str, float]:
    """Runs `attnjit bench` in a new process, with the driver's own cache off, and returns its figures."""
    environment = os.environ | {"ATTNJIT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    command = [str(settings.build / "bin" / "attnjit"), "bench", "--json", f"--heads={_HEADS}", *flags]
    result: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return result


def _cudnn(head_dim: int) -> dict[str, dict[str, float]]:
    """Measures the host's time for cuDNN's first call and later calls of each pass, through PyTorch."""
    q = torch.randn(1, _HEADS, _LENGTH, head_dim, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    def host_seconds(work: Callable[[], object], calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    def measure(work: Callable[[], object]) -> dict[str, float]:
        return {
            "cuDNN first call, ms": 1e3 * host_seconds(work, 1),
            "SDPA call, us": 1e6 * host_seconds(work, _LAUNCHES),
        }

    def attend() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        with torch.no_grad():
            forward = measure(attend)
        o = attend()
        return {"forward": forward, "backward": measure(lambda: torch.autograd.grad(o, q, o, retain_graph=True))}


def startup(settings: Settings) -> list[Table]:
    table = Table("startup", "causal bf16", charted=3)
    for head_dim in (64, 128, 256):
        for (direction, peer), schedule in product(_cudnn(head_dim).items(), ("specialised", "cooperative")):
            flags = [f"--keys={_LENGTH}", f"--head-dim={head_dim}", f"--pass={direction}", f"--schedule={schedule}"]
            with tempfile.TemporaryDirectory() as cache:
                cold, warm = (_bench(settings, cache, "--device=cuda:0", "--causal", *flags) for _ in range(2))
            table.rows[f"{direction} d{head_dim} {schedule}"] = {
                "generate, ms": 1e3 * warm["generate_seconds"],
                "cold compile, ms": 1e3 * cold["plan_seconds"],
                "from disk, ms": 1e3 * warm["plan_seconds"],
                "launch, us": 1e6 * warm["launch_seconds"],
            } | peer
    return [table]
