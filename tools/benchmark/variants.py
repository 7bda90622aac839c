"""The suite that measures each variant: against attnjit's plain causal kernels, or against the best peer for it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace

import torch
from grid import Shape
from problem import BackwardProblem, Contender, Problem
from report import Settings, Table
from timing import Burst, time_bursts
from torch.nn.attention import SDPBackend
from variant import Variant

CAUSAL = Shape(4, 4096, 16, 16, 128, causal=True)
FULL = replace(CAUSAL, causal=False)
# The packed sequences' lengths go from 128 to 8192 in steps of √2, in a shuffled order.
LENGTHS = (1024, 181, 5793, 362, 2896, 128, 8192, 724, 2048, 256, 4096, 512, 1448)

Case = tuple[str, Shape, Variant]


def own_cases() -> Iterator[Case]:
    slopes = 2 ** (-8 * torch.arange(1, CAUSAL.heads + 1, device="cuda") / CAUSAL.heads)
    yield "window 1024", CAUSAL, Variant(window_left=1023)
    yield "softcap", CAUSAL, Variant(softcap=30.0)
    yield "ALiBi", CAUSAL, Variant(extras={"alibi_slopes": slopes})
    yield "sinks", CAUSAL, Variant(extras={"sinks": torch.randn(CAUSAL.heads, device="cuda")})
    yield "packed", replace(CAUSAL, batch=1, length=sum(LENGTHS)), Variant(lengths=LENGTHS)


def peer_cases() -> Iterator[tuple[Case, list[SDPBackend]]]:
    cudnn, efficient = [SDPBackend.CUDNN_ATTENTION], [SDPBackend.EFFICIENT_ATTENTION]
    for name, batch in (("bias", FULL.batch), ("bias shared by the batch", 1)):
        bias = torch.randn(batch, FULL.heads, FULL.length, FULL.length, device="cuda", dtype=torch.bfloat16)
        yield (name, FULL, Variant(extras={"bias": bias})), cudnn
    for shape in (FULL, CAUSAL):
        mask = " causal" if shape.causal else ""
        yield (f"dropout{mask}", shape, Variant(dropout=0.1)), cudnn
        for head_dim in (64, 128):
            yield (f"float32 d{head_dim}{mask}", replace(shape, head_dim=head_dim), Variant(torch.float32)), efficient
        yield (f"d512{mask}", replace(shape, head_dim=512), Variant()), [*efficient, SDPBackend.MATH]


def teraflops(contenders: dict[str, tuple[Problem, Contender]]) -> dict[str, float]:
    for name, (problem, work) in contenders.items():
        problem.error(name, work())
    torch.cuda.empty_cache()
    seconds = time_bursts({name: Burst(work) for name, (_, work) in contenders.items()})
    # The captured graphs leave their memory pools in PyTorch's cache.
    torch.cuda.empty_cache()
    return {name: problem.flops / 1e12 / seconds[name] for name, (problem, _) in contenders.items()}


def variants(settings: Settings) -> Iterator[Table]:
    for title, kind in (("forward", Problem), ("backward", BackwardProblem)):
        own = Table(f"variants-{title}", "TFLOP/s of visible pairs", [("attnjit", "plain causal")])
        plain = kind(CAUSAL)
        for name, shape, variant in own_cases():
            print(f"{title}: {name}", file=sys.stderr, flush=True)
            problems = {"attnjit": kind(shape, variant=variant), "plain causal": plain}
            own.rows[name] = teraflops({label: (each, each.attnjit()) for label, each in problems.items()})
        yield own

        peers = Table(f"variants-{title}-peers", "TFLOP/s", [("attnjit", "peer")])
        for (name, shape, variant), backends in peer_cases():
            print(f"{title}: {name}", file=sys.stderr, flush=True)
            problem = kind(shape, variant=variant)
            works = {"attnjit": problem.attnjit()} | {each.name: problem.pytorch(each) for each in backends}
            speeds = teraflops({label: (problem, work) for label, work in works.items()})
            ours, best = speeds.pop("attnjit"), max(speeds, key=speeds.__getitem__)
            peers.rows[f"{name} ({best.split('_')[0].lower()})"] = {"attnjit": ours, "peer": speeds[best]}
        yield peers
