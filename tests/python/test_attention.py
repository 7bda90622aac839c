"""attnjit.torch.attention and its companions."""

from concurrent.futures import ThreadPoolExecutor

import attnjit
import pytest
import torch
from attnjit.torch import append, attention, find_block_mask, merge, trace_score
from attnjit.torch._kernels import Settings
from reference import TOLERANCE, assert_near, assert_same_function, causal, counting, exact, inputs
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_outputs_and_gradients_are_right(device, dtype):
    leaves = inputs(device, keys=70, dtype=dtype)
    with counting(forward=1, backward=1):
        assert_same_function(attention(*leaves, causal=True), exact(*leaves, mask=causal)[0], leaves)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_the_comparison_sees_one_small_row_that_is_lost(dtype):
    wanted = torch.randn(4096, 32, dtype=torch.float64)
    wanted[7] /= 30
    got = wanted.to(dtype)
    assert_near(got, wanted)
    got[7] = 0
    with pytest.raises(AssertionError):
        assert_near(got, wanted)


def test_bias_sinks_and_lse_have_gradients(device):
    q, k, v = inputs(device)
    bias = torch.randn(4, 40, 40, device=device, requires_grad=True)
    sinks = torch.randn(4, device=device, dtype=torch.float16, requires_grad=True)
    o, lse = attention(q, k, v, bias=bias, sinks=sinks, softcap=5.0, window=(9, 3), return_lse=True)
    plain, plain_lse = exact(
        q, k, v, lambda s, *_: 5 * (s / 5).tanh() + bias, lambda b, h, q, kv: (kv >= q - 9) & (kv <= q + 3)
    )
    total = plain_lse.logaddexp(sinks[:, None].double())
    wanted = plain * (plain_lse - total).exp().mT[..., None] + total.mT[..., None]
    assert_same_function(o + lse.mT[..., None].half(), wanted, [q, k, v, bias, sinks])


def test_each_query_can_have_a_sink_with_a_gradient(device):
    q, k, v = inputs(device)
    sinks = torch.randn(len(q), 4, 40, device=device, requires_grad=True)
    plain, plain_lse = exact(q, k, v)
    wanted = plain * (plain_lse - sinks).sigmoid().mT[..., None]
    assert_same_function(attention(q, k, v, query_sinks=sinks), wanted, [q, k, v, sinks])


def test_latent_attention_takes_q_whole_or_in_two_parts(device):
    q = torch.randn(1, 2, 8, 576, device=device, dtype=torch.bfloat16)
    k = torch.randn(1, 70, 1, 576, device=device, dtype=torch.bfloat16)
    v = k[..., :512]
    whole = attention(q, k, v, causal=True)
    assert_near(whole, exact(q, k, v, mask=causal)[0])
    assert torch.equal(attention(q[..., :512].clone(), k, v, q_rope=q[..., 512:].clone(), causal=True), whole)
    with pytest.raises(attnjit.UsageError, match="q_rope has shape"):
        attention(q[..., :512], k, v, q_rope=q[:, :1, :, 512:])


def test_the_gradient_of_a_sum_and_a_transposed_one_are_read_rightly(device):
    leaves = inputs(device)
    for reduce in (torch.sum, lambda o: (o.mT * torch.arange(4, device=device)).sum()):
        pairs = (torch.autograd.grad(reduce(o), leaves) for o in (attention(*leaves), exact(*leaves)[0]))
        for got, wanted in zip(*pairs, strict=True):
            assert_near(got, wanted)


def test_callables_mean_what_they_mean_in_pytorch(device):
    q, k, v = inputs(device)
    table = torch.randn(4, 50, device=device, requires_grad=True)
    documents = torch.arange(80, device=device).view(2, 40) // 17
    shift = torch.tensor(3, device=device)

    def score(s, b, h, q, kv):
        return torch.where((q - kv) % 3 == 1, torch.tanh(s), s) + table[h, q - kv] + (kv - q) // 7 / 4 + 2 ** (h - 3.0)

    def mask(b, h, q, kv):
        return (documents[b, q] == documents[b, kv]) & ~(shift + q < kv)

    got = attention(q, k, v, score_function=score, mask_function=mask)
    assert_same_function(got, exact(q, k, v, score, mask)[0], [q, k, v, table])
    blocks = find_block_mask(q, k, mask_function=mask, block_size=16)
    assert set(blocks.unique().tolist()) == {0, 1}
    assert_near(attention(q, k, v, score_function=score, mask_function=mask, block_mask=blocks, block_size=16), got)


def test_text_indexes_named_tensors_and_chained_indices_are_traced(device):
    q, k, v = inputs(device)
    w = torch.randn(2, 40, device=device)
    got = attention(q, k, v, score_function="score * w[b, kv]", tensors={"w": w})
    assert_near(got, exact(q, k, v, lambda s, b, h, q, kv: s * w[b, kv])[0])
    assert torch.equal(got, attention(q, k, v, score_function=lambda s, b, h, q, kv: s * w[b][kv]))


