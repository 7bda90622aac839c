"""The suites that measure TFLOP/s beside cuDNN and FlashAttention-2."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import torch
from grid import GRID, Shape
from problem import BackwardProblem, Problem
from report import Settings, Table
from timing import Burst, time_bursts
from torch.nn.attention import SDPBackend


def _measure(title: str, problems: Iterable[Problem], settings: Settings, deterministic: bool = False) -> list[Table]:
    ratios = [("attnjit", "cuDNN"), ("cooperative", "FA2")] + ([("deterministic", "attnjit")] if deterministic else [])
    bursts = Table(title, "TFLOP/s in bursts", ratios, chart=True)
    sustained = Table(f"{title}-sustained", "TFLOP/s over one second", ratios)
    errors = Table(f"{title}-error", "relative L2 error against float64, in thousandths")
    for problem in problems:
        contenders = {
            "attnjit": problem.attnjit(),
            "cuDNN": problem.pytorch(SDPBackend.CUDNN_ATTENTION),
            "cooperative": problem.attnjit(schedule="kind=cooperative"),
            "FA2": problem.pytorch(SDPBackend.FLASH_ATTENTION),
        }
        if deterministic:
            contenders["deterministic"] = problem.attnjit(deterministic=True)
        row, teraflop = str(problem.shape), problem.flops / 1e12
        print(f"{title}: {row}", file=sys.stderr, flush=True)
        errors.rows[row] = {name: 1e3 * problem.error(name, work()) for name, work in contenders.items()}
        graphs = {name: Burst(work) for name, work in contenders.items()}
        bursts.rows[row] = {name: teraflop / seconds for name, seconds in time_bursts(graphs).items()}
        if settings.sustained:
            sustained.rows[row] = {name: teraflop / graph.sustained_seconds() for name, graph in graphs.items()}
    return [table for table in (bursts, sustained, errors) if table.rows]


def forward(settings: Settings) -> list[Table]:
    return _measure("forward", map(Problem, GRID), settings)


def backward(settings: Settings) -> list[Table]:
    return _measure("backward", map(BackwardProblem, GRID), settings, deterministic=True)


def captured(settings: Settings) -> list[Table]:
    """Causal attention on a model's own q, k and v, whose scores move the softmax's references far more than noise."""
    from safetensors.torch import load_file

    if settings.tensors is None:
        raise SystemExit("the captured suite needs --tensors FILE; examples/capture.py makes one")
    tensors = load_file(settings.tensors, device="cuda")
    copies = -(-(2**25) // tensors["q"].numel())
    inputs = {name: tensors[name].to(torch.bfloat16).repeat(copies, 1, 1, 1) for name in "qkv"}
    batch, length, heads, head_dim = inputs["q"].shape
    shape = Shape(batch, length, heads, inputs["k"].shape[2], head_dim, causal=True)
    return _measure("captured", [Problem(shape, inputs)], settings)
