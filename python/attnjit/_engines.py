"""What the backends for serving engines share.

A backend describes each call once, as a function that hands its settings and tensors to a `Launch`. Given `launch`,
it runs the call. Given `compile_up_to`, and tensors of the largest sizes that hold no data, it compiles the call
and every smaller one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import attnjit
from attnjit.torch._kernels import Settings, config_of, launch_forward

Launch = Callable[[Settings, dict[str, Any]], None]

launch: Launch = launch_forward


def compile_up_to(device: torch.device) -> Callable[[Settings | None, dict[str, Any]], None]:
    """The function that this returns also takes the tensors of `append` or of `merge`, with no settings."""
    name = "cpu"
    if device.type != "cpu":
        index = torch.cuda.current_device() if device.index is None else device.index
        name = f"{'hip' if torch.version.hip else 'cuda'}:{index}"
    return lambda settings, tensors: attnjit.warm([] if settings is None else config_of(settings), tensors, name)


def sized(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    """Returns a tensor that has a shape and a type, but no data."""
    return torch.empty(shape, dtype=dtype, device="meta")


def lse_beside(q: Tensor) -> Tensor:
    return q.new_empty((q.shape[1], q.shape[0]), dtype=torch.float32)
