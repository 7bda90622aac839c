"""The symbol that a traced function gets in place of a tensor, and the operators that the language has of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from attnjit.torch._tracing.elementwise import FUNCTIONS, power

if TYPE_CHECKING:
    from attnjit.torch._tracing.scope import Scope

Binary = Callable[["Term", Any], Any]


def _widest(*terms: Term) -> type:
    kinds = [term.kind for term in terms]
    return float if float in kinds else int if int in kinds else bool


def _small_type(a: Term, b: Term) -> torch.dtype | None:
    """Returns the type of 8 or 16 bits that PyTorch would give to a result of these operands, if it would."""
    types = [each.small_type for each in (a, b) if each.kind is not bool and not (each.is_number and each.kind is int)]
    if not types or None in types:
        return None
    promoted = types[0] if types[0] == types[-1] else torch.promote_types(types[0], types[-1])
    return promoted if promoted is not None and promoted.itemsize < 4 else None


def _combined(template: str, a: Term, b: Term, natural: bool, *first: Term) -> Term:
    term = a.scope.make(template, _widest(a, b), *first, a, b, natural=natural)
    term.small_type = _small_type(a, b)
    return term


def select(scope: Scope, condition: Any, chosen: Any, otherwise: Any) -> Term:
    a, b = scope.term(chosen), scope.term(otherwise)
    return _combined("select({}, {}, {})", a, b, a.natural and b.natural, scope.term(condition))


def dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], symbols: tuple[type, ...]) -> Any:
    """Turns a call of one of PyTorch's functions into that of a method."""
    values = [*args, *kwargs.values()]
    flat = [each for value in values for each in (value if isinstance(value, tuple) else (value,))]
    scope: Scope = next(each for each in flat if isinstance(each, symbols)).scope  # type: ignore[attr-defined]
    name = function.__name__.removeprefix("special_")
    if name == "__getitem__":
        return scope.load(*args)
    if function is torch.where:
        named = dict(zip(("condition", "input", "other"), args, strict=False), **kwargs)
        args, kwargs = (named["input"], named["condition"], named["other"]), {}
    if function is torch.pow and isinstance(args[0], int | float):
        return args[0] ** args[1]
    if any(scope.is_row(each) for each in (args[:1] if name == "isin" else args)):
        return getattr(scope.row(args[0]), name)(*args[1:], **kwargs)
    return getattr(scope.term(args[0]), name)(*args[1:], **kwargs)


def _binary(name: str, method: Callable[[Term, Term], Any]) -> Binary:
    """Lets the second operand be anything that a function can use."""
    return lambda a, b: a.scope.row(a).map(name, b) if a.scope.is_row(b) else method(a, a.scope.term(b))


def _arithmetic(a: Term, symbol: str, b: Term) -> Term:
    natural = symbol != "-" and a.natural and b.natural
    term = a.scope.make(f"({{}} {symbol} {{}})", float if _widest(a, b) is float else int, a, b, natural=natural)
    term.small_type = _small_type(a, b)
    return term.wrapped(term.small_type) if symbol in ("+", "-", "*", "<<") else term


def _condition(a: Term, symbol: str, b: Term) -> Term:
    return a.scope.make(f"({{}} {symbol} {{}})", bool, a, b, natural=True)


def _operator(name: str, symbol: str, on_conditions: str = "") -> Binary:
    """Makes an arithmetic operator. As in PyTorch, it acts as `on_conditions` if both operands are boolean."""

    def method(a: Term, b: Term) -> Term:
        return _condition(a, on_conditions, b) if on_conditions and _widest(a, b) is bool else _arithmetic(a, symbol, b)

    return _binary(name, method)


def _comparison(name: str, symbol: str) -> Binary:
    return _binary(name, lambda a, b: _condition(a, symbol, b))


def _reflected(name: str) -> Binary:
    return _binary(f"__r{name}__", lambda a, b: getattr(b, f"__{name}__")(a))


