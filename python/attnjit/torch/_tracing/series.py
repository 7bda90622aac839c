"""Rounding, and the real functions that no GPU has an accurate instruction for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

# Every float32 of at least this size is whole.
_ALWAYS_WHOLE = 2.0**23

# The first part of pi is so short that its product with a whole number is exact.
_PI_HEAD = 3.140625
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]

# These are the constants of formula 7.1.26 in Abramowitz and Stegun's Handbook of Mathematical Functions.
_ERF_STEP = 0.3275911
_ERF_SERIES = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    result: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = x * result + coefficient
    return result


def trunc(x: Any) -> Any:
    return x if x.kind is not float else (x.to(torch.int32) * 1.0).where(abs(x) < _ALWAYS_WHOLE, x)


def floor(x: Any) -> Any:
    return x if x.kind is not float else trunc(x) - (x < trunc(x))


def ceil(x: Any) -> Any:
    return x if x.kind is not float else trunc(x) + (x > trunc(x))


def round_to_even(x: Any) -> Any:
    if x.kind is not float:
        return x
    below = floor(x)
    is_odd = (below.to(torch.int32) & 1) != 0
    return below + ((x - below > 0.5) | ((x - below == 0.5) & is_odd))


def _sine(x: Any, quarter_turns: int) -> Any:
    """Returns the sine of x plus some quarter turns, from the series around the nearest zero."""
    near = x * (1 / math.pi) + quarter_turns / 2
    zero = (near + near.scope.term(0.5).where(near > 0, -0.5)).to(torch.int32)
    half_turns = zero - quarter_turns / 2
    rest = x - half_turns * _PI_HEAD - half_turns * (math.pi - _PI_HEAD)
    return rest.where((zero & 1) == 0, -rest) * _polynomial(rest * rest, _SINE_SERIES)


def sin(x: Any) -> Any:
    return _sine(x, 0)


def cos(x: Any) -> Any:
    return _sine(x, 1)


def erfc(x: Any) -> Any:
    t = 1.0 / (abs(x) * _ERF_STEP + 1)
    tail = t * _polynomial(t, _ERF_SERIES) * (-(x * x)).exp()
    return tail.where(x >= 0, 2 - tail)


def erf(x: Any) -> Any:
    # Near zero the subtraction would leave little but rounding errors.
    series = x * _polynomial(x * x, [2 / math.sqrt(math.pi) * each for each in (1, -1 / 3, 1 / 10, -1 / 42)])
    return series.where(abs(x) < 0.25, 1 - erfc(x))


def expm1(x: Any) -> Any:
    return (x * _polynomial(x, (1, 1 / 2, 1 / 6, 1 / 24))).where(abs(x) < 0.05, x.exp() - 1)


def log1p(x: Any) -> Any:
    return (x * (1 - x * (0.5 - x / 3))).where(abs(x) < 0.02, (x + 1).log())
