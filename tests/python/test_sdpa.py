"""PyTorch's own attention functions, once attnjit is activated."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import attnjit.torch
import pytest
import torch
from reference import ROOT, assert_near, assert_same_function, causal, counting, exact, inputs, run
from torch.nn.attention import SDPBackend, sdpa_kernel, varlen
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


@pytest.mark.parametrize(
    ("batch", "mask_axes", "route"),
    [
        ((), None, "forward"),
        ((), (4,), "forward"),
        ((2, 3), None, "forward"),
        ((2, 3), (), "forward"),
        ((2, 3), (1, 4), "forward"),
        ((2, 3), (2, 3, 1), "forward"),
        ((2, 3), (3, 1), "fallback"),
        ((2, 3), (2, 1, 1), "fallback"),
    ],
)
def test_three_or_five_axes(device, batch, mask_axes, route):
    leaves = [torch.randn(*batch, heads, 24, 32, device=device).half().requires_grad_() for heads in (4, 2, 2)]
    masks = [] if mask_axes is None else [torch.rand(*mask_axes, 24, 24, device=device) < 0.7]
    options = {"is_causal": not masks, "enable_gqa": True}
    wanted = by_pytorch(*leaves, *masks, **options)
    with attnjit.torch.activate([device]):
        with counting(**{route: 1}):
            o = sdpa(*leaves, *masks, **options)
        assert o.is_contiguous()
        assert_same_function(o.mul_(2), 2 * wanted, leaves)


def test_three_axes_compile_and_keep_their_second_derivative(device):
    x = torch.randn(2, 24, 32, device=device, requires_grad=True)

    def curvature():
        (slope,) = torch.autograd.grad(sdpa(x, x, x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    wanted, wanted_curvature = by_pytorch(x, x, x), curvature()
    with attnjit.torch.activate([device]):
        assert_near(curvature(), wanted_curvature, 1e-3)
        with counting(forward=1):
            assert_near(torch.compile(lambda x: sdpa(x, x, x), fullgraph=True, backend="aot_eager")(x), wanted)


def test_the_rest_is_counted_and_left_to_pytorch_as_is_everything_afterwards(device):
    q, k, v = heads_first(device, kv_heads=4)
    wanted = by_pytorch(q, k, v)
    with attnjit.torch.activate([device]), counting(fallback=3):
        assert_near(sdpa(q.double(), k.double(), v.double()), wanted, 1e-9)
        assert_near(sdpa(q[0, 0], k[0, 0], v[0, 0]), wanted[0, 0])
        with sdpa_kernel(SDPBackend.MATH):
            assert_same_function(sdpa(q, k, v), wanted, [q, k, v])
    with counting():
        sdpa(q, k, v).sum().backward()


def test_inference_mode_and_compiled_code_reach_attnjit(device):
    q, k, v = heads_first(device, kv_heads=4)
    wanted = by_pytorch(q, k, v, is_causal=True)
    compiled = torch.compile(lambda *x: sdpa(*x, is_causal=True), fullgraph=True)
    with attnjit.torch.activate([device]), counting(forward=3, backward=1):
        assert_same_function(compiled(q, k, v), wanted, [q, k, v])
        with torch.inference_mode():
            assert_near(sdpa(q, k, v, is_causal=True), wanted)
            assert_near(compiled(q.clone(), k, v), wanted)


def test_the_disk_caches_of_torch_compile_keep_activated_code_apart(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    q, k, v = (x.detach() for x in heads_first(device, keys=56, kv_heads=4))
    wanted = by_pytorch(q, k, v, is_causal=True)
    hits = torch._dynamo.utils.counters["aot_autograd"]
    before = hits["autograd_cache_hit"]

    def compile_afresh():
        torch.compiler.reset()
        with torch.compiler.config.patch(cache_key_tag="the program's own"):
            assert_near(torch.compile(lambda *x: sdpa(*x, is_causal=True))(q, k, v), wanted)

    for _ in range(2):
        with counting():
            compile_afresh()
        with attnjit.torch.activate([device]), counting(forward=1), ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(compile_afresh).result()
    assert hits["autograd_cache_hit"] == before + 2
    assert torch.compiler.config.cache_key_tag == ""


def test_compiled_code_takes_any_length_with_a_mask_and_dropout(device):
    # Inductor would spend a minute on C++ for the CPU.
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager" if device == "cpu" else "inductor")
    def weights(q, k, v, mask):
        return sdpa(q, k, v, mask, dropout_p=0.5)

    v = torch.eye(32, device=device).half().repeat(2, 4, 1, 1).requires_grad_()
    with attnjit.torch.activate([device]), counting(forward=2, backward=2):
        for queries in (24, 40):
            q, k, _ = heads_first(device, queries=queries, keys=32, kv_heads=4)
            o = weights(q, k, v, torch.arange(32, device=device).expand(queries, 32) < 16)
            assert not o[..., 16:].any()
            assert 0.4 < (o[..., :16] == 0).float().mean() < 0.6
            assert_near(torch.autograd.grad(o.sum(), v)[0][..., 0], o.sum(2))


def test_outputs_have_the_strides_that_the_meta_kernel_gives(device):
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    with attnjit.torch.activate([device]), torch.no_grad():
        for q in (torch.randn(2, 4, 20, 32, device=device), torch.randn(2, 20, 4, 32, device=device).transpose(1, 2)):
            for real, fake in zip(flash(q, q, q)[:2], flash(*[q.to("meta")] * 3), strict=False):
                assert real.stride() == fake.stride()


def test_dropout_has_one_mask_for_both_passes_though_backward_comes_after_deactivating(device):
    q, k, _ = heads_first(device, keys=32, heads=1, kv_heads=1, batch=1)
    v = torch.eye(32, device=device).half()[None, None].requires_grad_()
    with attnjit.torch.activate([device]):
        o = sdpa(q, k, v, dropout_p=0.5)
    assert 0.4 < (o == 0).float().mean() < 0.6
    assert_near(torch.autograd.grad(o.sum(), v)[0][0, 0, :, 0], o.sum((0, 1, 2)))


def test_a_second_derivative_sees_the_mask_that_dropout_drew(device):
    q, k, v = heads_first(device, queries=5, keys=150, dtype=torch.float32)
    q = q.mT.contiguous().mT  # Only the math backend takes such strides.
    with attnjit.torch.activate([device]):
        o = sdpa(q, k, v, dropout_p=0.3, enable_gqa=True).square().sum()
        by_the_kernel = torch.autograd.grad(o, (q, k, v), retain_graph=True)
        for got, wanted in zip(torch.autograd.grad(o, (q, k, v), create_graph=True), by_the_kernel, strict=True):
            assert got.requires_grad
            assert_near(got, wanted)


def packed_causal(device):
    """The tensors, and varlen_attn's arguments for them. It is long enough for cuDNN to want it."""
    leaves = inputs(device, 136, 136, heads=2)
    boundaries = torch.tensor([0, 136, 272], device=device, dtype=torch.int32)
    has_window = "window_size" in inspect.signature(varlen.varlen_attn).parameters
    options = {"window_size": (-1, 0)} if has_window else {"is_causal": True}
    return leaves, (*(x.flatten(0, 1) for x in leaves), boundaries, boundaries, 136, 136), options


