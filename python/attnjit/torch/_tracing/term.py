"""Turning a Python score or mask function into attnjit's text, by calling it on symbols."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnjit.torch._elementwise import FUNCTIONS, power


class Function(NamedTuple):
    """A function's text, and the tensors that it indexes."""

    text: str
    tensors: dict[str, Tensor]


class _Traced(Function):
    """A function that was traced from a callable, and so may have been written for FlexAttention."""


def reads_the_position(function: Function) -> bool:
    """Whether the function was traced from a callable that uses `q`. In traced text, only sqrt also has a q."""
    return isinstance(function, _Traced) and "q" in function.text.replace("sqrt", "")


def trace_score(function: Callable[..., Any]) -> Function:
    """Traces `function(score, b, h, q, kv)` into text. The tensors that it indexes are kept by reference."""
    scope = _Scope("score_tensor")
    return scope.finish(function(Term(scope, "score", float), *scope.coordinates()))


def trace_mask(function: Callable[..., Any]) -> Function:
    """Traces `function(b, h, q, kv)` into text. The tensors that it indexes are kept by reference."""
    scope = _Scope("mask_tensor")
    return scope.finish(function(*scope.coordinates()))


class _Scope:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._tensors: list[Tensor] = []

    def coordinates(self) -> list[Term]:
        return [Term(self, name, int, natural=name != "q") for name in ("b", "h", "q", "kv")]

    def finish(self, result: Any) -> Function:
        text = self.term(result).text
        named = {f"{self._prefix}{n}": tensor for n, tensor in enumerate(self._tensors)}
        return _Traced(text, {name: tensor for name, tensor in named.items() if f"{name}[" in text})

    def term(self, value: Any) -> Term:
        if isinstance(value, Term):
            return value
        if isinstance(value, Tensor) and value.numel() == 1:
            return Term(self, f"{self._name(value)}[{', '.join('0' * max(value.dim(), 1))}]", _kind_of(value))
        if isinstance(value, bool):
            return Term(self, "true" if value else "false", bool, natural=True)
        if isinstance(value, int | float) and not math.isnan(value):
            kind = int if isinstance(value, int) else float
            return Term(self, f"{kind(value)!r}" if value >= 0 else f"({kind(value)!r})", kind, natural=value >= 0)
        raise TypeError(
            f"a function can't use this {type(value).__name__}; it takes numbers, and tensors with all their indices"
        )

    def load(self, tensor: Tensor, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) < tensor.dim():
            return _Row(self, tensor, indices)
        if len(indices) > tensor.dim():
            raise TypeError(f"a function gives {len(indices)} indices to a tensor with {tensor.dim()} axes")
        texts = []
        for term, length in zip([self.term(each) for each in indices], tensor.shape, strict=True):
            # As in Python, a negative index counts from the end.
            texts.append(
                term.text if term.natural or term.text == "q" else _select(self, term < 0, term + length, term).text
            )
        return Term(self, f"{self._name(tensor)}[{', '.join(texts)}]", _kind_of(tensor))

    def reads_64_bits(self, term: Term) -> bool:
        wide = [n for n, tensor in enumerate(self._tensors) if tensor.dtype == torch.int64]
        return term.kind is int and any(f"{self._prefix}{n}[" in term.text for n in wide)

    def _name(self, tensor: Tensor) -> str:
        for n, known in enumerate(self._tensors):
            if known is tensor:
                return f"{self._prefix}{n}"
        self._tensors.append(tensor)
        return f"{self._prefix}{len(self._tensors) - 1}"


