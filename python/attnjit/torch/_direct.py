"""The shortest path for an eager call of scaled_dot_product_attention.

It makes no views, since each costs the host as much as a tensor does and adds a node to the backward graph. So the
tensors here are [batch, heads, rows, head_dim], and the layouts of the results are worked out once for each shape.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnjit.torch._kernels import Packed, launch_backward, launch_forward
from attnjit.torch._operators import Extras, differentiate, is_batched, is_unwatched
from attnjit.torch._outputs import fast_allocator, gradient_for, lse_for, output_for

# The shape, strides and type of a tensor.
Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


class Layouts(NamedTuple):
    o: Layout
    lse: Layout
    dq: Layout
    dk: Layout
    dv: Layout


def layouts_for(q: Tensor, k: Tensor, v: Tensor, stands_for: str) -> Layouts:
    return _layouts(stands_for, q.dtype, q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride())


@lru_cache(maxsize=256)
def _layouts(stands_for: str, dtype: torch.dtype, *shapes_and_strides: tuple[int, ...]) -> Layouts:
    def layout_of(tensor: Tensor) -> Layout:
        return tuple(tensor.shape), tensor.stride(), tensor.dtype

    pairs = zip(shapes_and_strides[::2], shapes_and_strides[1::2], strict=True)
    q, k, v = (torch.empty_strided(*pair, dtype=dtype, device="meta").transpose(1, 2) for pair in pairs)
    gradients = (gradient_for(name, each, stands_for) for name, each in zip("qkv", (q, k, v), strict=True))
    o, *others = (layout_of(each.transpose(1, 2)) for each in (output_for(q, v, None, stands_for), *gradients))
    return Layouts(o, layout_of(lse_for(q)), *others)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], q: Tensor, k: Tensor, v: Tensor, *tensors: Tensor) -> Tensor:
        extras, settings, stands_for, layouts, empty = call
        o, lse, residual = empty(*layouts.o), empty(*layouts.lse), empty(*layouts.lse)
        launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "lse_residual": residual, **extras}, True)
        ctx.call, ctx.layouts = ((*extras,), settings, stands_for), layouts
        ctx.save_for_backward(q, k, v, o, lse, residual, *tensors)
        return o

    @staticmethod
    def backward(ctx: Any, do: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, o, lse, residual, *extras = ctx.saved_tensors
        direct = not torch.is_grad_enabled() and is_unwatched((do,))
        empty = fast_allocator(q) if direct and not is_batched(do) else None
        if empty is None or any(ctx.needs_input_grad[4:]):
            # Batched gradients are found by differentiating with respect to these views.
            with torch.enable_grad():
                matrices = [each.transpose(1, 2) for each in (q, k, v, o)]
            found = differentiate(ctx, (*matrices, lse, residual, *extras), do.transpose(1, 2), None, direct)
            return None, *(None if each is None else each.transpose(1, 2) for each in found[:3]), *found[3:]
        (names, settings, _), layouts = ctx.call, ctx.layouts
        dq, dk, dv = empty(*layouts.dq), empty(*layouts.dk), empty(*layouts.dv)
        tensors = {"q": q, "k": k, "v": v, "o": o, "lse": lse, "lse_residual": residual, "do": do}
        tensors.update(zip(names, extras, strict=True), dq=dq, dk=dk, dv=dv)
        launch_backward(settings, tensors, True)
        return None, dq, dk, dv, *(None,) * len(extras)


_apply = super(torch.autograd.Function, _Direct).apply


def attend_directly(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, settings: Packed, stands_for: str, layouts: Layouts
) -> Any:
    """Returns o for a call that nothing is watching, or None if its tensors are not on the current device."""
    empty = fast_allocator(q)
    if empty is None:
        return None
    tensors = q, k, v, *extras.values()
    if torch.is_grad_enabled() and (q.requires_grad or torch._C._any_requires_grad(*tensors)):
        return _apply((extras, settings, stands_for, layouts, empty), *tensors)
    o = empty(*layouts.o)
    launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, **extras}, True)
    return o
