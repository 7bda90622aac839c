"""Programs that work with stock PyTorch give the same results once attnjit is activated."""

import io

import attnjit.torch
import pytest
import torch
from reference import assert_near, counting
from torch import func
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

PROGRAMS = []


def program(route):
    """`route` is the counter that must rise: "forward" if the call reaches attnjit, and else "fallback"."""

    def add(function):
        PROGRAMS.append(pytest.param(function, route, id=function.__name__))
        return function

    return add


def for_math(q):
    """The same values, with strides that only the math backend takes."""
    return q.mT.contiguous().mT


def with_gradients(o, *leaves):
    return o, *torch.autograd.grad(o.square().sum(), leaves)


@program("forward")
def second_derivative(q, k, v, bias):
    o = sdpa(for_math(q), k[:, :1], v[:, :1], bias, enable_gqa=True)
    (dq,) = torch.autograd.grad(o.square().sum(), q, create_graph=True)
    return with_gradients(dq, q, k, v, bias)


@program("forward")
def causal_second_derivative_in_a_mode(q, k, v, bias):
    with FlopCounterMode(display=False):
        o = sdpa(for_math(q), k.detach(), v, is_causal=True, scale=0.3)
    (dq,) = torch.autograd.grad(o.square().sum(), q, create_graph=True)
    return with_gradients(dq, q, v)


@program("forward")
def output_overwritten(q, k, v, bias):
    return with_gradients(sdpa(for_math(q), k, v).mul_(2), q, k, v)


@program("forward")
def vectorised_jacobian(q, k, v, bias):
    return [torch.autograd.functional.jacobian(lambda q: sdpa(q, k, v).sum((1, 2, 3)), q, vectorize=True)]


@program("forward")
def vmap_of_backward_alone(q, k, v, bias):
    o = sdpa(q, k, v, bias > 0)
    return func.vmap(lambda do: torch.autograd.grad(o, (q, k), do))(torch.stack([q, o]).detach())


@program("forward")
def gradient_with_no_memory(q, k, v, bias):
    return torch.autograd.grad(sdpa(q, k, v).sgn().sum(), q)


@program("forward")
def deterministic_shared_bias(q, k, v, bias):
    torch.use_deterministic_algorithms(True)
    return with_gradients(sdpa(q, k, v, bias), q, bias)


@program("forward")
def autocast(q, k, v, bias):
    with torch.autocast(q.device.type, torch.float16):
        return [each.half() for each in with_gradients(sdpa(q, k, v.half(), bias), q, bias)]


@program("forward")
def lazy_negation(q, k, v, bias):
    return with_gradients(sdpa(*(torch._neg_view(x) for x in (q, k, v, bias))), q, k, v, bias)


@program("forward")
def row_that_sees_nothing(q, k, v, bias):
    return with_gradients(sdpa(q, k, v, (bias > 0) & (bias[:, :1] > 0)), q, k, v)


@program("forward")
def checkpointed(q, k, v, bias):
    return with_gradients(checkpoint(sdpa, q, k, v, bias, use_reentrant=False), q, bias)


@program("forward")
def multihead_attention(q, k, v, bias):
    layer = torch.nn.MultiheadAttention(32, 2, device=q.device)
    return with_gradients(layer(q[0], k[0, :, :8], v[0, :, :8], need_weights=False)[0], q, layer.in_proj_weight)


@program("forward")
def traced(q, k, v, bias):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    module = torch.jit.trace(Attend(), (q, k, v, bias), check_trace=False)
    torch.jit.save(module, io.BytesIO())
    assert "attnjit" not in str(module.graph)
    return [module(k[:, :, :8], k, v, bias)]


@program("fallback")
def func_grad(q, k, v, bias):
    return func.grad(lambda q, k: sdpa(q, k, v.detach(), bias > 0).square().sum(), (0, 1))(q.detach(), k.detach())


@program("fallback")
def vmap(q, k, v, bias):
    return [func.vmap(lambda q: sdpa(q, k, v))(torch.stack([q, 2 * q]))]


@program("fallback")
def hessian(q, k, v, bias):
    return [func.hessian(lambda x: sdpa(for_math(q * x[0]), k, v * x[1]).square().sum())(q.new_ones(2))]


@program("fallback")
def dual_tensor(q, k, v, bias):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(sdpa(for_math(q), k, forward_ad.make_dual(v, k)))


@program("fallback")
def broadcast_batches_and_heads(q, k, v, bias):
    return *with_gradients(sdpa(q, k[:1], v[:1]), q, k), sdpa(q, k[:, :1], v[:, :1]), sdpa(q[:1], k, v, bias)


