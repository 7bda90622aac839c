"""Launching the kernels on real tensors, and counting the launches."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

import attnjit


class Settings(NamedTuple):
    """All of a call but its tensors, in types that an operator can take. Calls pass it on as a plain tuple."""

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


SETTINGS_SCHEMA = (
    "bool causal, str align, int left, int right, int chunk, int block_size, float? scale, float softcap, "
    "float dropout, str score_function, str mask_function, bool deterministic, bool batch_invariant, str schedule, "
    "str backward_schedule, ScalarType? out_dtype"
)

Packed = tuple[Any, ...]

_EMPTY_ON_GPU, _EMPTY_ON_CPU = (
    getattr(torch._C._dynamo.guards, f"_empty_strided_{kind}", None) for kind in ("cuda", "cpu")
)

_counts = {"forward": 0, "backward": 0, "fallback": 0}


def counters() -> dict[str, int]:
    """How many passes attnjit has launched, and how many calls of scaled_dot_product_attention it left to PyTorch."""
    return dict(_counts)


def count_fallback() -> None:
    _counts["fallback"] += 1


@lru_cache(maxsize=256)
def config_of(settings: Packed) -> attnjit.Config:
    fields = Settings(*settings)._asdict()
    del fields["backward_schedule"], fields["out_dtype"]
    return attnjit.Config(window=(fields.pop("left"), fields.pop("right")), **fields)


@lru_cache(maxsize=256)
def _backward_config(settings: Packed, deterministic: bool) -> attnjit.Config:
    of = Settings(*settings)
    return config_of(
        of._replace(
            schedule=of.backward_schedule, batch_invariant=False, deterministic=of.deterministic or deterministic
        )
    )


def output_for(q: Tensor, v: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Uninitialised and contiguous."""
    shape, of_v = q.shape, v.shape
    if len(shape) not in (3, 4) or not of_v:
        raise attnjit.UsageError(f"q has shape {list(shape)} and v {list(of_v)}; they need 4 axes, or 3 if packed")
    if dtype is None and q.itemsize == 1:
        dtype = torch.bfloat16
    if dtype is None and q.is_contiguous() and shape[-1] == of_v[-1]:
        return torch.empty_like(q)  # The quickest way.
    return q.new_empty((*shape[:-1], of_v[-1]), dtype=dtype)


def lse_for(q: Tensor) -> Tensor:
    shape = q.shape
    if len(shape) == 3:
        return q.new_empty(shape[1], shape[0], dtype=torch.float32)
    return q.new_empty(shape[0], shape[2], shape[1], dtype=torch.float32)


def allocate_outputs(q: Tensor, v: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, Tensor]:
    """The same two for a real tensor. Inductor's allocator, for the current device only, spares the dispatcher."""
    shape = q.shape
    if q.is_cuda:
        empty = _EMPTY_ON_GPU if q.get_device() == torch._C._cuda_getDevice() else None
    else:
        empty = _EMPTY_ON_CPU if q.is_cpu else None
    if empty is None or dtype is not None or len(shape) != 4 or v.ndim != 4 or q.itemsize == 1:
        return output_for(q, v, dtype), lse_for(q)
    batch, rows, heads, _ = shape
    columns = v.shape[3]
    o = empty((batch, rows, heads, columns), (rows * heads * columns, heads * columns, columns, 1), q.dtype)
    return o, empty((batch, heads, rows), (heads * rows, rows, 1), torch.float32)


def launch_forward(settings: Packed, tensors: dict[str, Tensor | None]) -> None:
    attnjit.forward(config_of(settings), tensors, workspace_beside(tensors["q"]))
    _counts["forward"] += 1


def launch_backward(settings: Packed, tensors: dict[str, Tensor]) -> None:
    """Takes o and its gradient in any floating type and with any strides."""
    q = tensors["q"]
    gradient = tensors["do"].to(q.dtype)
    # That of a sum has strides of zero, which would be read one element at a time.
    usable = {"o": tensors["o"].to(q.dtype), "do": gradient if gradient.stride(-1) == 1 else gradient.contiguous()}
    config = _backward_config(settings, torch.are_deterministic_algorithms_enabled())
    attnjit.backward(config, tensors | usable, workspace_beside(q))
    _counts["backward"] += 1


def workspace_beside(tensor: Tensor) -> Any:
    return lambda count: tensor.new_empty(count, dtype=torch.int32)


def draw_seed(device: torch.device, count: int = 1) -> Tensor:
    """From PyTorch's generator, so that seeding, checkpointing and captured graphs treat it as they do dropout."""
    return torch.randint(-(2**63), 2**63 - 1, (count,), dtype=torch.int64, device=device)
