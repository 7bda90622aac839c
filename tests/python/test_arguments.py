"""Whatever a call is given is honoured or refused, and never dropped or taken for something else."""

import warnings

import attnjit
import pytest
import torch
from attnjit import flash_attn
from attnjit.torch import append, attention, find_block_mask, merge, trace_mask
from reference import assert_near, assert_same_function, causal, exact, inputs
from torch.autograd import forward_ad

OPTIONS = "causal align window chunk block_size scale softcap dropout score_function mask_function tensors"
OPTIONS += " deterministic batch_invariant schedule backward_schedule"


def detached(device, **shape):
    return [x.detach() for x in inputs(device, **shape)]


def test_a_tangent_is_refused_wherever_it_is():
    q, k, v = detached("cpu")
    o, lse = attention(q, k, v, return_lse=True)
    leaf = q.clone().requires_grad_()
    recorded = attention(leaf, k, v)
    with forward_ad.dual_level():

        def dual(x):
            return forward_ad.make_dual(x, torch.ones_like(x))

        for call in (
            lambda: attention(q, k, dual(v)),
            lambda: attention(q, k, v, alibi_slopes=dual(torch.ones(4))),
            lambda: attention(q, k, v, score_function="score * w[h]", tensors={"w": dual(torch.ones(4))}),
            lambda: flash_attn.flash_attn_func(dual(q), k, v),
            lambda: merge(o, lse, o, dual(lse)),
            lambda: append(k.clone(), v.clone(), dual(k), v, torch.tensor([40, 40])),
            lambda: torch.autograd.grad(recorded, leaf, dual(o)),
        ):
            with pytest.raises(attnjit.UsageError, match="forward-mode"):
                call()
        assert torch.equal(attention(q, k, v), o)
    with pytest.raises(attnjit.UsageError, match="forward-mode"):
        torch.func.jvp(torch.func.grad(lambda q: attention(q, k, v).sum()), (q,), (q,))


def test_lazy_negation_keeps_its_sign(device):
    q, k, v = inputs(device)
    bias = torch.randn(40, 40, device=device, requires_grad=True)
    negated = torch._neg_view
    o = attention(negated(q), k, negated(v), bias=negated(bias))
    wanted = exact(-q, k, -v, lambda s, *_: s - bias)[0]
    assert_same_function(negated(o), -wanted, [q, k, v, bias])

    q, k, v = detached(device)
    o, lse = attention(q, k, v, return_lse=True)
    assert not merge(o, lse, negated(o), lse)[0].any()
    caches = torch.zeros_like(k), torch.zeros_like(v)
    append(*caches, negated(k), v, torch.tensor([40, 40], device=device))
    assert torch.equal(caches[0], -k)


def test_lazy_negation_below_pytorchs_operators():
    q, k, v = detached("cpu")
    tensors = {"q": q, "k": k, "v": torch._neg_view(v), "o": torch.empty_like(q)}
    attnjit.forward(attnjit.Config(), tensors)
    assert_near(tensors["o"], exact(q, k, -v)[0])
    with pytest.raises(attnjit.UsageError, match="o is lazily negated"):
        attnjit.forward(attnjit.Config(), tensors | {"o": torch._neg_view(tensors["o"])})
    with pytest.raises(attnjit.UsageError, match="v is lazily negated"):
        attnjit.forward(attnjit.Config(), tensors, stream=0)


def test_none_means_the_default(device):
    q, k, v = detached(device)
    wanted = attention(q, k, v)
    nothing = dict.fromkeys(OPTIONS.split())
    assert torch.equal(attention(q, k, v, **nothing), wanted)
    assert torch.equal(torch.compile(attention, fullgraph=True, backend="aot_eager")(q, k, v, **nothing), wanted)
    assert torch.equal(flash_attn.flash_attn_func(q, k, v, None, None, None, None, None), wanted)
    assert_near(attention(q, k, v, window=(None, 0), score_function=None), exact(q, k, v, mask=causal)[0])
    unset = dict.fromkeys(["causal", "window", "chunk", "block_size"])
    assert torch.equal(*(find_block_mask(q, k, mask_function="kv < q", **each) for each in ({}, unset)))


def test_a_distance_beyond_32_bits_reaches_every_key(device):
    q, k, v = detached(device)
    for huge in (2**31, 2**32 + 3, 2**70):
        assert_near(attention(q, k, v, window=(huge, 0), chunk=huge), exact(q, k, v, mask=causal)[0])
        assert_near(flash_attn.flash_attn_with_kvcache(q, k, v, cache_seqlens=huge), exact(q, k, v)[0])


