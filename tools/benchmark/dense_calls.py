"""The suites that time dense calls of any shape through PyTorch, in both passes, beside the fastest rival."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attnjit.torch
import rivals
import torch
from call_shapes import MODELS, Call, random_call
from report import Settings, Table
from timing import Burst, time_bursts
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

_SWEEP_SIZE = 100
_TOLERANCE = 0.01

Work = Callable[[], Sequence[torch.Tensor]]


class DenseProblem:
    def __init__(self, call: Call) -> None:
        noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        self.call = call
        self.inputs = [
            noise(call.batch, call.queries, call.heads, call.head_dim),
            noise(call.batch, call.keys, call.kv_heads, call.head_dim),
            noise(call.batch, call.keys, call.kv_heads, call.head_dim_v or call.head_dim),
        ]
        self.extras: dict[str, Any] = {}
        if "mask" in call.extra:
            keys = torch.arange(call.keys, device="cuda")
            lengths = torch.linspace(call.keys // 2, call.keys, call.batch, device="cuda")
            mask = keys < lengths[:, None, None, None]
            self.extras["mask"] = mask & (keys <= keys[:, None]) if call.extra == "full mask" else mask
        if "bias" in call.extra:
            self.extras["bias"] = noise(1, call.heads, call.queries, call.keys, requires_grad="trained" in call.extra)

    def contenders(self) -> dict[str, Work]:
        """Returns attnjit's forward, and that of each rival that can express the call."""
        call, (q, k, v) = self.call, self.inputs
        ours = partial(attnjit.torch.attention, q, k, v, causal=call.causal, window=(call.window, -1), **self.extras)
        found: dict[str, Work] = {"attnjit": lambda: [ours()]}
        if call.window < 0:
            backends = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
            found |= {backend.name: partial(self._sdpa, backend) for backend in backends}
        if not self.extras and (fa3 := rivals.dense_fa3(call.causal, call.window)):
            found["FA3"] = lambda: [fa3(*(each.transpose(1, 2) for each in self.inputs)).transpose(1, 2)]
        return found

    def _sdpa(self, backend: SDPBackend) -> list[torch.Tensor]:
        call, mask = self.call, next(iter(self.extras.values()), None)
        if call.causal and call.queries != call.keys:
            mask = causal_lower_right(call.queries, call.keys)
        with sdpa_kernel(backend):
            o = torch.nn.functional.scaled_dot_product_attention(
                *(each.transpose(1, 2) for each in self.inputs),
                mask,
                is_causal=call.causal and mask is None,
                enable_gqa=call.heads != call.kv_heads,
            )
        return [o.transpose(1, 2)]

    def backward_of(self, outputs: Mapping[str, Sequence[torch.Tensor]]) -> dict[str, Work]:
        leaves = [each for each in (*self.inputs, *self.extras.values()) if each.requires_grad]
        gradient = torch.randn_like(outputs["attnjit"][0])
        return {
            name: partial(torch.autograd.grad, o, leaves, [gradient], retain_graph=True) for name, o in outputs.items()
        }


def checked_results(contenders: Mapping[str, Work]) -> dict[str, Sequence[torch.Tensor]]:
    """Returns the results of the contenders that take the call, and raises if attnjit's differ from any rival's."""
    results = {"attnjit": contenders["attnjit"]()}
    for name in contenders.keys() - results.keys():
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            results[name] = contenders[name]()
    for name, tensors in results.items():
        for ours, theirs in zip(results["attnjit"], tensors, strict=True):
            if not (ours - theirs).float().norm() <= _TOLERANCE * theirs.float().norm():
                raise RuntimeError(f"attnjit and {name} disagree")
    return results


def _microseconds(contenders: Mapping[str, Work]) -> dict[str, float]:
    times = time_bursts({name: Burst(contenders[name]) for name in checked_results(contenders)})
    return {"attnjit": 1e6 * times.pop("attnjit"), "best rival": 1e6 * min(times.values())}


def _measure(title: str, calls: Mapping[str, Call]) -> list[Table]:
    forward, backward = (
        Table(f"{title}-{name}", "microseconds", [("best rival", "attnjit")], charted=0)
        for name in ("forward", "backward")
    )
    for name, call in calls.items():
        print(f"{title}: {name}", file=sys.stderr, flush=True)
        problem = DenseProblem(call)
        contenders = problem.contenders()
        with torch.no_grad():
            forward.rows[name] = _microseconds(contenders)
        if call.has_backward:
            backward.rows[name] = _microseconds(problem.backward_of(checked_results(contenders)))
        torch.cuda.empty_cache()
    return [forward, backward]


def models(settings: Settings) -> list[Table]:
    return _measure("models", MODELS)


def shapes(settings: Settings) -> list[Table]:
    return _measure("shapes", {str(call): call for call in map(random_call, range(_SWEEP_SIZE))})