def test_what_cannot_be_honoured_is_refused():
    q, k, v = inputs("cpu")
    slopes = torch.ones(4, requires_grad=True)
    for arguments, message in [
        ({"alibi_slopes": slopes}, "gets no gradient"),
        ({"sink": slopes}, "unexpected keyword"),
        ({"mask_function": lambda b, h, q, kv: q > 1 and kv > 1}, "can't branch"),
        ({"score_function": "score + bias[h]", "tensors": {"bias": slopes}}, "can't be named"),
        ({"tensors": {"w": slopes}}, "no function indexes"),
        ({"schedule": "block_n=7"}, "block_n is 7"),
    ]:
        with pytest.raises((attnjit.UsageError, TypeError), match=message):
            attention(q, k, v, **arguments)
    (dq,) = torch.autograd.grad(attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        dq.sum().backward()


def test_the_operators_pass_opcheck(device):
    q, k, v = inputs(device, queries=20, keys=20, batch=1)
    bias = torch.randn(1, 4, 20, 20, device=device, requires_grad=True)
    settings = Settings(causal=True, deterministic=True)
    checks = [
        (torch.ops.attnjit.forward, (q, k, v, [bias], "bias", *settings)),
        (torch.ops.attnjit.forward, (q, k, v, [], "@math+residual", *settings)),
    ]
    with torch.no_grad():
        o, lse = attention(q, k, v, causal=True, return_lse=True)
    q, k, v = (x.detach() for x in (q, k, v))
    checks += [
        (torch.ops.attnjit.backward, ([q, k, v, o, lse, o], "q k v o lse do", "q k v", *settings)),
        (torch.ops.attnjit.merge, (o.clone().requires_grad_(), lse, o, lse, None)),
        (
            torch.ops.attnjit.append,
            (k.clone(), v.clone(), None, [k, v, torch.tensor([9], device=device)], "new_k new_v seqlens_k", False),
        ),
    ]
    for operator, arguments in checks:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_it_compiles_as_one_graph_for_any_length(device):
    table = torch.randn(4, device=device, requires_grad=True)
    traced = trace_score(lambda s, b, h, q, kv: s * table[h])
    limit = torch.tensor([5, 30], device=device)

    @torch.compile(fullgraph=True)
    def model(q, k, v):
        return attention(
            2 * q, k, v, score_function=traced, mask_function=lambda b, h, q, kv: (kv <= q) | (kv < limit[b]), scale=0.1
        )

    for length in (40, 56):
        q, k, v = inputs(device, length, length, dtype=torch.float32)
        wanted = exact(
            2 * q, k, v, lambda s, b, h, q, kv: s * table[h], lambda b, h, q, kv: (kv <= q) | (kv < limit[b]), 0.1
        )[0]
        with counting(forward=1, backward=1):
            assert_same_function(model(q, k, v), wanted, [q, k, v, table])


def test_torch_func_takes_gradients_and_maps(device):
    q, k, v = (x.detach() for x in inputs(device, 6, 6, batch=1, dtype=torch.float32))
    biases = torch.randn(3, 4, 6, 6, device=device)

    def ours(q, bias):
        halves = [attention(q, k[:, s], v[:, s], bias=bias[..., s], return_lse=True) for s in (slice(2), slice(2, 6))]
        return merge(*halves[0], *halves[1])[0].square().sum((0, 1, 3))

    def theirs(q, bias):
        return exact(q, k, v, lambda s, *_: s + bias)[0].square().sum((0, 1, 3))

    for transform in (
        lambda f: torch.func.grad(lambda *x: f(*x).sum(), (0, 1))(q, biases[0]),
        lambda f: torch.func.vmap(torch.func.grad(lambda *x: f(*x).sum(), (0, 1)), (None, 0))(q, biases),
        lambda f: [torch.func.jacrev(f)(q, biases[0])],
        lambda f: [torch.func.grad(lambda q: torch.func.vmap(f, (None, 0))(q, biases).sum())(q)],
        lambda f: [torch.func.functionalize(f)(q, biases[0])],
    ):
        for got, wanted in zip(transform(ours), transform(theirs), strict=True):
            assert_near(got, wanted)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.func.jacrev(torch.func.jacrev(ours))(q, biases[0])
    with pytest.raises(attnjit.UsageError, match="is_grads_batched"):
        torch.autograd.functional.jacobian(lambda q: attention(q, k, v).sum((0, 1, 3)), q, vectorize=True)


def test_deterministic_mode_is_honoured_or_warns(device):
    q, k, v = inputs(device)
    table = torch.randn(4, device=device, requires_grad=True)
    bias = torch.randn(40, device=device, requires_grad=True)
    torch.use_deterministic_algorithms(True)
    assert_same_function(attention(q, k, v, bias=bias), exact(q, k, v, lambda s, *_: s + bias)[0], [q, bias])

    def score(s, b, h, q, kv):
        return s * table[h]

    with pytest.raises(attnjit.UsageError, match="can't be deterministic"):
        attention(q, k, v, score_function=score).sum().backward()
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="not deterministic"):
        assert_same_function(attention(q, k, v, score_function=score), exact(q, k, v, score)[0], [table])


