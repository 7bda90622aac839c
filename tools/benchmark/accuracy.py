"""The suite that compares attnjit's error with FlashAttention-2's, on scores shaped as those of trained models."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from attnjit.torch import attention
from report import Settings, Table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# The inputs are q, k and v, each [batch, rows, heads, head_dim].
Inputs = tuple[Tensor, Tensor, Tensor]
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

_OUTPUTS = ("o", "dq", "dk", "dv")
_DTYPES = (torch.bfloat16, torch.float16)
_HEAD_DIMS = (64, 128, 256)
_LENGTH = 2048
_SCHEDULES: dict[str, dict[str, Any]] = {
    "default": {},
    "running maximum, deterministic": {"schedule": "fixed-reference=off", "deterministic": True},
    "fixed reference, fused backward": {"schedule": "fixed-reference=on", "backward_schedule": "split=off"},
    "cooperative": {"schedule": "kind=cooperative", "backward_schedule": "kind=cooperative"},
    "four splits": {"schedule": "splits=4"},
}


def _noise(head_dim: int, queries: int = _LENGTH, keys: int = _LENGTH, heads: int = 16) -> Inputs:
    q, k, v = (torch.randn(1, rows, heads, head_dim, device="cuda") for rows in (queries, keys, keys))
    return q, k, v


def _raised(keys: slice, logits: float) -> Callable[[int], Inputs]:
    """Returns a maker of inputs in which every query scores these keys higher, by this many logits."""

    def make(head_dim: int) -> Inputs:
        q, k, v = _noise(head_dim)
        q[..., 0], k[..., 0] = 8, 0
        k[:, keys, :, 0] = logits * head_dim**0.5 / 8
        return q, k, v

    return make


def _spread(deviation: float) -> Callable[[int], Inputs]:
    """Returns a maker of inputs whose logits have this standard deviation, so each query has a few strong keys."""

    def make(head_dim: int) -> Inputs:
        q, k, v = _noise(head_dim)
        return q * deviation, k, v

    return make


_SCORES = {
    "noise": _noise,
    **{f"peaked, deviation {deviation}": _spread(deviation) for deviation in (2, 4, 16)},
    **{f"first key leads by {lead}": _raised(slice(0, 1), lead) for lead in (4, 6, 10, 14, 20, 80)},
    **{f"key 700 leads by {lead}": _raised(slice(700, 701), lead) for lead in (4, 6, 10, 14, 20, 80)},
    **{f"all offset by {offset}": _raised(slice(None), offset) for offset in (-100, 100, 3000)},
}


def _results(attend: Attend, inputs: Inputs, do: Tensor) -> list[Tensor]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    o = attend(*leaves)
    return [o.detach(), *torch.autograd.grad(o, leaves, do.to(o.dtype))]


def _pytorch(backend: SDPBackend, causal: bool) -> Attend:
    def attend(*inputs: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            tensors = (each.transpose(1, 2) for each in inputs)
            return scaled_dot_product_attention(*tensors, is_causal=causal, enable_gqa=True).transpose(1, 2)

    return attend


def _ratios(inputs: Inputs, causal: bool) -> Iterator[tuple[str, list[float]]]:
    """Yields each schedule's L2 error in each output against float64, as a multiple of FlashAttention-2's."""
    q, k, v = inputs
    do = torch.randn_like(q)
    exact = _results(_pytorch(SDPBackend.MATH, causal), (q.double(), k.double(), v.double()), do)

    def errors(attend: Attend) -> list[float]:
        return [float((got - wanted).norm()) for got, wanted in zip(_results(attend, inputs, do), exact, strict=True)]

    theirs = errors(_pytorch(SDPBackend.FLASH_ATTENTION, causal))
    for name, options in _SCHEDULES.items():
        ours = errors(partial(attention, causal=causal, **options))
        yield name, [mine / max(other, 1e-30) for mine, other in zip(ours, theirs, strict=True)]


def _cases(settings: Settings) -> Iterator[tuple[str, Inputs, bool]]:
    """Yields each case's name, its inputs in float32, and whether its mask is causal."""
    from safetensors.torch import load_file

    for (name, make), head_dim, causal in itertools.product(_SCORES.items(), _HEAD_DIMS, (False, True)):
        yield name, make(head_dim), causal
    q, k, v = _noise(128, queries=128, keys=2**20, heads=1)
    yield "2²⁰ keys, values of mean 3", (q, k, v + 3), False
    if settings.tensors is None:
        print("accuracy: a model's own scores are skipped, since there is no --tensors", file=sys.stderr)
        return
    tensors = load_file(settings.tensors, device="cuda")
    yield "a model's own", (tensors["q"], tensors["k"], tensors["v"]), True


def accuracy(settings: Settings) -> list[Table]:
    torch.manual_seed(0)
    worst: list[dict[str, dict[str, float]]] = [defaultdict(lambda: dict.fromkeys(_OUTPUTS, 0.0)) for _ in range(2)]
    for (scores, (q, k, v), causal), dtype in ((case, dtype) for case in _cases(settings) for dtype in _DTYPES):
        for schedule, ratios in _ratios((q.to(dtype), k.to(dtype), v.to(dtype)), causal):
            for row in (worst[0][scores], worst[1][schedule]):
                for output, ratio in zip(_OUTPUTS, ratios, strict=True):
                    row[output] = max(row[output], ratio if ratio >= 0 else torch.inf)
    unit = "the largest multiple of FlashAttention-2's error"
    return [
        Table(name, unit, rows=dict(rows), decimals=2)
        for name, rows in zip(("scores", "schedules"), worst, strict=True)
    ]
