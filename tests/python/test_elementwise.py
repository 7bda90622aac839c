"""A callable may use PyTorch's elementwise functions, which have PyTorch's values and gradients."""

import functools
import math

import pytest
import torch
from attnjit.torch import attention, trace_score
from reference import assert_same_function, exact, inputs
from torch.nn import functional

# Each takes a score and the signed distance from its key to its query.
SCORES = {
    "methods": lambda s, d: s.mul(2).subtract(d.true_divide(9)).add(s.negative().absolute()) + s.square() / 4,
    "alpha": lambda s, d: torch.add(s, d, alpha=0.1).sub(s, alpha=3),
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
    "waves": lambda s, d: torch.cos(d * 7.3) + s.sin() + (s * 40).cos() / 40 + torch.tan(s.tanh()),
    "hyperbolic functions": lambda s, d: (s / 2).sinh() - torch.cosh(s / 2) + torch.expm1(s * 1e-7) * 1e7,
    "error functions": lambda s, d: torch.erf(s) + torch.special.erfc(d / 9) + (s * 1e-6).erf() * 1e6,
    "gelu": lambda s, d: functional.gelu(s) + functional.gelu(-s, approximate="tanh"),
    "more activations": lambda s, d: functional.elu(s, 0.5) + functional.hardtanh(s) + functional.logsigmoid(s),
    "rounding": lambda s, d: s + ((d / 4).floor() + (d / 4).ceil() + (d / 2).round() + torch.trunc(d / 8)) % 3,
    "a float as an integer": lambda s, d: s + (d / 4).long() % 3 + (d / 8).frac(),
    "quotients of floats": lambda s, d: s + (d * 1.0) // 3 % 2 + torch.fmod(d * 0.5, 3.0) + (d * 1.0) % -7 / 4,
    "variable powers": lambda s, d: (s * s + 0.1) ** (d / 40) + (d % 3 - 1.0).pow(d.abs() % 4),
    "bytes wrap around": lambda s, d: s + (d.to(torch.uint8) - 7) / 64 + (d.to(torch.int8) * 9 // 5) / 16,
    "large constants": lambda s, d: s + (d * 3_000_000_000 > 7_000_000_000) + ((d & 0x55555555) % 3),
    "a long sum": lambda s, d: sum(s * (d == n) for n in range(80)),
    "terms used many times": lambda s, d: functools.reduce(lambda x, _: (x + x.tanh()) / 1.5, range(20), s),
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
        (lambda s, d: torch.round(s, decimals=2), "decimals"),
        (lambda s, d: d**d, "Python number"),
        (lambda s, d: d**-1, "no negative integer power"),
        (lambda s, d: s**1000, "at most 16"),
        (lambda s, d: s.to(int), "one of PyTorch's types"),
        (lambda s, d: d.div(2, rounding_mode="ceil"), "rounding_mode"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        trace_score(lambda s, b, h, q, kv: function(s, q - kv))


ROWS = {
    "any": lambda t, q, kv: (t[q] > kv.unsqueeze(-1) / 20).any(-1),
    "all": lambda t, q, kv: torch.all(t[q, :] < t[kv] + 2, dim=-1),
    "dot": lambda t, q, kv: t[q] @ t[kv] + torch.dot(t[q][:2], t[kv][1:]),
    "distance": lambda t, q, kv: (t[q] - t[kv]).abs().sum() + ((t[q] * 2 - t[0]) ** 2).mean(),
    "extremes": lambda t, q, kv: torch.where(t[q] > 0, t[kv], t[q]).amax(-1) - sum(t[kv]) + t[q].norm(),
    "isin": lambda t, q, kv: torch.isin(q - kv, torch.tensor([1, 5, -3], device=t.device)),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_of_a_table_can_be_used_whole(device, name):
    table = torch.randn(12, 3, device=device, requires_grad=True)
    places = torch.arange(12, device=device)
    bias = torch.stack([torch.stack([ROWS[name](table, q, kv) for kv in places]) for q in places])
    leaves = inputs(device, 12, 12, dtype=torch.float32)
    got = attention(*leaves, score_function=lambda s, b, h, q, kv: s + ROWS[name](table, q, kv))
    assert_same_function(got, exact(*leaves, lambda s, *_: s + bias)[0], leaves + [table] * bias.requires_grad)


def test_a_short_function_keeps_the_text_by_which_bundles_know_it():
    table = torch.zeros(4, 9)
    text = trace_score(lambda s, b, h, q, kv: s * s + table[h, (q - kv) // 2]).text
    half = "(((q - kv) - ((((q - kv) % 2) + 2) % 2)) / 2)"
    assert text == f"((score * score) + score_tensor0[h, select(({half} < 0), ({half} + 9), {half})])"