def test_flops_are_counted_for_each_sequence(device):
    q, k, v = inputs(device)
    boundaries = torch.tensor([0, 10, 80], device=device)
    with FlopCounterMode(display=False) as dense:
        attention(q, k, v[..., :16]).sum().backward()
    with FlopCounterMode(display=False) as packed:
        attention(*(x.flatten(0, 1) for x in (q, k, v)), cu_seqlens_q=boundaries, cu_seqlens_k=boundaries)
    assert dense.get_total_flops() == 2 * (2 * 4 * 40 * 40) * (4 * 32 + 3 * 16)
    assert packed.get_total_flops() == 2 * 4 * (10 * 10 + 70 * 70) * (2 * 32)


def test_autocast_chooses_the_type(device):
    q, k, v = inputs(device, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        o = attention(q, k, v.bfloat16())
    assert o.dtype == torch.bfloat16
    assert_same_function(o, exact(q, k, v)[0], [q, k, v])


def dropped_weights(device):
    """With this v, o is the weights, and the gradient of its sum is their sum for each key."""
    q, k, _ = inputs(device, 32, 32, 1, 1, batch=1)
    return q.detach(), k.detach(), torch.eye(32, device=device).half().view(1, 32, 1, 32).requires_grad_()


def test_dropout_follows_the_generator_and_backward_sees_the_same_mask(device):
    q, k, v = dropped_weights(device)
    torch.manual_seed(1)
    o = checkpoint(attention, q, k, v, dropout=0.5, use_reentrant=False)
    assert not torch.equal(o, attention(q, k, v, dropout=0.5))
    assert_near(torch.autograd.grad(o.sum(), v)[0][0, :, 0, 0], o.sum((0, 1, 2)))
    torch.manual_seed(1)
    assert torch.equal(o, attention(q, k, v, dropout=0.5))


def test_a_graph_may_hold_the_first_compile_and_each_replay_drops_anew(gpu):
    q, k, v = dropped_weights(gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o = attention(q, k, v, dropout=0.5, softcap=50.0)
        (dv,) = torch.autograd.grad(o.sum(), v)
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(o == 0)
        assert_near(dv[0, :, 0, 0], o.sum((0, 1, 2)))
    assert not torch.equal(*masks)


def test_both_passes_work_without_dlpacks_exchange_api(device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    leaves = inputs(device)
    assert_same_function(attention(*leaves), exact(*leaves)[0], leaves)


def test_new_threads_may_make_their_first_call_to_us(device):
    q, k, v = (x.detach() for x in inputs(device, head_dim=24))
    with ThreadPoolExecutor(4) as pool:
        for o in pool.map(lambda _: attention(q, k, v), range(4)):
            assert_near(o, exact(q, k, v)[0])


@pytest.mark.parametrize("exchange_api", [True, False])
def test_the_current_stream_is_used_and_devices_must_agree(gpu, exchange_api, monkeypatch):
    if not exchange_api:
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    q, k, v = (x.detach() for x in inputs(gpu))
    attention(q, k, v)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        v.zero_()
        assert not attention(q, k, v).any()
    with pytest.raises(attnjit.UsageError, match="k is on another device"):
        attention(q, k.cpu(), v)


def test_merged_shards_are_the_whole_in_gradients_too(device):
    q, k, v = inputs(device)
    parts = [
        attention(q, k[:, keys], v[:, keys], out_dtype=torch.float32, return_lse=True)
        for keys in (slice(0), slice(9), slice(9, None))
    ]
    o, _ = merge(*merge(*parts[0], *parts[1]), *parts[2], out_dtype=torch.float16)
    assert_same_function(o, exact(q, k, v)[0], [q, k, v])


@torch.no_grad()
def test_decode_from_an_fp8_cache_with_descales_of_stride_zero(device):
    q, k, v = inputs(device, queries=1, keys=300, dtype=torch.bfloat16)
    pools = [torch.zeros(40, 16, 2, 32, device=device, dtype=torch.float8_e4m3fn) for _ in "kv"]
    half = torch.tensor(0.5, device=device).expand(2, 2)
    cache = {"page_table": torch.randperm(40, device=device).view(2, 20), "k_descale": half, "v_descale": half}
    lengths = torch.tensor([300, 300], device=device)
    append(*pools, k, v, lengths, **cache)
    stored = [(2 * x).to(torch.float8_e4m3fn).float() / 2 for x in (k, v)]
    assert_near(attention(q, *pools, seqlens_k=lengths, **cache), exact(q, *stored)[0])
