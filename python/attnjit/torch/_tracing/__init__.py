"""Turning a Python score or mask function into attnjit's text, by calling it on symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit.torch._tracing.scope import Scope
from attnjit.torch._tracing.term import Term


class Function(NamedTuple):
    """A function's text, and the tensors that it indexes."""

    text: str
    tensors: dict[str, Tensor]


class _Traced(Function):
    """A function that was traced from a callable, and so may have been written for FlexAttention."""


def is_traced(function: Function) -> bool:
    return isinstance(function, _Traced)


def reads_the_position(function: Function) -> bool:
    """Whether the function was traced from a callable that uses `q`. In traced text, only sqrt also has a q."""
    return is_traced(function) and "q" in function.text.replace("sqrt", "")


def trace_score(function: Callable[..., Any]) -> Function:
    """Traces `function(score, b, h, q, kv)` into text. The tensors that it indexes are kept by reference."""
    scope = Scope("score_tensor")
    return _trace(scope, function, scope.make("score", float), *scope.coordinates())


def trace_mask(function: Callable[..., Any]) -> Function:
    """Traces `function(b, h, q, kv)` into text. The tensors that it indexes are kept by reference."""
    scope = Scope("mask_tensor")
    return _trace(scope, function, *scope.coordinates())


def _trace(scope: Scope, function: Callable[..., Any], *arguments: Term) -> Function:
    if torch.compiler.is_dynamo_compiling():
        with _FindingTermsInIndices(scope):
            result = function(*arguments)
    else:
        result = function(*arguments)
    return _Traced(*scope.finish(result))


class _FindingTermsInIndices(TorchFunctionMode):
    """Unlike eager PyTorch, torch.compile doesn't look inside a tuple of indices for a type that overrides indexing."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if function is Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(index, Term) for index in indices):
                return self._scope.load(args[0], indices)
        return function(*args, **(kwargs or {}))
