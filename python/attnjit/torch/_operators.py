"""Attention as PyTorch operators with autograd, and a faster path for eager calls that bypasses the dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import attnjit
from attnjit._tensors import gradient_name
from attnjit.torch._flops import register_flop_formulas
from attnjit.torch._kernels import OUT_DTYPE, SETTINGS_SCHEMA, Packed, Settings, launch_backward, launch_forward
from attnjit.torch._names import RESIDUAL, read_names, write_names
from attnjit.torch._outputs import allocate_outputs, gradient_for, lse_for, output_for
from attnjit.torch._transforms import register_transforms
from attnjit.torch._unfused import unfused_gradients

Extras = dict[str, Tensor]

_WIDEST_ORDINARY_VALUES = 384
# A slice of all the columns is recorded as an alias.
_SLICES = ("SliceBackward0", "AliasBackward0")

# _names.py explains `names`. `wanted` names the tensors whose gradients are returned, with spaces between them.
# If it leaves out v, the gradient of k includes that of v.
_library = torch.library.Library("attnjit", "DEF")
_library.define(
    f"forward(Tensor q, Tensor k, Tensor v, Tensor[] extras, str names, {SETTINGS_SCHEMA}) -> (Tensor, Tensor)"
)
_library.define(f"backward(Tensor[] tensors, str names, str wanted, {SETTINGS_SCHEMA}) -> Tensor[]")


def _outputs_for(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *settings: Any
) -> tuple[Tensor, Tensor]:
    _, stands_for, with_residual = read_names(names)
    return output_for(q, v, settings[OUT_DTYPE], stands_for), lse_for(q, 2) if with_residual else lse_for(q)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], names: str, *settings: Any
) -> tuple[Tensor, Tensor]:
    o, sums = _outputs_for(q, k, v, extras, names, *settings)
    of_extras, _, with_residual = read_names(names)
    lse, residual = sums.unbind() if with_residual else (sums, None)
    named = dict(zip(of_extras, extras, strict=True))
    # A function's tensor of this name displaces the residual in both passes, so the kernel would leave it unwritten.
    if residual is not None and "lse_residual" in named:
        residual.zero_()
    launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "lse_residual": residual, **named})
    return o, sums


def _gradients_for(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    of_tensors, stands_for, _ = read_names(names)
    named = dict(zip(of_tensors, tensors, strict=True))
    return [gradient_for(name, named[name], stands_for) for name in wanted.split()]


def _backward(tensors: Sequence[Tensor], names: str, wanted: str, *settings: Any) -> list[Tensor]:
    gradients = _gradients_for(tensors, names, wanted)
    all_names = [*read_names(names).tensors, *map(gradient_name, wanted.split())]
    named = dict(zip(all_names, [*tensors, *gradients], strict=True))
    if "dv" not in named:
        named["dv"] = named["dk"][..., : named["v"].shape[-1]]
    launch_backward(settings, named)
    return gradients


def _record(
    ctx: Any,
    run: Callable[..., Any],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    extras: Sequence[Tensor],
    names: str,
    *settings: Any,
) -> tuple[Tensor, Tensor]:
    """Runs forward and saves what backward needs. Only such calls ask for the residual, so inference never does."""
    of_extras, stands_for, with_residual = read_names(names)
    o, sums = run(q, k, v, extras, names if with_residual else names + RESIDUAL, *settings)
    lse, residual = sums[0], sums[1]
    ctx.call = of_extras, settings, stands_for
    ctx.is_stacked = with_residual
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(q, k, v, o, lse, residual, *extras)
    return o, sums if with_residual else lse


def _differentiate_operator(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> list[Tensor | None]:
    return differentiate(ctx, ctx.saved_tensors, do, dlse[0] if ctx.is_stacked and dlse is not None else dlse)


def differentiate(
    ctx: Any,
    saved: Sequence[Tensor],
    do: Tensor | None,
    dlse: Tensor | None,
    direct: bool = False,
    joined: bool = False,
) -> list[Tensor | None]:
    """Returns the gradients of q, k, v and the extras. They follow one non-tensor input of the autograd function.

    If `direct` is true, nothing is watching, and the operator is bypassed. If `joined` is true, k gets the gradient of
    v too.
    """
    names, settings, stands_for = ctx.call
    tensors = dict(zip(["q", "k", "v", "o", "lse", "lse_residual", *names], saved, strict=True))
    tensors["do"] = torch.zeros_like(tensors["o"]) if do is None else do
    if dlse is not None:
        tensors["dlse"] = dlse
    wanted = ["q", "k", "v", *(name for name, needed in zip(names, ctx.needs_input_grad[4:], strict=True) if needed)]
    if joined:
        wanted.remove("v")

    if _is_beyond_the_kernels(tensors["do"], dlse, stands_for):
        by_name = unfused_gradients(tensors, wanted, Settings(*settings))
    else:
        lists = list(tensors.values()), write_names(tensors, stands_for), " ".join(wanted)
        backward = _backward if direct else torch.ops.attnjit.backward
        by_name = dict(zip(wanted, backward(*lists, *settings), strict=True))
    return [by_name.get(name) for name in ("q", "k", "v", *names)]


is_batched = torch._C._functorch.is_legacy_batchedtensor


def _is_beyond_the_kernels(do: Tensor, dlse: Tensor | None, stands_for: str) -> bool:
    """Whether this backward needs what the kernels lack: batched gradients, or a derivative of its own result."""
    if is_batched(do) or (dlse is not None and is_batched(dlse)):
        if not stands_for:
            raise attnjit.UsageError("attnjit can't take is_grads_batched or vectorize; use torch.func.vmap or jacrev")
        return True
    return stands_for == "math" and (torch.is_grad_enabled() or forward_ad._current_level >= 0)


def _refuse_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError("attnjit has no second derivative")


_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("attnjit::forward", _outputs_for, lib=_library)
torch.library.register_fake("attnjit::backward", _gradients_for, lib=_library)
register_transforms(_library, "forward", _record, _differentiate_operator)
register_transforms(_library, "backward", lambda ctx, run, *arguments: run(*arguments), _refuse_second_derivative)
register_flop_formulas()


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Packed, q: Tensor, k: Tensor, v: Tensor, *tensors: Tensor) -> Any:
        extras, settings, return_lse, stands_for, ctx.joined = call
        o, lse, residual = allocate_outputs(q, v, settings[OUT_DTYPE], stands_for)
        launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "lse_residual": residual, **extras})
        ctx.call = (*extras,), settings, stands_for
        ctx.save_for_backward(q, k, v, o, lse, residual, *tensors)
        if not return_lse:
            return o
        ctx.set_materialize_grads(False)
        return o, lse

    @staticmethod
    def backward(ctx: Any, do: Tensor | None, dlse: Tensor | None = None) -> tuple[Any, ...]:
        direct = not torch.is_grad_enabled() and is_unwatched([each for each in (do, dlse) if each is not None])
        saved = list(ctx.saved_tensors)
        if ctx.joined:
            # A hook may have saved copies of the two, so v is made a view again.
            saved[2] = saved[1][..., : saved[2].shape[-1]]
        return None, *differentiate(ctx, saved, do, dlse, direct, ctx.joined)


# This is the C++ `apply` that `Function.apply` wraps. The wrapper serves only torch.func, whose calls never come here.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


_is_compiling = torch.compiler.is_dynamo_compiling
_modes, _transforms, _tracing = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)
_PLAIN = (Tensor, torch.nn.Parameter)


def is_unwatched(tensors: Sequence[Tensor]) -> bool:
    """Whether no compiler, tracer, mode, transform, tangent or subclass needs to see an operator."""
    if _is_compiling() or _modes() or _transforms() or _tracing() or forward_ad._current_level >= 0:
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            return False
    return not (tensors and tensors[0].is_meta)


def _can_join_gradients(k: Tensor, v: Tensor) -> bool:
    """Whether k is a latent cache, and v is that tensor or a slice of its first columns that keeps no gradient."""
    if not k.requires_grad or not k.dim() or k.shape[:-1] != v.shape[:-1] or v.shape[-1] <= _WIDEST_ORDINARY_VALUES:
        return False
    if v is k:
        return True
    if v.grad_fn is None or v.grad_fn.name() not in _SLICES or v.retains_grad or v._backward_hooks:
        return False
    starts_k = v.data_ptr() == k.data_ptr() and v.stride() == k.stride()
    of_k = torch.autograd.graph.get_gradient_edge(k)
    source, output = v.grad_fn.next_functions[0]
    return starts_k and source is of_k.node and output == of_k.output_nr


def forward(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, settings: Packed, return_lse: bool = False, stands_for: str = ""
) -> Any:
    """Returns o, or with `return_lse` o and lse, by the cheapest path that autograd and any tracer allow."""
    tensors = q, k, v, *extras.values()
    if not is_unwatched(tensors):
        lists = list(extras.values()), write_names(extras, stands_for)
        o, lse = torch.ops.attnjit.forward(q, k, v, *lists, *settings)
    elif torch.is_grad_enabled() and (q.requires_grad or torch._C._any_requires_grad(*tensors)):
        joined = "key_indices" in extras and _can_join_gradients(k, v)
        call = extras, settings, return_lse, stands_for, joined
        return _apply_eagerly(call, q, k, v.detach() if joined else v, *extras.values())
    else:
        o, lse = output_for(q, v, settings[OUT_DTYPE], stands_for), lse_for(q) if return_lse else None
        launch_forward(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, **extras})
    return (o, lse) if return_lse else o
