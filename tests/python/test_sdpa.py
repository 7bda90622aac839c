"""PyTorch's own attention functions, once attnjit is activated."""

import attnjit.torch
import pytest
import torch
import torch._functorch.config
from reference import ROOT, assert_near, assert_same_function, causal, counting, exact, inputs, run
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as sdpa


def heads_first(device, **shape):
    return [x.detach().transpose(1, 2).contiguous().requires_grad_() for x in inputs(device, **shape)]


def by_pytorch(*tensors, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return sdpa(*(x if x.dtype == torch.bool else x.double() for x in tensors), **options)


@pytest.mark.parametrize(
    "case", ["plain", "causal", "causal and not square", "float32", "mask", "bias", "narrow v", "wide"]
)
def test_each_kind_of_call_reaches_attnjit(device, case):
    dtype = torch.float32 if case == "float32" else torch.float16
    tensors = heads_first(
        device, keys=40 if case == "causal" else 56, head_dim=320 if case == "wide" else 32, dtype=dtype
    )
    if case == "mask":
        tensors.append(torch.rand(2, 1, 40, 56, device=device) < 0.7)
    if case == "bias":
        tensors.append(torch.randn(40, 56, device=device, dtype=dtype, requires_grad=True))
    if case == "narrow v":
        tensors[2] = tensors[2][..., :16]
    options = {"is_causal": case.startswith("causal"), "enable_gqa": True, "scale": 0.1}
    wanted = by_pytorch(*tensors, **options)
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        assert_same_function(sdpa(*tensors, **options), wanted, [x for x in tensors if x.requires_grad])


def test_the_rest_is_counted_and_left_to_pytorch_as_is_everything_afterwards(device):
    q, k, v = heads_first(device, kv_heads=4)
    wanted = by_pytorch(q, k, v)
    with attnjit.torch.activate([device]), counting(fallback=3):
        assert_near(sdpa(q.double(), k.double(), v.double()), wanted, 1e-9)
        assert_near(sdpa(q[0], k[0], v[0]), wanted[0])
        with sdpa_kernel(SDPBackend.MATH):
            assert_same_function(sdpa(q, k, v), wanted, [q, k, v])
    with counting():
        sdpa(q, k, v).sum().backward()


def test_inference_mode_and_compiled_code_reach_attnjit(device):
    q, k, v = heads_first(device, kv_heads=4)
    wanted = by_pytorch(q, k, v, is_causal=True)
    with (
        attnjit.torch.activate([device]),
        counting(forward=2, backward=1),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        assert_same_function(
            torch.compile(lambda *x: sdpa(*x, is_causal=True), fullgraph=True)(q, k, v), wanted, [q, k, v]
        )
        with torch.inference_mode():
            assert_near(sdpa(q, k, v, is_causal=True), wanted)


def test_outputs_have_the_strides_that_the_meta_kernel_gives(device):
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    with attnjit.torch.activate([device]), torch.no_grad():
        for q in (torch.randn(2, 4, 20, 32, device=device), torch.randn(2, 20, 4, 32, device=device).transpose(1, 2)):
            for real, fake in zip(flash(q, q, q)[:2], flash(*[q.to("meta")] * 3), strict=False):
                assert real.stride() == fake.stride()


def test_dropout_has_one_mask_for_both_passes(device):
    q, k, _ = heads_first(device, keys=32, heads=1, kv_heads=1, batch=1)
    v = torch.eye(32, device=device).half()[None, None].requires_grad_()
    with attnjit.torch.activate([device]):
        o = sdpa(q, k, v, dropout_p=0.5)
        assert 0.4 < (o == 0).float().mean() < 0.6
        assert_near(torch.autograd.grad(o.sum(), v)[0][0, 0, :, 0], o.sum((0, 1, 2)))


def test_varlen_attn_reaches_attnjit(device):
    q, k, v = inputs(device, kv_heads=4)
    boundaries = torch.tensor([0, 40, 80], device=device, dtype=torch.int32)
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        o = varlen_attn(*(x.flatten(0, 1) for x in (q, k, v)), boundaries, boundaries, 40, 40, window_size=(-1, 0))
        assert_same_function(o.view(q.shape), exact(q, k, v, mask=causal)[0], [q, k, v])


def test_two_gloo_ranks_match_one():
    launcher = "python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    assert run(*launcher, ROOT / "examples" / "context_parallel.py", CUDA_VISIBLE_DEVICES="").count("matches") == 2


def test_our_own_function_refuses_to_see_only_a_shard(tmp_path):
    from torch.distributed.tensor.experimental import context_parallel

    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    q = torch.randn(1, 32, 1, 32)
    with context_parallel(torch.distributed.init_device_mesh("cpu", (1,)), buffers=[q], buffer_seq_dims=[1]):  # noqa: SIM117
        with pytest.raises(attnjit.UsageError, match="own shard"):
            attnjit.torch.attention(q, q, q)
    torch.distributed.destroy_process_group()
