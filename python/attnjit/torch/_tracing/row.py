"""Short vectors in a traced function, such as a row of a table. They are unrolled into a term for each element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from torch import Tensor

from attnjit.torch._tracing.term import Term, dispatch

if TYPE_CHECKING:
    from attnjit.torch._tracing.scope import Scope

# A longer row could not fit a function's limit of operations.
_LONGEST = 256


def _elementwise(name: str) -> Callable[..., Any]:
    return lambda row, *others: row.map(name, *others)


def _reduction(combine: Callable[[Term, Term], Any], first: Callable[[Term], Any]) -> Callable[..., Any]:
    def method(row: Row, dim: int | None = None) -> Any:
        if dim not in (None, 0, -1):
            raise TypeError(f"in a function a row has one axis, so dim can't be {dim}")
        return reduce(combine, [first(each) for each in row.terms()])

    return method


class Row:
    def __init__(self, scope: Scope, terms: list[Term]) -> None:
        self.scope, self._terms = scope, terms

    def terms(self) -> list[Term]:
        return self._terms

    def __iter__(self) -> Iterator[Term]:
        return iter(self.terms())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Row(self.scope, self.terms()[index])
        if not isinstance(index, int):
            raise TypeError("a function can index a row that it has computed only with a Python integer")
        return self.terms()[index]

    def __bool__(self) -> bool:
        raise TypeError("a function can't branch on a row; use .any(), .all() and torch.where")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self.map, name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return dispatch(function, args, kwargs or {}, (Term, Row))

    def map(self, name: str, *others: Any, **options: Any) -> Row:
        """Calls a method of each element. Any rows among the other arguments are broadcast against this one."""
        rows = [self.scope.row(each).terms() if self.scope.is_row(each) else [each] for each in (self, *others)]
        length = max(len(row) for row in rows)
        if any(len(row) not in (1, length) for row in rows):
            raise TypeError(f"a function combines rows of the lengths {[len(row) for row in rows]}")
        columns = [[row[n % len(row)] for row in rows] for n in range(length)]
        return Row(self.scope, [getattr(first, name)(*rest, **options) for first, *rest in columns])

    any = _reduction(operator.or_, lambda term: term if term.kind is bool else term.bool())
    all = _reduction(operator.and_, lambda term: term if term.kind is bool else term.bool())
    sum = _reduction(operator.add, lambda term: term.unbounded() + 0 if term.kind is bool else term.unbounded())
    amax = _reduction(Term.maximum, lambda term: term)
    amin = _reduction(Term.minimum, lambda term: term)

    def mean(self, dim: int | None = None) -> Any:
        return self.sum(dim) / len(self.terms())

    def dot(self, other: Any) -> Any:
        return (self * other).sum()

    def norm(self, *, dim: int | None = None) -> Any:
        return (self * self).sum(dim).sqrt()

    __matmul__ = matmul = inner = dot
    __add__, __sub__, __mul__ = _elementwise("__add__"), _elementwise("__sub__"), _elementwise("__mul__")
    __radd__, __rsub__, __rmul__ = _elementwise("__radd__"), _elementwise("__rsub__"), _elementwise("__rmul__")
    __truediv__, __rtruediv__ = _elementwise("__truediv__"), _elementwise("__rtruediv__")
    __floordiv__, __mod__, __pow__ = _elementwise("__floordiv__"), _elementwise("__mod__"), _elementwise("__pow__")
    __and__, __or__, __xor__ = _elementwise("__and__"), _elementwise("__or__"), _elementwise("__xor__")
    __lt__, __le__, __eq__ = _elementwise("__lt__"), _elementwise("__le__"), _elementwise("__eq__")
    __gt__, __ge__, __ne__ = _elementwise("__gt__"), _elementwise("__ge__"), _elementwise("__ne__")
    __neg__, __invert__, __abs__ = _elementwise("__neg__"), _elementwise("__invert__"), _elementwise("__abs__")


class TensorRow(Row):
    """A tensor that has been given only some of its indices so far, as `w[b]` has in `w[b][kv]`."""

    def __init__(self, scope: Scope, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.scope, self._tensor, self._indices = scope, tensor, indices

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return super().__getitem__(index)
        return self.scope.load(self._tensor, self._indices + (index if isinstance(index, tuple) else (index,)))

    def terms(self) -> list[Term]:
        rest = self._tensor.shape[len(self._indices) :]
        if len(rest) != 1 or not 0 < rest[0] <= _LONGEST:
            raise TypeError(
                f"a function can't use a part of a tensor of the shape {list(rest)}; give the tensor all its indices, "
                f"or all but the last if that axis has 1 to {_LONGEST} elements"
            )
        return [self[n] for n in range(rest[0])]