def test_varlen_attn_reaches_attnjit(device):
    leaves, arguments, options = packed_causal(device)
    with attnjit.torch.activate([device]), counting(forward=1, backward=1):
        o = varlen.varlen_attn(*arguments, **options)
        assert_same_function(o.view(leaves[0].shape), exact(*leaves, mask=causal)[0], leaves)


@pytest.mark.skipif(not hasattr(varlen, "varlen_attn_out"), reason="this PyTorch has no varlen_attn_out")
@torch.no_grad()
def test_varlen_attn_out_reaches_attnjit(device):
    leaves, arguments, options = packed_causal(device)
    o = torch.full_like(leaves[0], torch.nan)
    with attnjit.torch.activate([device]), counting(forward=1):
        varlen.varlen_attn_out(o.flatten(0, 1), *arguments, **options)
    assert_near(o, exact(*leaves, mask=causal)[0])


@pytest.mark.parametrize("supported", [True, False])
def test_varlen_attn_is_kept_from_cudnn_where_attnjit_takes_it(supported, monkeypatch):
    monkeypatch.setattr(varlen, "_should_use_cudnn", lambda index: True)
    monkeypatch.setattr("attnjit.torch._activation.has_kernels_for", lambda device: supported)
    with attnjit.torch.activate(), counting(fallback=1 if supported else 2):
        assert varlen._should_use_cudnn(0) != supported
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            assert varlen._should_use_cudnn(0)
    assert varlen._should_use_cudnn(0)


@pytest.fixture
def unsupported(monkeypatch):
    for module in ("_sdpa", "_kernels"):
        monkeypatch.setattr(f"attnjit.torch.{module}.has_kernels_for", lambda device: False)


def test_an_unsupported_gpu_is_left_to_pytorch(device, unsupported):
    q, k, v = heads_first(device, kv_heads=4, dtype=torch.float32)
    wanted = sdpa(q, k, v)
    with attnjit.torch.activate([device]), counting(fallback=1):
        assert_same_function(sdpa(q, k, v), wanted, [q, k, v])


@pytest.mark.parametrize(("dtype", "counts"), [(torch.float16, {"forward": 1}), (torch.bfloat16, {"fallback": 1})])
def test_a_type_that_turing_lacks_is_left_to_pytorch(dtype, counts):
    q, k, v = (torch.randn(1, 3, 21, 24, dtype=dtype) for _ in "qkv")
    wanted = sdpa(q, k, v)
    attnjit.simulate("sm_75")
    try:
        with attnjit.torch.activate(["cpu"]), counting(**counts):
            torch.testing.assert_close(sdpa(q, k, v), wanted, atol=3e-3, rtol=3e-3)
    finally:
        attnjit.simulate("sm_90a")


def test_an_unsupported_gpu_keeps_pytorchs_flash_kernels(device, unsupported):
    _, arguments, options = packed_causal(device)

    def stand_in(q, *rest, **options):
        return 2 * q, *(q.new_zeros(1) for _ in range(4))

    with torch.library._scoped_library("aten", "IMPL") as library, sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        # PyTorch has no such kernel for the CPU. It doesn't let Python override a key twice, so this takes an alias.
        library.impl("_flash_attention_forward", stand_in, "CompositeExplicitAutograd")
        wanted = varlen.varlen_attn(*arguments, **options)
        with attnjit.torch.activate([device]), counting(fallback=1):
            assert torch.equal(varlen.varlen_attn(*arguments, **options), wanted)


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


def test_a_repeated_call_follows_a_change_of_backend(device):
    q, k, v = heads_first(device, kv_heads=4)
    with attnjit.torch.activate([device]):
        assert torch.equal(sdpa(q, k, v), sdpa(q, k, v))
        with sdpa_kernel(SDPBackend.MATH), counting(fallback=1):
            sdpa(q, k, v)
        with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], set_priority=True):
            got = sdpa(q, k, v)
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], set_priority=True):
        assert got.stride() == sdpa(q, k, v).stride()
