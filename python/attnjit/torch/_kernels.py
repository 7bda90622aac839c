"""Launching the kernels on real tensors, and counting the launches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

import attnjit
from attnjit import _native
from attnjit._tensors import gradient_name, indexed_tensors


class Settings(NamedTuple):
    """Every argument of a call but its tensors, in types that an operator can take. It travels as a plain tuple."""

    causal: bool = False
    align: str = "bottom-right"
    left: int = -1
    right: int = -1
    chunk: int = 0
    block_size: int = 128
    scale: float | None = None
    softcap: float = 0.0
    dropout: float = 0.0
    score_function: str = ""
    mask_function: str = ""
    deterministic: bool = False
    batch_invariant: bool = False
    schedule: str = ""
    backward_schedule: str = ""
    out_dtype: torch.dtype | None = None
    multiprocessor_margin: int = 0
    index_block: int = 1


# A setting with a default here may be missing from an operator's arguments: an exported program may be older than it,
# and the dispatcher leaves it out when it has that value.
SETTINGS_SCHEMA = (
    "bool causal, str align, int left, int right, int chunk, int block_size, float? scale, float softcap, "
    "float dropout, str score_function, str mask_function, bool deterministic, bool batch_invariant, str schedule, "
    "str backward_schedule, ScalarType? out_dtype, int multiprocessor_margin=0, int index_block=1"
)

Packed = tuple[Any, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
_MOST_ROWS = 2**30
_DETERMINISTIC = Settings._fields.index("deterministic")
_MARGIN = Settings._fields.index("multiprocessor_margin")
OUT_DTYPE = Settings._fields.index("out_dtype")

_counts = {"forward": 0, "backward": 0, "fallback": 0}


def counters() -> dict[str, int]:
    """Returns how many passes attnjit has launched, and how many calls it has left to PyTorch while activated."""
    return dict(_counts)


def count_fallback() -> None:
    _counts["fallback"] += 1


def run_while_compiling(function: _Function) -> _Function:
    """Marks a function that torch.compile should call while it traces, and whose result it should take as a constant.

    torch.compiler.assume_constant_result does the same, but takes seconds to import the compiler.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def _name_of(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"


@cache
def has_kernels_for(device: torch.device) -> bool:
    return device.type == "cpu" or _native.can_open(_name_of(device))


def widest_head(device: torch.device, dtype: torch.dtype) -> int:
    """Returns the widest head that both passes take, or 0 if there are no kernels for this device and type."""
    usable = dtype in _TYPE_NAMES and has_kernels_for(device)
    return _native.widest_head(_name_of(device), _TYPE_NAMES[dtype]) if usable else 0


def is_within_limits(
    of_q: Sequence[int], of_v: Sequence[int], widest: int, dropout: float, scale: float | None
) -> bool:
    """Whether both passes take a call with these shapes, on a device with this `widest_head`."""
    rows = math.prod(of_q[:-1])
    # A symbolic number of rows is taken on trust, so that compiled code gets no guard.
    sized = 0 < of_q[-1] <= widest and 0 < of_v[-1] <= widest and (not isinstance(rows, int) or rows <= _MOST_ROWS)
    return sized and 0 <= dropout < 1 - 2**-24 and (scale is None or abs(scale) < 2.0**127)


@lru_cache(maxsize=256)
def config_of(settings: Packed) -> attnjit.Config:
    fields = Settings(*settings)._asdict()
    del fields["backward_schedule"], fields["out_dtype"], fields["multiprocessor_margin"]
    fields["window"] = fields.pop("left"), fields.pop("right")
    # One at a time, so that an error names the option.
    for name, value in fields.items():
        try:
            attnjit.Config(**{name: value})
        except TypeError:
            raise TypeError(f"{name} can't be {value!r:.60}") from None
    return attnjit.Config(**fields)


@lru_cache(maxsize=256)
def _backward_config(settings: Packed, deterministic: bool) -> attnjit.Config:
    of = Settings(*settings)
    return config_of(of._replace(schedule=of.backward_schedule, batch_invariant=False, deterministic=deterministic))


def _margin(settings: Packed) -> int:
    return settings[_MARGIN] if len(settings) > _MARGIN else 0


def launch_forward(settings: Packed, tensors: dict[str, Tensor | None], heads_first: bool = False) -> None:
    run = _native.forward_heads_first if heads_first else attnjit.forward
    run(config_of(settings), tensors, workspace_beside(tensors["q"]), None, 0, 0, _margin(settings))
    _counts["forward"] += 1


def launch_backward(settings: Packed, tensors: dict[str, Tensor], heads_first: bool = False) -> None:
    """Takes o and its gradient in any floating type and with any strides. With `heads_first`, it can't give dbias."""
    q, o, gradient = tensors["q"], tensors["o"], tensors["do"]
    dtype = q.dtype
    # The gradient that sum() sends back has strides of zero, so the kernels would read it one element at a time. The
    # one that sign() sends back is a zero tensor with no memory. Both are copied into a dense tensor.
    if gradient.dtype != dtype or gradient.stride(-1) != 1 or gradient._is_zerotensor():
        gradient = q.new_empty(gradient.shape).copy_(gradient)
    usable = tensors | {"o": o if o.dtype == dtype else o.to(dtype), "do": gradient}

    deterministic = settings[_DETERMINISTIC] or _is_determinism_demanded(settings, tensors)
    run = _native.backward_heads_first if heads_first else attnjit.backward
    config, rest = _backward_config(settings, deterministic), (workspace_beside(q), None, 0, 0, _margin(settings))
    try:
        run(config, usable, *rest)
    except attnjit.UsageError:
        if not (deterministic and "dbias" in tensors and q.dim() == tensors["k"].dim() == 4):
            raise
        # The gradient of some broadcast biases can only be added up with atomics, in no fixed order. Such a call takes
        # the gradient of the expanded bias instead, and sums it here.
        summed, scores = tensors["dbias"], (q.shape[0], q.shape[2], q.shape[1], tensors["k"].shape[1])
        expanded = summed.new_empty(scores)
        run(config, usable | {"bias": tensors["bias"].expand(scores), "dbias": expanded}, *rest)
        summed.copy_(expanded.sum_to_size(summed.shape))
    _counts["backward"] += 1


def _is_determinism_demanded(settings: Packed, tensors: dict[str, Tensor]) -> bool:
    """Whether torch.use_deterministic_algorithms demands a deterministic backward of this call.

    The gradient of a function's tensor can't be deterministic. With `warn_only`, such a call gets a warning and runs.
    """
    if not torch.are_deterministic_algorithms_enabled():
        return False
    of = Settings(*settings)
    learned = any(gradient_name(name) in tensors for name in indexed_tensors(of.score_function, of.mask_function))
    if learned and torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn("attnjit's gradient of a function's tensor is not deterministic", stacklevel=1)
        return False
    return True


def workspace_beside(tensor: Tensor) -> Any:
    return lambda count: tensor.new_empty(count, dtype=torch.int32)


def draw_seed(device: torch.device, count: int = 1) -> Tensor:
    """Draws from PyTorch's generator, so that seeding, checkpoints and CUDA graphs act as on PyTorch's dropout."""
    return torch.randint(-(2**63), 2**63 - 1, (count,), dtype=torch.int64, device=device)
