"""Adding a call's score and mask functions, in any of their forms, to its tensors and settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from attnjit._tensors import check_function_tensor_name
from attnjit.torch._kernels import run_while_compiling
from attnjit.torch._options import lengths_may_differ, warn_of_alignment
from attnjit.torch._tracing import Function, is_traced, reads_the_position, trace_mask, trace_score

UserFunction = str | Function | Callable[..., Any] | None

_WIDENED = {torch.uint8: torch.int32, torch.int16: torch.int32, torch.uint16: torch.int32}


def add_functions(
    q: Tensor,
    k: Tensor,
    named: dict[str, Tensor],
    align: str | None,
    score: UserFunction,
    mask: UserFunction,
    tensors: Mapping[str, Tensor] | None,
) -> tuple[str, str]:
    """Adds the tensors that the functions index to `named`, and returns the texts of the score and mask functions."""
    functions = [Function("", dict(tensors or {}))]
    for given, trace in ((score, trace_score), (mask, trace_mask)):
        if given is None or isinstance(given, str):
            functions.append(Function(given or "", {}))
        else:
            functions.append(given if isinstance(given, Function) else trace(given))
    if align is None and any(map(reads_the_position, functions)) and lengths_may_differ(q, k, named):
        warn_of_alignment()
    for function in functions:
        for name, tensor in function.tensors.items():
            _check_name(name, tuple(named), tuple(function.tensors), functions[1].text, functions[2].text)
            named[name] = _readable(tensor, q.device) if is_traced(function) else tensor
    return functions[1].text, functions[2].text


@run_while_compiling
def _check_name(name: str, taken: tuple[str, ...], siblings: tuple[str, ...], score: str, mask: str) -> None:
    check_function_tensor_name(name, taken, siblings, score, mask)


def _readable(tensor: Tensor, device: torch.device) -> Tensor:
    """A callable may capture what PyTorch mixes freely with any tensor, but the kernels can't read."""
    if tensor.dtype in _WIDENED:
        tensor = tensor.to(_WIDENED[tensor.dtype])
    return tensor.to(device) if tensor.dim() == 0 and tensor.device != device else tensor
