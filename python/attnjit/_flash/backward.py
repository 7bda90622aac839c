"""The backward pass as a function, for libraries such as ring attention that call it themselves."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit.torch._kernels import Settings, launch_backward
from attnjit.torch._names import write_names
from attnjit.torch._operators import is_unwatched

# flash-attn pads the last axis of the row sums that it returns to a multiple of this.
_BLOCK = 128


def settings_of(options: dict[str, Any]) -> Settings:
    """Converts the result of `common`."""
    left, right = options["window"]
    scale = None if options["scale"] is None else float(options["scale"])
    return Settings(bool(options["causal"]), left=left, right=right, scale=scale, softcap=options["softcap"])


@torch.no_grad()
def backward_into(gradients: tuple[Tensor | None, ...], settings: Settings, **named: Tensor | None) -> Tensor:
    """Writes dq, dk and dv to those of `gradients` that are given, and returns each row's sum of do·o."""
    tensors = {name: tensor for name, tensor in named.items() if tensor is not None}
    outputs = [torch.empty_like(tensors[n]) if each is None else each for n, each in zip("qkv", gradients, strict=True)]
    if is_unwatched([*tensors.values(), *outputs]):
        launch_backward(settings, tensors | dict(zip(("dq", "dk", "dv"), outputs, strict=True)))
        torch.autograd.graph.increment_version(outputs)
    else:
        found = torch.ops.attnjit.backward(list(tensors.values()), write_names(tensors, ""), "q k v", *settings)
        for output, gradient in zip(outputs, found, strict=True):
            output.copy_(gradient)
    sums = (tensors["do"].float() * tensors["o"]).sum(-1).mT
    return functional.pad(sums, (0, -sums.shape[-1] % _BLOCK))
