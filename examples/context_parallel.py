#!/usr/bin/env python3
"""Causal attention over a sequence that is shared out among the ranks, forward and backward.

    torchrun --standalone --nproc-per-node=2 examples/context_parallel.py

With no GPUs it runs on the simulator, over gloo. Each rank checks its shard against attention on the whole sequence.
"""

import os

import attnjit.torch
import torch
from torch import distributed
from torch.distributed.tensor.experimental import context_parallel
from torch.nn import functional


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    mesh = distributed.init_device_mesh(device, (distributed.get_world_size(),))
    attnjit.torch.activate([device])

    torch.manual_seed(0)
    q, k, v, gradient = (torch.randn(1, 2, 64 * mesh.size(), 64, device=device, dtype=torch.float16) for _ in range(4))

    def step() -> list[torch.Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
        o = functional.scaled_dot_product_attention(*leaves, is_causal=True)
        return [o.detach().clone(), *torch.autograd.grad(o, leaves, gradient)]

    whole = [result.clone() for result in step()]
    # Within this block, each of the buffers holds only this rank's shard of the sequence.
    with context_parallel(mesh, buffers=[q, k, v, gradient, *whole], buffer_seq_dims=[2] * 8):
        for ours, wanted in zip(step(), whole, strict=True):
            torch.testing.assert_close(ours, wanted, atol=4e-3, rtol=4e-3)

    counters = attnjit.torch.counters()
    if counters != {"forward": 1 + mesh.size(), "backward": 1 + mesh.size(), "fallback": 0}:
        raise SystemExit(f"attnjit did not run each step of the ring: {counters}")
    print(f"rank {mesh.get_rank()} matches the whole sequence")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
