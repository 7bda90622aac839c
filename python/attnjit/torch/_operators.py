"""Attention as operators with autograd, and a shorter way past the dispatcher for when nothing is watching it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._kernels import (
    SETTINGS_SCHEMA,
    Packed,
    allocate_outputs,
    launch_backward,
    launch_forward,
    lse_for,
    output_for,
)

Extras = dict[str, Tensor]

# `names` has those of `extras`, and `wanted` those of the tensors whose gradients are returned, with spaces between.
_library = torch.library.Library("attnjit", "DEF")
_library.define(
    f"forward(Tensor q, Tensor k, Tensor v, Tensor[] extras, str names, {SETTINGS_SCHEMA}) -> (Tensor, Tensor)"
)
_library.define(f"backward(Tensor[] tensors, str names, str wanted, {SETTINGS_SCHEMA}) -> Tensor[]")


def _outputs_for(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return output_for(q, v, rest[-1]), lse_for(q)


def _run(q: Tensor, k: Tensor, v: Tensor, extras: Extras, settings: Packed, with_lse: bool) -> tuple[Tensor, Any]:
    o = output_for(q, v, settings[-1])
    lse = lse_for(q) if with_lse else None
    launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, **extras})
    return o, lse


def _forward(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *settings: Any
) -> tuple[Tensor, Tensor]:
    return _run(q, k, v, dict(zip(names.split(), extras, strict=True)), settings, True)


def _gradients_for(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    named = dict(zip(names.split(), tensors, strict=True))
    return [named[name].new_empty(named[name].shape) for name in wanted.split()]


def _backward(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    gradients = _gradients_for(tensors, names, wanted)
    all_names = [*names.split(), *(f"d{name}" for name in wanted.split())]
    launch_backward(settings, dict(zip(all_names, [*tensors, *gradients], strict=True)))
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, extras, names, *settings = inputs
    ctx.call = names.split(), settings
    ctx.wanted = [extra.requires_grad for extra in extras]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(q, k, v, *output, *extras)


def _differentiate(
    ctx: Any, do: Tensor | None, dlse: Tensor | None, needs: Sequence[bool], backward: Callable[..., list[Tensor]]
) -> tuple[Any, ...]:
    """The gradients of q, k and v, and a list of those of the extras, of which `needs` says if each is wanted."""
    saved, (names, settings) = ctx.saved_tensors, ctx.call
    tensors = dict(zip(["q", "k", "v", "o", "lse", *names], saved, strict=True))
    tensors["do"] = torch.zeros_like(tensors["o"]) if do is None else do
    if dlse is not None:
        tensors["dlse"] = dlse
    wanted = ["q", "k", "v", *(name for name, needed in zip(names, needs, strict=True) if needed)]
    gradients = backward(list(tensors.values()), " ".join(tensors), " ".join(wanted), *settings)
    by_name = dict(zip(wanted, gradients, strict=True))
    return *gradients[:3], [by_name.get(name) for name in names]


def _differentiate_operator(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
    return *_differentiate(ctx, do, dlse, ctx.wanted, torch.ops.attnjit.backward), None, *[None] * len(ctx.call[1])


def _refuse_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError("attnjit has no second derivative")


_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("attnjit::forward", _outputs_for, lib=_library)
torch.library.register_fake("attnjit::backward", _gradients_for, lib=_library)
torch.library.register_autograd("attnjit::forward", _differentiate_operator, setup_context=_save, lib=_library)
torch.library.register_autograd("attnjit::backward", _refuse_second_derivative, lib=_library)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Packed, q: Tensor, k: Tensor, v: Tensor, *tensors: Tensor) -> Any:
        extras, settings, return_lse = call
        o, lse = allocate_outputs(q, v, settings[-1])
        launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, **extras})
        ctx.call = (*extras,), settings
        ctx.save_for_backward(q, k, v, o, lse, *tensors)
        if not return_lse:
            return o
        ctx.set_materialize_grads(False)
        return o, lse

    @staticmethod
    def backward(ctx: Any, do: Tensor | None, dlse: Tensor | None = None) -> tuple[Any, ...]:
        direct = not torch.is_grad_enabled() and _is_unwatched([each for each in (do, dlse) if each is not None])
        backward = _backward if direct else torch.ops.attnjit.backward
        *gradients, extras = _differentiate(ctx, do, dlse, ctx.needs_input_grad[4:], backward)
        return None, *gradients, *extras


# What `Function.apply` adds to this is for transforms, which don't come here.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


_is_compiling = torch.compiler.is_dynamo_compiling
_modes, _transforms, _tracing = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)
_PLAIN = (Tensor, torch.nn.Parameter)


def _is_unwatched(tensors: Sequence[Tensor]) -> bool:
    """Whether no compiler, tracer, mode, transform or subclass needs to see an operator."""
    if _is_compiling() or _modes() or _transforms() or _tracing():
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            return False
    return not (tensors and tensors[0].is_meta)


def forward(q: Tensor, k: Tensor, v: Tensor, extras: Extras, settings: Packed, return_lse: bool = False) -> Any:
    """Returns o, or o and lse."""
    tensors = q, k, v, *extras.values()
    if not _is_unwatched(tensors):
        outputs = torch.ops.attnjit.forward(q, k, v, list(extras.values()), " ".join(extras), *settings)
    elif torch.is_grad_enabled() and (q.requires_grad or torch._C._any_requires_grad(*tensors)):
        return _apply_eagerly((extras, settings, return_lse), *tensors)
    else:
        outputs = _run(q, k, v, extras, settings, return_lse)
    return outputs if return_lse else outputs[0]
