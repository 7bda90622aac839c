"""A callable may use PyTorch's elementwise functions, which have PyTorch's values and gradients."""

import math

import pytest
import torch
from attnjit.torch import attention, trace_score
from reference import assert_same_function, exact, inputs
from torch.nn import functional

# Each takes a score and the signed distance from its key to its query.
SCORES = {
    "methods": lambda s, d: s.mul(2).subtract(d.true_divide(9)).add(s.negative().absolute()) + s.square() / 4,
    "quotients": lambda s, d: s + torch.div(d, 7, rounding_mode="floor") - d.divide(-5, rounding_mode="trunc"),
    "remainders": lambda s, d: s + d.fmod(-3) + torch.remainder(d, 4) + d.floor_divide(16) + s.div(3),
    "signs": lambda s, d: s * d.sign() + torch.sgn(s),
    "whole powers": lambda s, d: (s / 3) ** 5 + (d % 2) ** 0 + (d.abs() + 1) ** -2.0 + torch.pow(s / 2, 2.0),
    "real powers": lambda s, d: s - d.abs() ** 0.5 + s.relu().pow(1.5) + torch.pow(2.0, -d.abs()),
    "inverses": lambda s, d: (s * s + 1).reciprocal() + torch.rsqrt(s * s + 0.5),
    "logarithms": lambda s, d: torch.log2(s * s + 1) + (d.abs() + 1).log10() - torch.log1p(d.abs()),
    "log1p of a tiny number": lambda s, d: torch.log1p(s * 1e-8) * 1e8,
    "a large constant and a tiny slope": lambda s, d: 1e9 * (s * 1e-9).where(d > 0, s * 5e-10),
    "a tiny constant and a large slope": lambda s, d: 1e-7 * (s * 1e7).where(d > 0, s * 5e6),
    "comparisons": lambda s, d: s + d.eq(1) + d.not_equal(2) + d.lt(3) + torch.le(d, 4) + d.greater(5) + d.ge(6),
    "bits": lambda s, d: s + (d.bitwise_xor(5).bitwise_not().bitwise_left_shift(1).bitwise_and(6)).bitwise_or(1) / 4,
    "logical_xor": lambda s, d: s + torch.logical_xor(d % 3, d > 0) + d.abs().bitwise_right_shift(4),
    "clamps": lambda s, d: torch.clip(s, -1, 1) + d.clamp_min(-2).clamp_max(1) + s.clip(max=0.5),
    "choices": lambda s, d: s.where(d % 2 == 0, -s).masked_fill(d == 3, -math.inf),
    "activations": lambda s, d: functional.relu(s) - functional.leaky_relu(s, 0.3) + functional.silu(s),
    "softplus": lambda s, d: functional.softplus(s) + functional.softplus(40 * s, beta=2) / 40,
    "constants": lambda s, d: s * torch.full_like(s, 0.5) + (torch.ones_like(d, dtype=torch.bool) & (d > 0)),
    "types": lambda s, d: s + d.bool() + (d > 2).int() * 2 - (d > 5).long() + d.float() / 9 + d.type_as(s) / 7,
    "dtype": lambda s, d: s + d.to(s.dtype) / 9 + (d > 0).to(d.dtype) + torch.zeros_like(s),
}


@pytest.mark.parametrize("name", SCORES)
def test_a_function_has_pytorchs_value_and_gradient(device, name):
    def score(s, b, h, q, kv):
        return SCORES[name](s, q - kv)

    leaves = inputs(device)
    assert_same_function(attention(*leaves, score_function=score), exact(*leaves, score)[0], leaves)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, d: torch.lgamma(s), "can't use `lgamma`"),
        (lambda s, d: s.add_(1), "can't use `add_`"),
        (lambda s, d: functional.relu(s, inplace=True), "in place"),
        (lambda s, d: torch.add(s, d, alpha=2), "alpha"),
        (lambda s, d: s**d, "Python number"),
        (lambda s, d: d**-1, "no negative integer power"),
        (lambda s, d: s**1000, "at most 16"),
        (lambda s, d: s.long(), "float into an integer"),
        (lambda s, d: d.div(2, rounding_mode="ceil"), "rounding_mode"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        trace_score(lambda s, b, h, q, kv: function(s, q - kv))
