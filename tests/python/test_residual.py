"""Rows whose lse is too large for float32 to hold exactly keep their gradients, on every path that has any."""

import attnjit.torch
import pytest
import torch
from attnjit import flash_attn, flash_attn_interface
from attnjit.torch import attention, merge
from attnjit.torch._kernels import Settings
from reference import assert_near, assert_same_function, counting, exact, inputs
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

SCALE = 2**-3


def sdpa(q, k, v, bias=None, scale=None):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True).transpose(1, 2)


def packed(function):
    def call(q, k, v, scale):
        ends = [torch.arange(3, dtype=torch.int32, device=q.device) * x.shape[1] for x in (q, k)]
        return function(*(x.flatten(0, 1) for x in (q, k, v)), *ends, q.shape[1], k.shape[1], softmax_scale=scale)

    return lambda q, k, v, scale: call(q, k, v, scale).view(q.shape)


def in_a_mode(*tensors, **options):
    with FlopCounterMode(display=False):
        return attention(*tensors, **options)


def offloaded(*tensors, **options):
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        return in_a_mode(*tensors, **options)


def selectively_checkpointed(*tensors, **options):
    def policy(ctx, operator, *arguments, **options):
        saved = operator is torch.ops.attnjit.forward.default
        return CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.PREFER_RECOMPUTE

    def contexts():
        return create_selective_checkpoint_contexts(policy)

    return checkpoint(attention, *tensors, use_reentrant=False, context_fn=contexts, **options)


PATHS = {
    "attention": attention,
    "with lse": lambda *x, scale: attention(*x, scale=scale, return_lse=True)[0],
    "the operator": lambda *x, scale: torch.ops.attnjit.forward(*x, [], "", *Settings(scale=scale))[0],
    "in a mode": in_a_mode,
    "offloaded": offloaded,
    "selectively checkpointed": selectively_checkpointed,
    "compiled": lambda *x, scale: torch.compile(attention, fullgraph=True)(*x, scale=scale),
    "mapped": lambda q, k, v, scale: torch.func.vmap(lambda q: attention(q, k, v, scale=scale))(q[None])[0],
    "sdpa": sdpa,
    "compiled sdpa": lambda *x, scale: torch.compile(sdpa, fullgraph=True)(*x, scale=scale),
    "flash-attn 2": lambda *x, scale: flash_attn.flash_attn_func(*x, softmax_scale=scale),
    "flash-attn 3": lambda *x, scale: flash_attn_interface.flash_attn_func(*x, softmax_scale=scale),
    "packed flash-attn 2": packed(flash_attn.flash_attn_varlen_func),
    "packed flash-attn 3": packed(flash_attn_interface.flash_attn_varlen_func),
}


def with_huge_scores(device):
    """Every score is exactly 2²⁷, where float32 steps by 16. The odd sizes leave a stacked residual unaligned."""
    q, k, v = (x.detach() for x in inputs(device, queries=7, keys=24, heads=3, kv_heads=1))
    q[..., 1:], q[..., 0], k[..., 0] = 0, 2**15, 2**15
    return [x.requires_grad_() for x in (q, k, v)]


@pytest.mark.parametrize("path", PATHS)
def test_huge_scores_keep_their_gradient_with_no_further_launch(device, path):
    q, k, v = with_huge_scores(device)
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        assert_same_function(PATHS[path](q, k, v, scale=SCALE), exact(q, k, v, scale=SCALE)[0], [v])


def test_nested_transforms_carry_it_with_the_gradient_of_lse(device):
    q, k, v = (x.detach() for x in inputs(device, 6, 6, dtype=torch.float32))
    bias = torch.zeros(6, 6, device=device)
    bias[:2] = torch.finfo(bias.dtype).min

    def gradients(function):
        def loss(v, k):
            o, lse = function(k, v)
            return o.square().sum() + lse[..., 2:].square().sum()

        def inner_value(v, k):
            return torch.func.grad_and_value(loss)(v, k)[1]

        return *torch.func.grad(loss, (0, 1))(v, k), *torch.func.grad(inner_value, (0, 1))(v, k)

    ours = gradients(lambda k, v: attention(q, k, v, bias=bias, return_lse=True))
    for got, wanted in zip(ours, gradients(lambda k, v: exact(q, k, v, lambda s, *_: s + bias)), strict=True):
        assert_near(got, wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_padding_row_of_the_lowest_float_has_pytorchs_gradients(device, dtype):
    leaves = inputs(device, dtype=dtype)
    bias = torch.zeros(40, 40, dtype=dtype, device=device)
    bias[:9] = torch.finfo(dtype).min
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        assert_same_function(sdpa(*leaves, bias), exact(*leaves, lambda s, *_: s + bias)[0], leaves)


def test_equal_shards_with_huge_scores_share_the_gradient(device):
    q, k, v = with_huge_scores(device)
    shards = [attention(q, k[:, s], v[:, s], scale=SCALE, return_lse=True) for s in (slice(12), slice(12, 24))]
    assert_same_function(merge(*shards[0], *shards[1])[0], exact(q, k, v, scale=SCALE)[0], [v])


@pytest.mark.parametrize("path", ["attention", "with lse", "the operator", "compiled", "sdpa", "flash-attn 2"])
def test_inference_does_not_write_it(path, monkeypatch):
    written = []
    for module, name in (attnjit, "forward"), (attnjit._native, "forward_heads_first"):
        monkeypatch.setattr(module, name, lambda _, tensors, *rest: written.append(tensors.get("lse_residual")))
    leaves = with_huge_scores("cpu")
    with attnjit.torch.activate(["cpu"]):
        PATHS[path](*(x.detach() for x in leaves), scale=SCALE)
        with torch.no_grad():
            PATHS[path](*leaves, scale=SCALE)
        PATHS[path](*leaves, scale=SCALE)
    assert [each is not None for each in written] == [False, False, True]
