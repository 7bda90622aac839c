"""Teaching an operator to work under autograd and torch.func.

torch.library.register_autograd fails under torch.func.grad, and drops the tangents of forward mode in silence. The
kernel here does what those of PyTorch's own operators do: it records one level of derivative, and passes the call on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map

import attnjit


def _refuse_forward_mode(*unused: Any) -> NoReturn:
    raise attnjit.UsageError("attnjit has no forward-mode derivative (jvp); use reverse mode, or detach the tangent")


def refuse_tangents(tensors: Iterable[Tensor]) -> None:
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        _refuse_forward_mode()


def register_transforms(
    library: torch.library.Library, name: str, record: Callable[..., Any], differentiate: Callable[..., Any]
) -> None:
    """Registers an operator's rules for autograd and for vmap.

    `record(ctx, run, *arguments)` gets the outputs from `run(*arguments)`, keeps what it needs, and returns them.
    `differentiate(ctx, *gradients)` returns a gradient for each tensor among the arguments, those in lists included.
    """
    operator = getattr(torch.ops.attnjit, name).default
    library.impl(name, _autograd_kernel(name, operator, record, differentiate), "Autograd", with_keyset=True)
    torch.library.register_vmap(operator, _one_at_a_time(operator), lib=library)


def _autograd_kernel(
    name: str, operator: Any, record: Callable[..., Any], differentiate: Callable[..., Any]
) -> Callable[..., Any]:
    def pass_on(keys: Any, *arguments: Any) -> Any:
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        keys, arguments, (reverse_mode, forward_mode) = call
        # Autograd has turned both modes off, but a transform further out may be recording too.
        with (
            torch.set_grad_enabled(reverse_mode),
            forward_ad._set_fwd_grad_enabled(forward_mode),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            return tuple(record(ctx, partial(pass_on, keys), *arguments))

    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *differentiate(ctx, *gradients)

    methods: dict[str, Callable[..., Any]] = {"forward": forward, "backward": backward, "jvp": _refuse_forward_mode}
    function: Any = type(
        f"Attnjit{name.title()}",
        (torch.autograd.function._SingleLevelFunction,),
        {key: staticmethod(method) for key, method in methods.items()},
    )
    container = list if len(operator._schema.returns) == 1 else tuple

    def kernel(keys: Any, *arguments: Any) -> Any:
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        if forward_ad._current_level < 0 and not (modes[0] and torch._C._any_requires_grad(*arguments)):
            with torch._C._AutoDispatchBelowAutograd():
                return pass_on(keys, *arguments)
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, Tensor)]
        with enable_single_level_autograd_function():
            return container(function.apply((keys, arguments, modes), *tensors))

    return kernel


def _one_at_a_time(operator: Any) -> Callable[..., Any]:
    """Makes a vmap rule that loops. The mapped axis can't join the batch, whose index functions and dropout see."""

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> Any:
        def run(n: int) -> Any:
            slices = tree_map(lambda each, axis: each if axis is None else each.select(axis, n), arguments, axes)
            return operator(*slices)

        outputs = tree_map(lambda *parts: torch.stack(parts), *map(run, range(info.batch_size)))
        return outputs, tree_map(lambda _: 0, outputs)

    return rule
