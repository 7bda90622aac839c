"""Compiling the plans of described calls ahead of the first real one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from attnjit import _native


def warm(
    configs: _native.Config | Iterable[_native.Config],
    calls: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    device: Any,
    *,
    interleaved: bool = False,
) -> None:
    """Compiles, on all cores, every plan that these calls need, and those of calls with fewer sequences or rows.

    A call maps the names of its tensors to pairs of a type and a shape, such as `("bf16", (8192, 32, 128))`, or to
    objects that have a `dtype` and a `shape`. Each call of forward or backward is compiled for every configuration, and
    each call of append with `interleaved`. `device` is a name such as "cuda:0", or "cpu" for the simulator.
    """
    described = [
        {name: _describe(name, tensor) for name, tensor in call.items() if tensor is not None}
        for call in ([calls] if isinstance(calls, Mapping) else calls)
    ]
    listed = [configs] if isinstance(configs, _native.Config) else list(configs)
    _native.warm(listed, described, str(device), interleaved)


def _describe(name: str, tensor: Any) -> tuple[str, list[int], list[int] | None]:
    """Returns a tensor's type and shape, and its strides if it is one of PyTorch's."""
    if hasattr(tensor, "dtype") and hasattr(tensor, "shape"):
        dtype, shape = tensor.dtype, tensor.shape
    elif isinstance(tensor, tuple) and len(tensor) == 2 and isinstance(tensor[1], Iterable):
        dtype, shape = tensor
    else:
        raise TypeError(f"{name} must be a pair of a type and a shape, or have a dtype and a shape")
    strides = list(tensor.stride()) if hasattr(tensor, "stride") else None
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch."), list(shape), strides