@program("fallback")
def nothing_to_attend_to(q, k, v, bias):
    return sdpa(q[:0], k[:0], v[:0]), sdpa(q[:, :, :0], k, v), sdpa(q, k[:, :, :0], v[:, :, :0])


@program("fallback")
def everything_dropped(q, k, v, bias):
    return [sdpa(for_math(q), k, v, dropout_p=1.0)]


@program("fallback")
def nested(q, k, v, bias):
    x = torch.nested.nested_tensor([q[0].detach(), k[0].detach()])
    return sdpa(x, x, x).unbind()


@program("fallback")
def wrapper_subclass(q, k, v, bias):
    o = sdpa(*(TwoTensor(x.detach(), 2 * x.detach()) for x in (q, k, v)))
    return o.a, o.b


@program("fallback")
def another_backend(q, k, v, bias):
    with sdpa_kernel(SDPBackend.MATH):
        return with_gradients(sdpa(q, k, v, bias), q, bias)


class Attend(torch.nn.Module):
    def forward(self, q, k, v, bias):
        return sdpa(q, k, v, bias)


@program("fallback")
def exported(q, k, v, bias):
    tensors = tuple(x.detach() for x in (q, k, v, bias))
    whole = torch.export.export(Attend(), tensors)
    parts = whole.run_decompositions()
    assert "attnjit" not in str(whole.graph) + str(parts.graph)
    return [parts.module()(*tensors)]


def tensors_on(device):
    shapes = (2, 3, 8, 32), (2, 3, 16, 32), (2, 3, 16, 32), (8, 16)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("function", "route"), PROGRAMS)
def test_a_program_gives_the_same_results(device, function, route):
    try:
        wanted = function(*tensors_on(device))
    except RuntimeError as error:
        if device == "cpu":
            raise
        pytest.skip(f"stock PyTorch can't do this on a GPU: {error}")
    torch.manual_seed(0)
    before = attnjit.torch.counters()[route]
    with attnjit.torch.activate([device]):
        got = function(*tensors_on(device))
    assert attnjit.torch.counters()[route] > before
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        assert_near(ours, theirs)


def test_a_mask_that_is_aligned_at_the_bottom_right_keeps_its_meaning(device):
    q, k, v = (x.detach().half() for x in tensors_on(device)[:3])
    wanted = sdpa(q.double(), k.double(), v.double(), torch.ones(8, 16, device=device, dtype=torch.bool).tril(8))
    with attnjit.torch.activate([device]), counting(forward=1):
        assert_near(sdpa(q, k, v, causal_lower_right(8, 16)), wanted)


def test_tensors_on_other_devices_are_not_touched():
    q = torch.randn(1, 2, 8, 32)
    wanted = sdpa(q, q, q)
    with attnjit.torch.activate(), counting():
        assert torch.equal(sdpa(q, q, q), wanted)
        assert sdpa(*[q.to("meta")] * 3).shape == q.shape


def test_bad_calls_get_pytorchs_own_errors(device):
    q, k, v, bias = tensors_on(device)
    for arguments in ((q, k, v, bias[:5]), (q, k, v.half()), (q, k[..., :16], v), (q, k, v, bias.long())):
        with pytest.raises(RuntimeError) as stock:
            sdpa(*arguments)
        with attnjit.torch.activate([device]), pytest.raises(RuntimeError) as activated:
            sdpa(*arguments)
        assert str(activated.value) == str(stock.value)


LAYOUTS = {
    "heads first": lambda x: x,
    "rows first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "columns first": for_math,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["plain", "masked", "causal", "narrow v"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_results_can_be_viewed_as_before(device, layout, kind, dtype):
    *tensors, bias = (x.detach().to(dtype) for x in tensors_on(device))
    tensors[2] = tensors[2][..., :16].contiguous() if kind == "narrow v" else tensors[2]
    tensors = [LAYOUTS[layout](x).requires_grad_() for x in tensors]

    def possible_views():
        """Looks at the output and the gradients. Kernels write whole rows, so columns can be joined only if dense."""
        o = sdpa(*tensors, bias > 0 if kind == "masked" else None, is_causal=kind == "causal")
        joins = {"batch and heads": (1, 0), "heads and columns": (3, 1)}
        if dtype != torch.float32:
            joins["batch and rows"] = 2, 0
        return {
            (n, name)
            for n, x in enumerate(with_gradients(o, *tensors))
            for name, (inner, outer) in joins.items()
            if x.stride(outer) == x.stride(inner) * x.shape[inner] and (inner != 3 or x.stride(3) == 1)
        }

    wanted = possible_views()
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        assert possible_views() >= wanted
