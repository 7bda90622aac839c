"""PyTorch's elementwise functions, written with the few operations that a traced term has of its own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from attnjit.torch._tracing import series

if TYPE_CHECKING:
    from attnjit.torch._tracing.term import Term

# A whole power is a product, with an operation for each factor.
_MOST_FACTORS = 16


def power(x: Term, exponent: Any) -> Any:
    if not isinstance(exponent, int | float):
        return _variable_power(x, x.scope.term(exponent))
    if not math.isfinite(exponent):
        raise TypeError("in a function, the exponent of a power must be finite")
    if isinstance(exponent, float):
        x = x.to(torch.float32)
    if exponent < 0:
        if x.kind is not float:
            raise TypeError("in a function, an integer has no negative integer power; write the exponent as a float")
        return x.scope.term(1) / power(x, -exponent)
    if exponent == 0.5:
        return x.sqrt()
    if exponent != int(exponent):
        # The logarithm is kept away from zero, where its derivative would make the gradient NaN.
        return (x.where(x != 0, 1).log() * exponent).exp().where(x != 0, 0)
    if exponent > _MOST_FACTORS:
        raise TypeError(f"in a function, a whole power is at most {_MOST_FACTORS}")
    if exponent == 0:
        return _full_like(x, 1)
    return x if exponent == 1 else x * power(x, int(exponent) - 1)


def _variable_power(x: Term, exponent: Term) -> Any:
    if float not in (x.kind, exponent.kind):
        raise TypeError("in a function, a power of two integers needs a Python number as its base or its exponent")
    size = (abs(x).where(x != 0, 1).log() * exponent).exp()
    # A negative base has only whole powers, and the logarithm gives NaN for the others.
    is_odd = (exponent.to(torch.int32) & 1) != 0
    of_negative = (-size).where(is_odd, size).where(series.trunc(exponent) == exponent, (x * 1.0).where(x < 0, 1).log())
    of_zero = x.scope.term(math.inf).where(exponent < 0, exponent == 0)
    return size.where(x > 0, of_negative.where(x < 0, of_zero))


def _clamp(x: Term, min: Any = None, max: Any = None) -> Term:
    raised = x if min is None else x.maximum(min)
    return raised if max is None else raised.minimum(max)


def _full_like(x: Term, fill_value: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Any:
    return x.scope.term(fill_value).to(dtype or x)


def _sign(x: Term) -> Any:
    return ((x > 0).to(torch.int32) - (x < 0).to(torch.int32)).to(x)


def _fmod(x: Term, other: Any) -> Any:
    return _sign(x) * (abs(x) % abs(x.scope.term(other)))


def _divide(x: Term, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode not in (None, "floor", "trunc"):
        raise TypeError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode is None:
        return x / other
    return (x if rounding_mode == "floor" else x - _fmod(x, other)) // other


def _gelu(x: Term, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    if approximate != "none":
        raise TypeError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return 0.5 * x * series.erfc(x * -math.sqrt(0.5))


def _elu(x: Term, alpha: float = 1.0) -> Term:
    return x.where(x > 0, alpha * series.expm1(x.minimum(0)))


def _softplus(x: Term, beta: float = 1.0, threshold: float = 20.0) -> Term:
    return x.where(x * beta > threshold, series.log1p((x * beta).minimum(threshold).exp()) / beta)


def _leaky_relu(x: Term, negative_slope: float = 0.01) -> Term:
    return x.where(x > 0, x * negative_slope)


def _converter(dtype: torch.dtype) -> Callable[[Term], Any]:
    return lambda x: x.to(dtype)


def _out_of_place(function: Callable[..., Term]) -> Callable[..., Term]:
    """Adds the argument `inplace`, which torch.nn.functional always passes."""

    def checked(*args: Any, inplace: bool = False, **kwargs: Any) -> Term:
        if inplace:
            raise TypeError("a function can't change a value in place")
        return function(*args, **kwargs)

    return checked


# Each key lists the names that PyTorch has for one function.
_SYNONYMS: dict[str, Callable[..., Any]] = {
    "add": lambda x, other, *, alpha=1: x + (other if alpha == 1 else other * alpha),
    "sub subtract": lambda x, other, *, alpha=1: x - (other if alpha == 1 else other * alpha),
    "mul multiply": operator.mul,
    "div divide": _divide,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": _fmod,
    "neg negative": operator.neg,
    "absolute": operator.abs,
    "sign sgn": _sign,
    "pow": power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "rsqrt": lambda x: 1.0 / x.sqrt(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": series.log1p,
    "expm1": series.expm1,
    "exp2": lambda x: 2**x,
    "expit": lambda x: x.sigmoid(),
    "sin": series.sin,
    "cos": series.cos,
    "tan": lambda x: series.sin(x) / series.cos(x),
    "sinh": lambda x: (series.expm1(x) - series.expm1(-x)) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "erf": series.erf,
    "erfc": series.erfc,
    "trunc fix": series.trunc,
    "floor": series.floor,
    "ceil": series.ceil,
    "round": series.round_to_even,
    "frac": lambda x: x - series.trunc(x),
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "isin": lambda x, test_elements: (x.scope.row(test_elements) == x).any(),
    "clone contiguous": lambda x: x,
    "eq": operator.eq,
    "ne not_equal": operator.ne,
    "lt less": operator.lt,
    "le less_equal": operator.le,
    "gt greater": operator.gt,
    "ge greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "logical_xor": lambda x, other: x.logical_not() != x.scope.term(other).logical_not(),
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: x.maximum(min),
    "clamp_max": lambda x, max: x.minimum(max),
    "masked_fill": lambda x, mask, value: _full_like(x, value).where(mask, x),
    "relu": _out_of_place(lambda x: x.where(x > 0, 0)),
    "leaky_relu": _out_of_place(_leaky_relu),
    "silu": _out_of_place(lambda x: x * x.sigmoid()),
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "gelu": _gelu,
    "elu": _out_of_place(_elu),
    "hardtanh": _out_of_place(lambda x, min_val=-1.0, max_val=1.0: _clamp(x, min_val, max_val)),
    "full_like": _full_like,
    "ones_like": lambda x, **options: _full_like(x, 1, **options),
    "zeros_like": lambda x, **options: _full_like(x, 0, **options),
    "type_as": lambda x, other: x.to(other),
    "bool": _converter(torch.bool),
    "int": _converter(torch.int32),
    "long": _converter(torch.int64),
    "float double half bfloat16": _converter(torch.float32),
}

FUNCTIONS = {name: function for names, function in _SYNONYMS.items() for name in names.split()}
