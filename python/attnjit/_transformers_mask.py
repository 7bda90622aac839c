"""The mask that a transformers model hands to its layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from attnjit.torch import Function, trace_mask

# These are below attnjit's limits for a function, to leave room for the condition that keeps packed sequences apart.
_MOST_TENSORS = 6
_MOST_OPERATIONS = 100

# The keywords with which transformers asks for a mask.
Request = dict[str, Any]


def make_mask(**request: Any) -> LazyMask:
    # Generation makes masks ahead of the model, which then asks for them again.
    if isinstance(made := request.get("attention_mask"), LazyMask):
        return made
    # To "sdpa", no mask at all may mean a causal one. A model that computes its own attention would not know that.
    request |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    # A static cache advances its own offset in place, perhaps before the mask is used.
    request |= {name: request[name].clone() for name in ("q_offset", "kv_offset") if torch.is_tensor(request.get(name))}
    return LazyMask(request, _describe(request), _device_of(request))


class LazyMask:
    """Stands for the additive mask of eager attention, of shape [batch, 1, queries, keys].

    Most models only pass it on to attnjit, which needs no such tensor. The tensor is made if a model computes with it.
    This is no subclass of Tensor, so that torch.compile can follow it as plain Python.
    """

    ndim = 4
    requires_grad = False

    def __init__(self, request: Request, description: dict[str, Any], device: torch.device) -> None:
        self._request, self._description, self.device = request, description, device
        self._tensor: Tensor | None = None

    def tensor(self) -> Tensor:
        if self._tensor is None:
            self._tensor = masking_utils.eager_mask(**self._request).to(self.device)
        return self._tensor

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """Returns the keywords that make `attention` apply this mask. For another shape, the full tensor is used."""
        fits = self._description.get("causal") is False or tuple(self.shape) == shape
        return dict(self._description) if fits and not self._may_have_changed() else {"bias": self.tensor()}

    def _may_have_changed(self) -> bool:
        if self._tensor is None:
            return False
        return bool(torch.compiler.is_compiling() or self._tensor.is_inference() or self._tensor._version)

    # The members below avoid making the tensor where they can.

    @property
    def shape(self) -> torch.Size:
        request = self._request
        queries = request["q_length"] if "q_length" in request else request["cache_position"].shape[0]
        return torch.Size((request["batch_size"], 1, queries, request["kv_length"]))

    @property
    def dtype(self) -> torch.dtype:
        return self._request.get("dtype", torch.float32)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def contiguous(self) -> LazyMask:
        return self

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """A model that spans several devices moves every input of each layer."""
        wanted = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if wanted.dtype != self.dtype or self._tensor is not None or kwargs.get("copy"):
            return self.tensor().to(*args, **kwargs)
        if wanted.device == self.device:
            return self
        description = dict(self._description)
        if "mask" in description:
            description["mask"] = description["mask"].to(wanted.device)
        if "mask_function" in description:
            text, tensors = description["mask_function"]
            description["mask_function"] = Function(text, {name: t.to(wanted.device) for name, t in tensors.items()})
        return LazyMask(self._request, description, wanted.device)

    def __getitem__(self, index: Any) -> Any:
        """A model may keep only the last queries for its last layers."""
        rows = _only_rows(index)
        if rows is None or self._tensor is not None or "q_length" not in self._request:
            return self.tensor()[_with_tensors(index)]
        kept = range(self.shape[2])[rows]
        part = {"q_length": len(kept), "q_offset": self._request.get("q_offset", 0) + kept.start}
        return make_mask(**self._request | part).to(self.device)

    # Every other operation makes the tensor, and is passed on to it.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"attnjit's mask has no attribute '{name}'")
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return function(*_with_tensors(args), **{name: _with_tensors(each) for name, each in (kwargs or {}).items()})


def _with_tensors(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_with_tensors(each) for each in value)
    return value.tensor() if isinstance(value, LazyMask) else value


def _operator(name: str) -> Callable[..., Any]:
    return lambda mask, *others: getattr(mask.tensor(), name)(*_with_tensors(others))


# Python looks for operators on the class, and never asks `__getattr__`.
for _name in (
    *(form + name for name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor") for form in ("", "r", "i")),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "bool", "len", "iter", "setitem"),
):
    setattr(LazyMask, f"__{_name}__", _operator(f"__{_name}__"))


def _only_rows(index: Any) -> slice | None:
    """Returns the slice of rows if the index is `[:, :, first:last, :]`, and otherwise None."""
    if not (isinstance(index, tuple) and len(index) == 4 and all(isinstance(each, slice) for each in index)):
        return None
    rows: slice = index[2]
    return rows if rows.step is None and all(index[axis] == slice(None) for axis in (0, 1, 3)) else None


def _device_of(request: Request) -> torch.device:
    return torch.device(request.get("device", "cpu")) if "q_length" in request else request["cache_position"].device


def _queries_of(request: Request, recording: bool) -> tuple[int, int | Tensor]:
    """Returns the number of queries and the first one's position. Before 5.4, transformers lists every position."""
    if "q_length" in request:
        return request["q_length"], request.get("q_offset", 0)
    positions = request["cache_position"]
    if positions.shape[0] == request["kv_length"]:
        return positions.shape[0], request.get("kv_offset", 0)
    return positions.shape[0], positions[:1] if recording else int(positions[0])


def _describe(request: Request) -> dict[str, Any]:
    """Returns the cheapest keywords for `attention` that hide what the requested mask hides."""
    device, compiling = _device_of(request), torch.compiler.is_compiling()
    recording = compiling or (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
    q_length, q_offset = _queries_of(request, recording)
    kv_length, kv_offset = request["kv_length"], request.get("kv_offset", 0)
    mask_function = request.get("mask_function", masking_utils.causal_mask_function)

    padding = masking_utils.prepare_padding_mask(request.get("attention_mask"), kv_length, kv_offset)
    if padding is not None and not recording and bool(padding.all()):
        padding = None
    if padding is None and mask_function is masking_utils.bidirectional_mask_function:
        return {"causal": False}
    # A static cache has more keys than are in use.
    at_the_end = not isinstance(q_offset, Tensor) and q_offset + q_length == kv_offset + kv_length
    if padding is None and mask_function is masking_utils.causal_mask_function and at_the_end:
        return {"causal": True}
    if not compiling and (function := _trace(mask_function, padding, q_offset, kv_offset, device)):
        return {"mask_function": function, "align": "top-left"}
    return {"mask": masking_utils.sdpa_mask(**request)}


def _trace(
    mask_function: Callable[..., Any], padding: Tensor | None, q_offset: int | Tensor, kv_offset: int, device: Any
) -> Function | None:
    """Traces transformers' mask function with its padding. Returns None if attnjit's functions can't express it."""
    # The offsets are tensors and not constants, so that one kernel serves every step of generation.
    offsets = [
        torch.full((1,), offset, device=device) if isinstance(offset, int) else offset
        for offset in (q_offset, kv_offset)
    ]

    def whole(b: Any, h: Any, q: Any, kv: Any) -> Any:
        q, kv = q + offsets[0], kv + offsets[1]
        q.natural = kv.natural = True
        visible = mask_function(b, h, q, kv)
        return visible if padding is None else visible & padding[b, kv]

    try:
        function = trace_mask(whole)
    except (TypeError, ValueError, AttributeError, IndexError, RuntimeError):
        return None
    operations = function.text.count("(") + function.text.count("[")
    return function if len(function.tensors) <= _MOST_TENSORS and operations <= _MOST_OPERATIONS else None
