"""The suites that measure TFLOP/s beside cuDNN and FlashAttention-2."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import rivals
import torch
from grid import GRID, Shape
from problem import BackwardProblem, Contender, Problem
from report import Settings, Table
from timing import Burst, time_bursts
from torch.nn.attention import SDPBackend
from variant import Variant

_CONTENDERS: dict[str, Callable[[Problem], Contender | None]] = {
    "attnjit": lambda problem: problem.attnjit(),
    "cuDNN": lambda problem: problem.pytorch(SDPBackend.CUDNN_ATTENTION),
    "FA3": lambda problem: problem.peer(attend) if (attend := rivals.dense_fa3(problem.shape.causal)) else None,
    "cooperative": lambda problem: problem.attnjit(schedule="kind=cooperative"),
    "FA2": lambda problem: problem.pytorch(SDPBackend.FLASH_ATTENTION),
    "deterministic": lambda problem: problem.attnjit(deterministic=True),
    "running maximum": lambda problem: problem.attnjit(schedule="fixed-reference=off"),
}
_CUDNN, _FA3, _FA2 = ("attnjit", "cuDNN"), ("attnjit", "FA3"), ("cooperative", "FA2")


def _measure(title: str, problems: Iterable[Problem], ratios: list[tuple[str, str]], sustain: bool) -> list[Table]:
    """Returns tables of the speeds in bursts, the sustained speeds if they are wanted, and the errors."""
    bursts = Table(title, "TFLOP/s in bursts", list(ratios))
    sustained = Table(f"{title}-sustained", "TFLOP/s over one second", ratios[:2], charted=0)
    errors = Table(f"{title}-error", "relative L2 error against float64, in millionths", [_CUDNN], charted=0)
    for problem in problems:
        made = {name: make(problem) for name, make in _CONTENDERS.items() if any(name in pair for pair in ratios)}
        contenders = {name: work for name, work in made.items() if work}
        row, teraflop = problem.label, problem.flops / 1e12
        print(f"{title}: {row}", file=sys.stderr, flush=True)
        errors.rows[row] = {name: 1e6 * problem.error(name, work()) for name, work in contenders.items()}
        graphs = {name: Burst(work) for name, work in contenders.items()}
        bursts.rows[row] = {name: teraflop / seconds for name, seconds in time_bursts(graphs).items()}
        if sustain:
            names = dict.fromkeys(name for pair in sustained.ratios for name in pair if name in graphs)
            sustained.rows[row] = {name: teraflop / graphs[name].sustained_seconds() for name in names}
    return [table for table in (bursts, sustained, errors) if table.rows]


def forward(settings: Settings) -> list[Table]:
    return _measure("forward", map(Problem, GRID), [_CUDNN, _FA3, _FA2], settings.sustained)


def backward(settings: Settings) -> list[Table]:
    ratios = [_CUDNN, _FA3, _FA2, ("deterministic", "attnjit")]
    return _measure("backward", map(BackwardProblem, GRID), ratios, settings.sustained)


def f16(settings: Settings) -> list[Table]:
    problems = (Problem(shape, variant=Variant(torch.float16)) for shape in GRID)
    return _measure("f16", problems, [_CUDNN], sustain=False)


def _hard_scores() -> Iterator[Problem]:
    """Yields problems whose scores make the softmax move its references as often as possible."""
    for shape in (Shape(4, 4096, 16, 16, 128, causal=False), Shape(16, 1024, 32, 32, 64, causal=False)):
        # The kernel walks the keys from the last to the first. Each 16 queries share a warp, and get their own phase,
        # so that different warps meet their large scores at different keys.
        walked = torch.arange(shape.length, 0, -1, device="cuda")
        phases = torch.arange(shape.length, device="cuda") // 16 % 8
        logits = {
            "two first keys 80 ahead": [80 * (walked >= shape.length - 1)] * 8,
            "steady rise": [walked / 16] * 8,
            "a jump for each warp": [8 * (walked > (phase + 1) * shape.length / 9) for phase in range(8)],
        }
        for name, by_phase in logits.items():
            inputs = Problem(shape).inputs
            inputs["q"][..., :8] = 8 * torch.nn.functional.one_hot(phases)[:, None]
            inputs["k"][..., :8] = torch.stack(by_phase, -1)[:, None] * shape.head_dim**0.5 / 8
            yield Problem(shape, inputs, label=f"{shape}, {name}")
        for deviation in (3, 16):
            inputs = Problem(shape).inputs
            inputs["q"] *= deviation
            yield Problem(shape, inputs, label=f"{shape}, deviation {deviation}")


def captured(settings: Settings) -> list[Table]:
    """Times causal attention on a model's own q, k and v, whose scores vary more than noise, and on worst cases."""
    from safetensors.torch import load_file

    if settings.tensors is None:
        raise SystemExit("the captured suite needs --tensors FILE; examples/capture.py makes one")
    tensors = load_file(settings.tensors, device="cuda")
    copies = -(-(2**25) // tensors["q"].numel())
    inputs = {name: tensors[name].to(torch.bfloat16).repeat(copies, 1, 1, 1) for name in "qkv"}
    batch, length, heads, head_dim = inputs["q"].shape
    shape = Shape(batch, length, heads, inputs["k"].shape[2], head_dim, causal=True)
    ratios = [_CUDNN, ("attnjit", "running maximum")]
    return _measure(
        "captured", chain([Problem(shape, inputs, label="a model's own")], _hard_scores()), ratios, settings.sustained
    )