def _real(name: str) -> Callable[[Term], Term]:
    return lambda a: a.scope.make(name + "({})", float, a)


def _true_quotient(a: Term, b: Term) -> Term:
    return _arithmetic(a if _widest(a, b) is float else a * 1.0, "/", b)


# Python rounds a quotient down, and C towards zero.
def _remainder(a: Term, b: Term) -> Any:
    if _widest(a, b) is float:
        return a - _floor_quotient(a, b) * b
    result = _arithmetic(a, "%", b)
    if result.natural:
        return result
    result = _arithmetic(result.unbounded() + b, "%", b)
    result.natural, result.small_type = b.natural, _small_type(a, b)
    return result


def _floor_quotient(a: Term, b: Term) -> Any:
    if _widest(a, b) is float:
        # The hardware's division is approximate, so a quotient that should be whole may fall just short of that.
        guess = (a / b).round()
        return guess - ((a - guess * b) * b < 0)
    remainder = _remainder(a, b)
    result = _arithmetic(a if a.natural and remainder.natural else a.unbounded() - remainder, "/", b)
    result.small_type = _small_type(a, b)
    return result


class Term:
    """An expression that stands where a tensor of one element would."""

    device = None
    shape = torch.Size()

    def __init__(self, scope: Scope, number: int, template: str, kind: type, natural: bool, is_wide: bool) -> None:
        self.scope, self.number, self.template, self.kind = scope, number, template, kind
        # `natural` promises that the term isn't negative, and `is_wide` says that it may have 64 bits.
        self.natural, self.is_wide = natural, is_wide
        # As in PyTorch, arithmetic wraps around in an integer type of 8 or 16 bits, which a Python number takes on.
        self.small_type: torch.dtype | None = None
        self.is_number = False

    def __bool__(self) -> bool:
        raise TypeError("a function can't branch on its arguments; use &, |, ~ and torch.where")

    def __getattr__(self, name: str) -> Any:
        if name not in FUNCTIONS:
            raise AttributeError(f"a score or mask function can't use `{name}` on its arguments")
        return partial(FUNCTIONS[name], self)

    @property
    def dtype(self) -> torch.dtype:
        if self.kind is int:
            return self.small_type or (torch.int64 if self.is_wide else torch.int32)
        return torch.bool if self.kind is bool else torch.float32

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return dispatch(function, args, kwargs or {}, (Term,))

    __add__, __mul__ = _operator("__add__", "+", "||"), _operator("__mul__", "*", "*")
    __and__, __or__ = _operator("__and__", "&", "&&"), _operator("__or__", "|", "||")
    __sub__, __xor__ = _operator("__sub__", "-"), _operator("__xor__", "^", "!=")
    __lshift__, __rshift__ = _operator("__lshift__", "<<"), _operator("__rshift__", ">>")
    __truediv__ = _binary("__truediv__", _true_quotient)
    __floordiv__, __mod__ = _binary("__floordiv__", _floor_quotient), _binary("__mod__", _remainder)
    __radd__, __rsub__, __rmul__ = _reflected("add"), _reflected("sub"), _reflected("mul")
    __rand__, __ror__, __rxor__ = _reflected("and"), _reflected("or"), _reflected("xor")
    __rtruediv__, __rfloordiv__, __rmod__ = _reflected("truediv"), _reflected("floordiv"), _reflected("mod")
    __rlshift__, __rrshift__ = _reflected("lshift"), _reflected("rshift")
    __lt__, __le__, __eq__ = _comparison("__lt__", "<"), _comparison("__le__", "<="), _comparison("__eq__", "==")
    __gt__, __ge__, __ne__ = _comparison("__gt__", ">"), _comparison("__ge__", ">="), _comparison("__ne__", "!=")
    logical_and, logical_or = _comparison("logical_and", "&&"), _comparison("logical_or", "||")
    exp, log, tanh, sigmoid, sqrt = _real("exp"), _real("log"), _real("tanh"), _real("sigmoid"), _real("sqrt")

    def __pow__(self, exponent: Any) -> Any:
        return power(self, exponent)

    def __rpow__(self, base: float) -> Any:
        approximate = (self * math.log(base)).exp()
        if not isinstance(base, int) or self.kind is float:
            return approximate
        # A power of integers may be compared with one, so it must be exact. Each bit of the exponent gives a factor.
        bits = [bit for bit in (1, 2, 4, 8, 16) if base**bit < 2**127]
        product: Any = 1
        for bit in bits:
            product = product * select(self.scope, (self & bit) != 0, float(base**bit), 1.0)
        return select(self.scope, (self >> len(bits)) == 0, product, approximate)

    def __neg__(self) -> Term:
        return self.scope.make("(-{})", float if self.kind is float else int, self).wrapped(self.small_type)

    def __invert__(self) -> Term:
        if self.kind is bool:
            return self.logical_not()
        return self.scope.make("(~{})", int, self).wrapped(self.small_type)

    def logical_not(self) -> Term:
        return self.scope.make("(!{})", bool, self, natural=True)

    def __abs__(self) -> Term:
        term = self.scope.make("abs({})", float if self.kind is float else int, self, natural=True)
        term.small_type = self.small_type
        return term

    def minimum(self, other: Any) -> Term:
        b = self.scope.term(other)
        return _combined("min({}, {})", self, b, self.natural and b.natural)

    def maximum(self, other: Any) -> Term:
        b = self.scope.term(other)
        return _combined("max({}, {})", self, b, self.natural or b.natural)

    def where(self, condition: Any, other: Any) -> Term:
        return select(self.scope, condition, self, other)

    def unsqueeze(self, dim: int) -> Any:
        return self.scope.row(self)

    def __getitem__(self, index: Any) -> Any:
        if not all(each is None or each is Ellipsis for each in (index if isinstance(index, tuple) else (index,))):
            raise TypeError("a function's arguments are single numbers, so it can't index them")
        return self.scope.row(self)

    def unbounded(self) -> Term:
        """Returns the same value, but in a type whose arithmetic doesn't wrap around at 8 or 16 bits."""
        return Term(self.scope, self.number, self.template, self.kind, self.natural, self.is_wide)

    def wrapped(self, small_type: torch.dtype | None) -> Term:
        if small_type is None:
            return self
        lowest = torch.iinfo(small_type).min
        term: Term = ((self.unbounded() - lowest) & (256**small_type.itemsize - 1)) + lowest
        term.small_type = small_type
        return term

    def to(self, dtype: Any = None, device: Any = None) -> Any:
        """Converts to a type as Tensor.to does. A device is ignored, and every floating type is taken as float32."""
        if isinstance(dtype, Term | Tensor):
            dtype = dtype.dtype
        if dtype is None or isinstance(dtype, str | torch.device):
            return self.to(device) if isinstance(device, torch.dtype) else self
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"a function can't convert to {dtype!r}; use one of PyTorch's types")
        if dtype.is_floating_point:
            return self if self.kind is float else self * 1.0
        if dtype == torch.bool:
            return self.logical_and(True)
        whole = self.scope.make("int({})", int, self) if self.kind is float else self.unbounded()
        if dtype.itemsize < 4:
            return whole.wrapped(dtype)
        if dtype == torch.int32 and self.kind is int and self.is_wide:
            return (whole >> 16).wrapped(torch.int16).unbounded() * 2**16 + (whole & 2**16 - 1)
        return whole + 0

    def new_ones(self, size: Any, dtype: torch.dtype, device: Any = None) -> Any:
        return self.scope.term(True) if dtype == torch.bool else self.scope.term(1).to(dtype)

    def new_zeros(self, size: Any, dtype: torch.dtype, device: Any = None) -> Any:
        return self.scope.term(False) if dtype == torch.bool else self.scope.term(0).to(dtype)

    abs, min, max = __abs__, minimum, maximum