def test_a_number_in_a_tensor_is_read_at_each_call():
    q, k, v = detached("cpu")
    left, cap = torch.tensor(0), torch.tensor(0.0)
    for n in (3, 9):
        got = attention(q, k, v, window=(left.fill_(n), 0), softcap=cap.fill_(n))
        assert torch.equal(got, attention(q, k, v, window=(n, 0), softcap=n))


@pytest.mark.parametrize(
    "option",
    [
        {"window": 4},
        {"window": (1, 2, 3)},
        {"window": (1.5, 0)},
        {"chunk": 2.5},
        {"softcap": "30"},
        {"softcap": torch.ones((), requires_grad=True)},
        {"causal": "yes"},
        {"schedule": 3},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_option_gets_a_short_error_that_names_it(option):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(option))} .{{,100}}$"):
        attention(*detached("cpu"), **option)


def test_a_callable_that_may_mean_the_row_is_warned_of():
    q, k, v = detached("cpu", queries=24)
    compiled = torch.compile(attention, fullgraph=True, backend="eager")
    for call in (
        lambda: attention(q, k, v, mask_function=causal),
        lambda: attention(q, k, v, mask_function=trace_mask(causal)),
        lambda: compiled(q, k, v, mask_function=causal),
        lambda: attention(q, k, v, score_function=lambda s, b, h, q, kv: torch.where(kv <= q, s, -torch.inf)),
    ):
        with pytest.warns(UserWarning, match="align='top-left'"):
            assert_near(call(), exact(q, k, v, mask=causal)[0])
    with pytest.warns(UserWarning, match="align") as caught:
        attention(k, k, v, mask_function=causal, seqlens_k=torch.tensor([40, 30]))
    assert caught[0].filename == __file__

    with warnings.catch_warnings(action="error"):
        attention(q, k, v, mask_function=causal, align="bottom-right")
        attention(q, k, v, mask_function="kv <= q")
        attention(q, k, v, mask_function=lambda b, h, q, kv: kv.sqrt() < 3)
        attention(k, k, v, mask_function=causal)


SCORES = {
    "the sum of conditions": lambda s, b, h, q, kv: s + ((kv < 9) + (q < 20)),
    "the complement of their product": lambda s, b, h, q, kv: s + ~((kv < 9) * (q < 20)),
    "a power of integers": lambda s, b, h, q, kv: s + (kv == 3**h) + (q == 2 ** (h + 2)),
    "narrow integers": lambda s, b, h, q, kv: s + (q * kv).to(torch.int8) / 64 + (q - kv).to(torch.uint8) / 128,
    "the type of another term": lambda s, b, h, q, kv: s + (q - kv).to(kv < 9),
}


@pytest.mark.parametrize("name", SCORES)
def test_a_traced_term_has_pytorchs_value(device, name):
    q, k, v = detached(device)
    assert_near(attention(q, k, v, score_function=SCORES[name]), exact(q, k, v, SCORES[name])[0])


def test_an_int64_element_keeps_its_bits_until_it_is_narrowed(device):
    q, k, v = detached(device)
    times = 1_700_000_000_000 + torch.arange(40, device=device) * 864_000_001

    def score(s, b, h, q, kv):
        return s + (times[kv] <= times[q]) + times[kv].to(torch.int32) / 2.0**30

    assert_near(attention(q, k, v, score_function=score), exact(q, k, v, score)[0])


def test_what_python_would_misread_in_a_callable_is_refused():
    table = torch.zeros(40, 1)
    for function in (
        lambda b, h, q, kv: 0 <= q - kv < 16,
        lambda b, h, q, kv: kv in (0, 1),
        lambda b, h, q, kv: table[q] == table[kv],
        lambda b, h, q, kv: kv < q if table[q] else kv > q,
        lambda b, h, q, kv: table[None][b].sum() > 0,
    ):
        with pytest.raises(TypeError, match="a function can't"):
            trace_mask(function)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"is_causal": True}, "calls it `causal`"),
        ({"softmax_scale": 0.1}, "calls it `scale`"),
        ({"enable_gqa": True}, "leave it out"),
        ({"window": 8}, r"window=\(7, 0\)"),
    ],
)
def test_another_librarys_argument_is_answered_with_ours(arguments, advice):
    with pytest.raises(TypeError, match=advice):
        attention(*detached("cpu"), **arguments)
