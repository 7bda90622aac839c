"""What inference engines pass: outputs of their own, slots, 8-bit caches, a margin, and descriptions to warm."""

import attnjit
import numpy
import pytest
import torch
from attnjit.torch import append, attention, find_block_mask, merge
from attnjit.torch._kernels import Settings
from reference import assert_near, assert_same_function, causal, exact, inputs
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode


def detached(*arguments, **options):
    return [x.detach() for x in inputs(*arguments, **options)]


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_out_is_written_in_place_and_nothing_around_it(device, wrap, dtype):
    q, k, v = detached(device)
    whole = torch.full((2, 50, 4, 32), 7.0, device=device, dtype=dtype)

    def call(whole):
        o, lse = attention(q, k, v, causal=True, out=whole[:, 5:45], return_lse=True)
        return o * 2, lse

    doubled, lse = wrap(call)(whole)
    wanted, wanted_lse = exact(q, k, v, mask=causal)
    assert_near(whole[:, 5:45], wanted, 2e-3)
    assert_near(lse, wanted_lse)
    assert torch.equal(doubled, whole[:, 5:45] * 2)
    assert (whole[:, :5] == 7).all()
    assert (whole[:, 45:] == 7).all()


def test_the_operators_that_write_pass_opcheck(device):
    q, k, v = detached(device, queries=20, keys=20, batch=1)
    o, lse = attention(q, k, v, return_lse=True)
    cache, descale = torch.zeros_like(k, dtype=torch.int8), torch.zeros(1, 20, 2, device=device)
    slots = torch.arange(20, device=device)[None]
    names = "k v k_token_descale new_k new_v slot_mapping"
    for operator, arguments in [
        (torch.ops.attnjit.forward_into, (o.clone(), q, k, v, [], "@", *Settings(multiprocessor_margin=1))),
        (torch.ops.attnjit.merge_into, (o.clone(), o, lse, o, lse)),
        (torch.ops.attnjit.append_scaling, ([cache, cache.clone(), descale], [k, v, slots], names, False)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
    with FlopCounterMode(display=False) as counter:
        assert attention(q, k, v, out=o) is o
    assert counter.get_total_flops() == 4 * 4 * 20 * 20 * 32


def test_out_is_refused_where_autograd_would_be_wrong():
    q, k, v = inputs("cpu")
    out, lse = torch.empty_like(q), torch.zeros(2, 4, 40)
    plain = [x.detach() for x in (q, k, v)]
    for call in (
        lambda: attention(q, k, v, out=out),
        lambda: attention(*plain, out=q * 2),
        lambda: attention(*plain, sinks=torch.zeros(4, requires_grad=True), out=out),
        lambda: merge(q, lse, q, lse, out=out),
        lambda: torch.func.grad(lambda q: attention(q, *plain[1:], out=out).sum())(plain[0]),
    ):
        with pytest.raises(attnjit.UsageError, match="has no gradient"):
            call()
    with forward_ad.dual_level(), pytest.raises(attnjit.UsageError, match="forward-mode"):
        attention(forward_ad.make_dual(plain[0], plain[0]), *plain[1:], out=out)

    for overwrite in (lambda: attention(*plain, out=out), lambda: merge(plain[0], lse, plain[0], lse, out=out)):
        product = (q * out).sum()
        overwrite()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()
    with torch.inference_mode():
        assert_near(attention(q, k, v, out=torch.empty_like(q)), exact(q, k, v)[0])


def test_a_wrong_out_is_refused():
    q, k, v = detached("cpu")
    for options, message in [
        ({"out": q}, "same memory"),
        ({"out": torch.empty_like(k)}, "o has shape"),
        ({"out": q.bfloat16()}, "o is bf16"),
        ({"out": q.clone(), "out_dtype": torch.float32}, "out_dtype is"),
        ({"out": q[:1].clone().expand(q.shape)}, "overlap"),
    ]:
        with pytest.raises(attnjit.UsageError, match=message):
            attention(q, k, v, **options)
    with pytest.raises(TypeError, match="out must be a tensor"):
        attention(q, k, v, out=[])


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_merge_and_append_write_over_their_inputs(device, wrap):
    q, k, v = detached(device)
    first, second = (attention(q, k[:, rows], v[:, rows], return_lse=True) for rows in (slice(15), slice(15, 40)))
    wrap(lambda o, lse: merge(o, lse, *second, out=o))(*first)
    assert_near(first[0], exact(q, k, v)[0])

    angles, lengths = torch.rand(40, 16, device=device), torch.tensor([40, 40], device=device)
    arguments, rotary = (k.clone(), v.clone(), k, v, lengths), {"cos": angles.cos(), "sin": angles.sin()}
    wanted = append(*arguments, q=q, **rotary)
    wrap(lambda q: append(*arguments, q=q, out=q, **rotary))(q)
    assert torch.equal(q, wanted)


def test_a_block_mask_is_found_in_place(device):
    q, k, _ = detached(device)
    wanted = find_block_mask(q, k, causal=True, block_size=16)
    out = torch.full_like(wanted, -1)
    assert find_block_mask(q, k, causal=True, block_size=16, out=out) is out
    assert torch.equal(out, wanted)


def serve(q, new, pools, descales, slots, table, lengths, out=None):
    """Runs one layer as vLLM does: the new rows go to their slots, and then the queries attend to the pages."""
    append(*pools, *new, slot_mapping=slots, **descales)
    return attention(q, *pools, causal=True, page_table=table, seqlens_k=lengths, out=out, **descales)


def paged_cache(device, dtype):
    pools = [torch.zeros(6, 16, 2, 32, device=device).to(dtype) for _ in "kv"]
    descales = {f"{name}_token_descale": torch.full((6, 16, 2), torch.nan, device=device) for name in "kv"}
    table = torch.tensor([[4, 0, 2], [1, 5, 3]], device=device, dtype=torch.int32)
    return pools, descales, table, (table[:, :, None].long() * 16 + torch.arange(16, device=device)).flatten(1)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(("dtype", "error"), [(torch.int8, 0.02), (torch.float8_e5m2, 0.15)])
def test_a_quantised_cache_is_filled_by_slots_and_read(device, wrap, dtype, error):
    q, k, v = detached(device, queries=3)
    pools, descales, table, slots = paged_cache(device, dtype)
    lengths = torch.tensor([40, 40], device=device)
    o = wrap(serve)(q, [x.flatten(0, 1) for x in (k, v)], pools, descales, slots[:, :40].flatten(), table, lengths)
    stored = [
        (pool.float() * descale[..., None]).flatten(0, 1)[slots[:, :40]]
        for pool, descale in zip(pools, descales.values(), strict=True)
    ]
    assert_near(o, exact(q, *stored, mask=causal)[0])
    assert_near(o, exact(q, k, v, mask=causal)[0], error)


def test_a_captured_step_follows_its_slots_and_lengths(gpu):
    q, k, v = detached(gpu)
    pools, descales, table, slots = paged_cache(gpu, torch.int8)
    given = [x[:, :1].clone() for x in (q, k, v, slots)]
    lengths, out = torch.ones(2, device=gpu, dtype=torch.int32), torch.empty_like(given[0])
    arguments = given[0], given[1:3], pools, descales, given[3], table, lengths, out
    serve(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        serve(*arguments)
    wanted = exact(q, k, v, mask=causal)[0]
    for step in range(40):
        for tensor, whole in zip(given, (q, k, v, slots), strict=True):
            tensor.copy_(whole[:, step, None])
        lengths.fill_(step + 1)
        graph.replay()
        assert_near(out, wanted[:, step, None], 0.03)


@pytest.fixture
def no_compiling():
    yield lambda: attnjit.allow_compiling(False)
    attnjit.allow_compiling(True)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_margin_reaches_both_passes_and_compiles_nothing(device, wrap, no_compiling):
    leaves = inputs(device)
    attention(*leaves).sum().backward()
    no_compiling()
    assert_same_function(wrap(attention)(*leaves, multiprocessor_margin=3), exact(*leaves)[0], leaves)
    with pytest.raises(attnjit.UsageError, match="multiprocessor_margin is -1"):
        wrap(attention)(*leaves, multiprocessor_margin=-1)


def test_an_operator_call_from_before_the_margin_still_runs():
    q, k, v = detached("cpu")
    o, _ = torch.ops.attnjit.forward(q, k, v, [], "@", *Settings(out_dtype=torch.float32)[:16])
    assert o.dtype == torch.float32
    assert_near(o, exact(q, k, v)[0], 2e-3)


def test_after_warming_no_call_of_the_server_compiles(device, no_compiling):
    # No other test has this head dim, so nothing is in memory yet.
    rows, pool = ("bf16", (64, 4, 24)), torch.empty(40, 64, 2, 24, dtype=torch.bfloat16, device="meta")
    forward = {"q": rows, "k": pool, "v": pool, "o": rows, "sinks": None, "cu_seqlens_q": (torch.int32, (5,))}
    forward |= {"page_table": (numpy.int32, (4, 40)), "seqlens_k": numpy.zeros(4, numpy.int32)}
    new = torch.bfloat16, (64, 2, 24)
    writing = {"new_k": new, "new_v": new, "k": pool, "v": pool, "slot_mapping": ("int32", (64,))}
    sums = "f32", (4, 64)
    merging = {"o_a": rows, "o_b": rows, "o": rows, "lse_a": sums, "lse_b": sums, "lse": sums}
    configs = [attnjit.Config(causal=True), attnjit.Config(causal=True, window=(7, -1))]
    attnjit.warm(configs, [forward, writing, merging], torch.empty(0, device=device).device)
    no_compiling()

    k, v = torch.zeros(2, *pool.shape, device=device, dtype=torch.bfloat16)
    integers = {"device": device, "dtype": torch.int32}
    for batch, queries, pages in [(1, 1, 1), (4, 1, 40), (2, 9, 33), (1, 64, 2), (3, 17, 40)]:
        q = torch.randn(batch * queries, 4, 24, device=device, dtype=torch.bfloat16)
        append(k, v, q[:, :2], q[:, 2:], slot_mapping=torch.arange(len(q), **integers))
        extras = {
            "cu_seqlens_q": torch.arange(batch + 1, **integers) * queries,
            "page_table": torch.zeros(batch, pages, **integers),
            "seqlens_k": torch.full((batch,), 64, **integers),
        }
        parts = [attention(q, k, v, causal=True, window=each, return_lse=True, **extras) for each in (None, (7, -1))]
        assert merge(*parts[0], *parts[1])[0].isfinite().all()
    with pytest.raises(attnjit.UsageError, match="compil"):
        attention(q, k, v, **extras)


def test_a_wrong_description_is_refused():
    q = "f16", (1, 8, 2, 32)
    call = {"q": q, "k": q, "v": q, "o": q}
    for configs, changes, message in [
        (attnjit.Config(), {"o": None}, "o is missing"),
        (attnjit.Config(), {"k": ("f16", (1, 8, 3, 32))}, "must divide"),
        (attnjit.Config(), {"k": ("f7", q[1])}, "f7"),
        (attnjit.Config(), {"slots": q}, "no tensor named 'slots'"),
        ([], {}, "needs a configuration"),
    ]:
        with pytest.raises(attnjit.UsageError, match=message):
            attnjit.warm(configs, call | changes, "cpu")
    with pytest.raises(TypeError, match="k must be a pair"):
        attnjit.warm(attnjit.Config(), call | {"k": (1, 8, 2, 32)}, "cpu")
