"""Attention as operators with autograd, and a shorter way past the dispatcher for when nothing is watching it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._kernels import SETTINGS_SCHEMA, Packed, launch_backward, launch_forward, outputs_for

# `names` has those of `extras`, and `wanted` those of the tensors whose gradients are returned, with spaces between.
_library = torch.library.Library("attnjit", "DEF")
_library.define(
    f"forward(Tensor q, Tensor k, Tensor v, Tensor[] extras, str names, {SETTINGS_SCHEMA}) -> (Tensor, Tensor)"
)
_library.define(f"backward(Tensor[] tensors, str names, str wanted, {SETTINGS_SCHEMA}) -> Tensor[]")


def _forward(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *settings: Any
) -> tuple[Tensor, Tensor]:
    o, lse = outputs_for(q, v, settings[-1])
    tensors = {"q": q, "k": k, "v": v, "o": o, "lse": lse}
    if extras:
        tensors.update(zip(names.split(), extras, strict=True))
    launch_forward(settings, tensors)
    return o, lse


def _gradients_for(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    named = dict(zip(names.split(), tensors, strict=True))
    return [named[name].new_empty(named[name].shape) for name in wanted.split()]


def _backward(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    gradients = _gradients_for(tensors, names, wanted)
    all_names = [*names.split(), *(f"d{name}" for name in wanted.split())]
    launch_backward(settings, dict(zip(all_names, [*tensors, *gradients], strict=True)))
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, extras, ctx.names, *ctx.settings = inputs
    ctx.wanted = [extra.requires_grad for extra in extras]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(q, k, v, *output, *extras)


def _differentiate(
    ctx: Any, do: Tensor | None, dlse: Tensor | None, backward: Callable[..., list[Tensor]]
) -> tuple[Any, ...]:
    """The gradients of q, k and v, and a list of those of the extras."""
    saved, names = ctx.saved_tensors, ctx.names.split()
    tensors = dict(zip(["q", "k", "v", "o", "lse", *names], saved, strict=True))
    tensors["do"] = torch.zeros_like(tensors["o"]) if do is None else do
    if dlse is not None:
        tensors["dlse"] = dlse
    wanted = ["q", "k", "v", *(name for name, needed in zip(names, ctx.wanted, strict=True) if needed)]
    gradients = backward(list(tensors.values()), " ".join(tensors), " ".join(wanted), *ctx.settings)
    by_name = dict(zip(wanted, gradients, strict=True))
    return *gradients[:3], [by_name.get(name) for name in names]


def _differentiate_operator(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
    return *_differentiate(ctx, do, dlse, torch.ops.attnjit.backward), None, *[None] * len(ctx.settings)


def _refuse_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError("attnjit has no second derivative")


_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("attnjit::forward", lambda q, k, v, *rest: outputs_for(q, v, rest[-1]), lib=_library)
torch.library.register_fake("attnjit::backward", _gradients_for, lib=_library)
torch.library.register_autograd("attnjit::forward", _differentiate_operator, setup_context=_save, lib=_library)
torch.library.register_autograd("attnjit::backward", _refuse_second_derivative, lib=_library)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rest: Packed, q: Tensor, k: Tensor, v: Tensor, *extras: Tensor) -> tuple[Tensor, Tensor]:
        output = _forward(q, k, v, extras, *rest)
        _save(ctx, (q, k, v, extras, *rest), output)
        return output

    @staticmethod
    def backward(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
        direct = not torch.is_grad_enabled() and _is_unwatched(*(each for each in (do, dlse) if each is not None))
        *gradients, extras = _differentiate(ctx, do, dlse, _backward if direct else torch.ops.attnjit.backward)
        return None, *gradients, *extras


# What `Function.apply` adds to this is for transforms, which don't come here.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


def _is_unwatched(*tensors: Tensor) -> bool:
    """Whether no compiler, tracer, mode, transform or subclass needs to see an operator."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return False
    for tensor in tensors:  # noqa: SIM110 (a generator would cost a microsecond)
        if type(tensor) is not Tensor or tensor.is_meta:
            return False
    return True


def forward(q: Tensor, k: Tensor, v: Tensor, extras: dict[str, Tensor], settings: Packed) -> tuple[Tensor, Tensor]:
    tensors, names = list(extras.values()), " ".join(extras)
    outputs: tuple[Tensor, Tensor]
    if not _is_unwatched(q, k, v, *tensors):
        outputs = torch.ops.attnjit.forward(q, k, v, tensors, names, *settings)
    elif torch.is_grad_enabled() and torch._C._any_requires_grad(q, k, v, *tensors):
        outputs = _apply_eagerly((names, *settings), q, k, v, *tensors)
    else:
        outputs = _forward(q, k, v, tensors, names, *settings)
    return outputs