class _Row:
    """A tensor that has been given only some of its indices so far, as `w[b]` has in `w[b][kv]`."""

    def __init__(self, scope: _Scope, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self._scope, self._tensor, self._indices = scope, tensor, indices

    def __getitem__(self, index: Any) -> Any:
        return self._scope.load(self._tensor, self._indices + (index if isinstance(index, tuple) else (index,)))

    def _refuse(self, *others: Any) -> Any:
        raise TypeError("a function can't use a row of a tensor; give the tensor all its indices")

    # Python would otherwise compare rows by identity, take any as true, and iterate for ever.
    __eq__ = __ne__ = __bool__ = __iter__ = _refuse


def _kind_of(tensor: Tensor) -> type:
    return bool if tensor.dtype == torch.bool else float if tensor.is_floating_point() else int


def _widest(*terms: Term) -> type:
    kinds = [term.kind for term in terms]
    return float if float in kinds else int if int in kinds else bool


def _select(scope: _Scope, condition: Any, chosen: Any, otherwise: Any) -> Term:
    a, b = scope.term(chosen), scope.term(otherwise)
    return Term(
        scope, f"select({scope.term(condition).text}, {a.text}, {b.text})", _widest(a, b), a.natural and b.natural
    )


def _arithmetic(symbol: str, keeps_sign: bool = True) -> Callable[[Term, Any], Term]:
    def method(a: Term, other: Any) -> Term:
        b = a.scope.term(other)
        kind = float if _widest(a, b) is float else int
        return Term(a.scope, f"({a.text} {symbol} {b.text})", kind, keeps_sign and a.natural and b.natural)

    return method


def _comparison(symbol: str) -> Callable[[Term, Any], Any]:
    return lambda a, b: Term(a.scope, f"({a.text} {symbol} {a.scope.term(b).text})", bool, natural=True)


def _or_logical(symbol: str, on_conditions: str) -> Callable[[Term, Any], Term]:
    """Makes an arithmetic operator that, as in PyTorch, acts as `on_conditions` if both operands are boolean."""
    return lambda a, b: (_comparison(on_conditions) if _widest(a, a.scope.term(b)) is bool else _arithmetic(symbol))(
        a, b
    )


def _reflected(method: Callable[[Term, Any], Term]) -> Callable[[Term, Any], Term]:
    return lambda a, b: method(a.scope.term(b), a)


def _real(name: str) -> Callable[[Term], Term]:
    return lambda a: Term(a.scope, f"{name}({a.text})", float)


class Term:
    """An expression that stands where a tensor would. `natural` promises that it isn't negative."""

    device = None

    def __init__(self, scope: _Scope, text: str, kind: type, natural: bool = False) -> None:
        self.scope, self.text, self.kind, self.natural = scope, text, kind, natural

    def __bool__(self) -> bool:
        raise TypeError("a function can't branch on its arguments; use &, |, ~ and torch.where")

    def __getattr__(self, name: str) -> Any:
        if name not in FUNCTIONS:
            raise AttributeError(f"a score or mask function can't use `{name}` on its arguments")
        return partial(FUNCTIONS[name], self)

    @property
    def dtype(self) -> torch.dtype:
        if self.kind is int:
            return torch.int64 if self.scope.reads_64_bits(self) else torch.int32
        return torch.bool if self.kind is bool else torch.float32

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        values = [*args, *(kwargs or {}).values()]
        flat = [each for value in values for each in (value if isinstance(value, tuple) else (value,))]
        scope = next(each.scope for each in flat if isinstance(each, Term))
        name = function.__name__
        if name == "__getitem__":
            return scope.load(*args)
        if function is torch.where:
            return _select(scope, *args, **(kwargs or {}))
        if function is torch.pow and isinstance(args[0], int | float):
            return args[0] ** args[1]
        first = scope.term(args[0])
        return (getattr(first, f"__{name}__", None) or getattr(first, name))(*args[1:], **(kwargs or {}))

    __add__, __sub__, __mul__ = _or_logical("+", "||"), _arithmetic("-", False), _or_logical("*", "*")
    __and__, __or__, __xor__ = _or_logical("&", "&&"), _or_logical("|", "||"), _or_logical("^", "!=")
    __lshift__, __rshift__ = _arithmetic("<<"), _arithmetic(">>")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    exp, log, tanh, sigmoid, sqrt = _real("exp"), _real("log"), _real("tanh"), _real("sigmoid"), _real("sqrt")
    logical_and, logical_or = _comparison("&&"), _comparison("||")

    def __truediv__(self, other: Any) -> Term:
        return _arithmetic("/")(self if _widest(self, self.scope.term(other)) is float else self * 1.0, other)

    # Python rounds a quotient down, and C towards zero.
    def __mod__(self, other: Any) -> Term:
        remainder = _arithmetic("%")(self, other)
        if remainder.kind is float:
            raise TypeError("in a function, // and % are for integers")
        if remainder.natural:
            return remainder
        return Term(self.scope, _arithmetic("%")(remainder + other, other).text, int, self.scope.term(other).natural)

    def __floordiv__(self, other: Any) -> Term:
        remainder = self % other
        return _arithmetic("/")(self if self.natural and remainder.natural else self - remainder, other)

    def __pow__(self, exponent: Any) -> Any:
        return power(self, exponent)

    def __rpow__(self, base: float) -> Term:
        approximate = (self * math.log(base)).exp()
        if not isinstance(base, int) or self.kind is float:
            return approximate
        # A power of integers may be compared with one, so it must be exact. Each bit of the exponent gives a factor.
        bits = [bit for bit in (1, 2, 4, 8, 16) if base**bit < 2**127]
        factors = [_select(self.scope, (self & bit) != 0, float(base**bit), 1.0) for bit in bits]
        return _select(self.scope, (self >> len(bits)) == 0, math.prod(factors), approximate)

    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)
    __rtruediv__, __rfloordiv__, __rmod__ = _reflected(__truediv__), _reflected(__floordiv__), _reflected(__mod__)

    def __neg__(self) -> Term:
        return Term(self.scope, f"(-{self.text})", _widest(self, self.scope.term(0)))

    def __invert__(self) -> Term:
        return self.logical_not() if self.kind is bool else Term(self.scope, f"(~{self.text})", int)

    def logical_not(self) -> Term:
        return Term(self.scope, f"(!{self.text})", bool, natural=True)

    def __abs__(self) -> Term:
        return Term(self.scope, f"abs({self.text})", _widest(self, self.scope.term(0)), natural=True)

    def minimum(self, other: Any) -> Term:
        b = self.scope.term(other)
        return Term(self.scope, f"min({self.text}, {b.text})", _widest(self, b), self.natural and b.natural)

    def maximum(self, other: Any) -> Term:
        b = self.scope.term(other)
        return Term(self.scope, f"max({self.text}, {b.text})", _widest(self, b), self.natural or b.natural)

    def where(self, condition: Any, other: Any) -> Term:
        return _select(self.scope, condition, self, other)

    def clamp(self, min: Any = None, max: Any = None) -> Term:
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def exp2(self) -> Term:
        return self.__rpow__(2)

    def to(self, where: Any = None) -> Any:
        """Converts to a type as Tensor.to does. A device is ignored, and every floating type is taken as float32."""
        if isinstance(where, Term | Tensor):
            where = where.dtype
        if not isinstance(where, torch.dtype):
            return self
        if where.is_floating_point:
            return self if self.kind is float else self * 1.0
        if self.kind is float and where != torch.bool:
            raise TypeError("a function can't turn a float into an integer")
        if where == torch.bool:
            return self.logical_and(True)
        if where == torch.int32 and self.scope.reads_64_bits(self):
            return (self >> 16).to(torch.int16) * 2**16 + (self & 2**16 - 1)
        if self.kind is bool or where.itemsize >= 4:
            return self + 0
        lowest = torch.iinfo(where).min
        return ((self - lowest) & (256**where.itemsize - 1)) + lowest

    def new_ones(self, size: Any, dtype: torch.dtype, device: Any = None) -> Term:
        return self.scope.term(True) if dtype == torch.bool else self.scope.term(1).to(dtype)

    def new_zeros(self, size: Any, dtype: torch.dtype, device: Any = None) -> Term:
        return self.scope.term(False) if dtype == torch.bool else self.scope.term(0).to(dtype)

    abs, min, max = __abs__, minimum, maximum
