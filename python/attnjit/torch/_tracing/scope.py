"""What one trace has seen so far: its graph of terms, and the tensors that they read."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._tracing.row import Row, TensorRow
from attnjit.torch._tracing.term import Term, select
from attnjit.torch._tracing.text import Node, text_of

# The language gives 64 bits to any larger constant.
_LARGEST_NARROW = 2**30


class Scope:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._tensors: list[Tensor] = []
        self._numbers: dict[Node, int] = {}

    def coordinates(self) -> list[Term]:
        return [self.make(name, int, natural=name != "q") for name in ("b", "h", "q", "kv")]

    def make(self, template: str, kind: type, *operands: Term, natural: bool = False) -> Term:
        """Makes a term from a template that has a `{}` for each operand. Equal terms share their node."""
        node = template, tuple(each.number for each in operands)
        if node not in self._numbers:
            self._numbers[node] = len(self._numbers)
        return Term(self, self._numbers[node], template, kind, natural, any(each.is_wide for each in operands))

    def finish(self, result: Any) -> tuple[str, dict[str, Tensor]]:
        number = self.term(result).number
        text = text_of(tuple(self._numbers), number)
        named = {f"{self._prefix}{n}": tensor for n, tensor in enumerate(self._tensors)}
        return text, {name: tensor for name, tensor in named.items() if f"{name}[" in text}

    def term(self, value: Any) -> Term:
        if isinstance(value, Term):
            return value
        if isinstance(value, Tensor) and value.numel() == 1:
            return self._element(value, [self.term(0)] * max(value.dim(), 1))
        if isinstance(value, bool):
            return self.make("true" if value else "false", bool, natural=True)
        if isinstance(value, int | float) and torch.compiler.is_dynamo_compiling():
            # The number becomes a part of the text, so the compiled code must be guarded against any other.
            value = torch.fx.experimental.symbolic_shapes.guard_scalar(value)
        if isinstance(value, int | float) and not math.isnan(value):
            kind = int if isinstance(value, int) else float
            term = self.make(f"{kind(value)!r}" if value >= 0 else f"({kind(value)!r})", kind, natural=value >= 0)
            term.is_number, term.is_wide = True, kind is int and abs(value) > _LARGEST_NARROW
            return term
        if self.is_row(value):
            raise TypeError("a function can't use a row here; give the tensor all its indices, or reduce the row")
        raise TypeError(f"a function can't use this {type(value).__name__}; it takes numbers and tensors")

    def is_row(self, value: Any) -> bool:
        return isinstance(value, Row) or (isinstance(value, Tensor) and value.numel() != 1)

    def row(self, value: Any) -> Row:
        if isinstance(value, Row):
            return value
        return TensorRow(self, value, ()) if self.is_row(value) else Row(self, [self.term(value)])

    def load(self, tensor: Tensor, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        while indices and (indices[-1] is Ellipsis or (isinstance(indices[-1], slice) and indices[-1] == slice(None))):
            indices = indices[:-1]
        if len(indices) < tensor.dim():
            return TensorRow(self, tensor, indices)
        if len(indices) > tensor.dim():
            raise TypeError(f"a function gives {len(indices)} indices to a tensor with {tensor.dim()} axes")
        places = []
        for term, length in zip([self.term(each) for each in indices], tensor.shape, strict=True):
            # As in Python, a negative index counts from the end.
            is_plain = term.natural or term.template == "q"
            places.append(term if is_plain else select(self, term < 0, term.unbounded() + length, term))
        return self._element(tensor, places)

    def _element(self, tensor: Tensor, indices: list[Term]) -> Term:
        dtype = tensor.dtype
        kind = bool if dtype == torch.bool else float if tensor.is_floating_point() else int
        term = self.make(f"{self._name(tensor)}[{', '.join(['{}'] * len(indices))}]", kind, *indices)
        term.is_wide = term.is_wide or dtype == torch.int64
        term.small_type = dtype if kind is int and dtype.itemsize < 4 else None
        return term

    def _name(self, tensor: Tensor) -> str:
        for n, known in enumerate(self._tensors):
            if known is tensor:
                return f"{self._prefix}{n}"
        self._tensors.append(tensor)
        return f"{self._prefix}{len(self._tensors) - 1}"
