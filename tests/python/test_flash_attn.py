"""The stand-ins for flash-attn's functions."""

import inspect
from types import SimpleNamespace

import pytest
import torch
from attnjit import flash_attn as v2
from attnjit import flash_attn_interface as v3
from attnjit.flash_attn import bert_padding
from attnjit.flash_attn import cute as v4
from reference import assert_near, assert_same_function, causal, exact, inputs


def test_the_versions_keep_their_own_order_and_names():
    def names(function):
        return list(inspect.signature(function).parameters)

    assert names(v2.flash_attn_func)[3:7] == ["dropout_p", "softmax_scale", "causal", "window_size"]
    assert names(v3.flash_attn_func)[3:7] == ["softmax_scale", "causal", "qv", "q_descale"]
    assert names(v2.flash_attn_with_kvcache).index("block_table") == 10
    assert names(v3.flash_attn_with_kvcache).index("page_table") == 11


def test_every_form_gives_the_same_attention(device):
    qkv = torch.randn(2, 40, 3, 2, 32, device=device, dtype=torch.float16, requires_grad=True)
    q, k, v = qkv.unbind(2)
    packed = qkv.flatten(0, 1)
    boundaries = torch.tensor([0, 40, 80], device=device, dtype=torch.int32)
    lengths = boundaries, boundaries, 40, 40
    for call in (
        lambda: v2.flash_attn_func(q, k, v, 0.0, 0.3, True),
        lambda: v2.flash_attn_kvpacked_func(q, qkv[:, :, 1:], 0.0, 0.3, True),
        lambda: v2.flash_attn_qkvpacked_func(qkv, 0.0, 0.3, window_size=(-1, 0), return_attn_probs=True)[0],
        lambda: v2.flash_attn_varlen_func(*packed.unbind(1), *lengths, 0.0, 0.3, True),
        lambda: v2.flash_attn_varlen_kvpacked_func(packed[:, 0], packed[:, 1:], *lengths, 0.0, 0.3, True),
        lambda: v2.flash_attn_varlen_qkvpacked_func(packed, boundaries, 40, 0.0, 0.3, True),
        lambda: v3.flash_attn_func(q, k, v, 0.3, True),
        lambda: v3.flash_attn_qkvpacked_func(qkv.flatten(2, 3), 0.3, True, num_heads_q=2),
        lambda: v3.flash_attn_varlen_func(*packed.unbind(1), *lengths, None, None, 0.3, True),
    ):
        assert_same_function(call().view(q.shape), exact(q, k, v, mask=causal, scale=0.3)[0], [qkv])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_errors_keep_to_the_rule_of_flash_attn(device, dtype):
    leaves = inputs(device, 130, 130, kv_heads=4, head_dim=64, dtype=dtype)
    q, k, v = (x.transpose(1, 2) for x in leaves)
    plain = ((q / 8 @ k.mT).softmax(-1) @ v).transpose(1, 2)
    direction = torch.randn_like(plain)
    outputs = v2.flash_attn_func(*leaves), plain, exact(*leaves)[0]
    results = ([o, *torch.autograd.grad(o, leaves, direction.to(o.dtype))] for o in outputs)
    for times, ours, theirs, wanted in zip((2, 3, 3, 3), *results, strict=True):
        assert (ours - wanted).abs().max() <= times * (theirs - wanted).abs().max()


@pytest.mark.parametrize("version", [v2, v3])
@torch.no_grad()
def test_a_cache_is_appended_to_with_rotation(device, version):
    q, k, v = inputs(device, queries=3)
    turns = torch.polar(torch.ones(40, 16), torch.rand(40, 16) * 6).to(device)

    def rotated(x):
        return (
            torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (16, 2))) * turns[-x.shape[1] :, None])
            .flatten(-2)
            .half()
        )

    caches = [torch.cat([x.flip(0), x], dim=1) for x in (rotated(k), v)]
    for cache in caches:
        cache[:, 37:] = torch.nan
    rotary = {"rotary_cos": turns.real.half(), "rotary_sin": turns.imag.half()}
    order = torch.tensor([1, 0], device=device, dtype=torch.int32)
    o = version.flash_attn_with_kvcache(
        q, *caches, k[:, 37:], v[:, 37:], cache_seqlens=37, cache_batch_idx=order, causal=True, **rotary
    )
    assert_near(o, exact(rotated(q), rotated(k), v, mask=causal)[0])
    assert torch.equal(caches[1][:, :40], v.flip(0))


@torch.no_grad()
def test_pages_and_combining(device):
    q, k, v = inputs(device, keys=32)
    wanted = exact(q, k, v)[0]
    steps = torch.arange(3, device=device, dtype=torch.int32)
    pools, table = [x.view(4, 16, 2, 32) for x in (k, v)], torch.arange(4, device=device).view(2, 2)
    assert_near(
        v2.flash_attn_varlen_func(q.flatten(0, 1), *pools, 40 * steps, 32 * steps, 40, 32, block_table=table).view(
            q.shape
        ),
        wanted,
    )
    parts = [
        v3.flash_attn_with_kvcache(q, *pools, page_table=table[:, n, None], return_softmax_lse=True) for n in (0, 1)
    ]
    o, lse = (torch.stack(each).float() for each in zip(*parts, strict=True))
    assert_near(v3.flash_attn_combine(o, lse.mT, out_dtype=torch.float16)[0], wanted)


@pytest.mark.parametrize("version", [v2, v3])
@torch.no_grad()
def test_an_append_past_the_end_is_refused_before_anything_is_written(version):
    new, *caches = inputs("cpu", queries=2, keys=16, heads=2)
    before = caches[0].clone()
    pages = {"block_table" if version is v2 else "page_table": torch.tensor([[0], [1]])}
    rotary = {"rotary_cos": torch.ones(8, 16).half(), "rotary_sin": torch.zeros(8, 16).half()}
    for arguments, message in [
        ({"cache_seqlens": 15}, "has 17, but the cache has room for 16"),
        ({"cache_seqlens": 2**32}, "room for 16"),
        ({"cache_seqlens": torch.tensor([3, 2**31 - 1], dtype=torch.int32)}, "room for 16"),
        ({"cache_seqlens": 15, **pages}, "room for 16"),
        ({"cache_seqlens": 7, **rotary}, "rotary_cos has 8 positions"),
    ]:
        with pytest.raises(ValueError, match=message):
            version.flash_attn_with_kvcache(new, *caches, new, new, causal=True, **arguments)
    assert torch.equal(caches[0], before)
    version.flash_attn_with_kvcache(new, *caches, new, new, cache_seqlens=14)
    assert torch.equal(caches[0][:, 14:], new)


def test_a_lone_split_is_zero_where_it_saw_no_key(device):
    o, lse = torch.randn(1, 1, 3, 2, 32, device=device), torch.randn(1, 1, 3, 2, device=device)
    o[0, 0, 1], lse[0, 0, 1] = torch.nan, -torch.inf
    got, got_lse = v3.flash_attn_combine(o, lse)
    assert torch.equal(got, o[0].nan_to_num(0))
    assert torch.equal(got_lse, lse[0])


@pytest.mark.parametrize("version", [v2, v3])
@pytest.mark.parametrize("order", [None, [1, 0]])
@torch.no_grad()
def test_the_padding_before_a_cache_is_skipped(device, version, order):
    q, k, v = inputs(device, queries=2)
    pads, ends = (torch.tensor(each, device=device, dtype=torch.int32) for each in ([5, 19], [38, 30]))
    caches = [k.clone(), v.clone()]
    for cache in caches:
        cache[0, :5] = cache[1, :19] = torch.nan
    new = [torch.stack([x[0, 38:], x[1, 30:32]]) for x in (k, v)]
    options = {"cache_seqlens": ends, "cache_leftpad": pads, "causal": True}
    if order:
        caches = [cache.flip(0) for cache in caches]
        options["cache_batch_idx"] = torch.tensor(order, device=device, dtype=torch.int32)
    o = version.flash_attn_with_kvcache(q, *caches, *new, **options)
    for b, rows in enumerate([slice(5, 40), slice(19, 32)]):
        assert_near(o[b, None], exact(q[b, None], k[b, None, rows], v[b, None, rows], mask=causal)[0])


def test_queries_in_use_and_a_margin(device):
    q, k, v = inputs(device)
    steps = torch.tensor([0, 40, 80], device=device, dtype=torch.int32)
    used = torch.tensor([25, 25], device=device, dtype=torch.int32)
    packed = (x.flatten(0, 1) for x in (q, k, v))
    o = v3.flash_attn_varlen_func(*packed, steps, steps, 40, 40, used, causal=True, sm_margin=2).view(q.shape)
    assert not o[:, 25:].any()
    assert_same_function(o[:, :25], exact(q[:, :25], k, v, mask=causal)[0], [q, k, v])
    with pytest.raises(ValueError, match="multiprocessor_margin is 1000"):
        v3.flash_attn_func(q, k, v, sm_margin=1000)


@pytest.mark.parametrize("packed", [False, True])
@torch.no_grad()
def test_rotary_seqlens_moves_the_rotation_but_not_the_rows(device, packed):
    q, k, v = inputs(device, queries=3, keys=3)
    angles = torch.rand(20, 16, device=device) * 6
    starts = torch.tensor([7, 12], device=device, dtype=torch.int32)
    steps = torch.tensor([0, 3, 6], device=device, dtype=torch.int32) if packed else None
    caches = [torch.zeros(2, 8, 2, 32, device=device, dtype=torch.float16) for _ in "kv"]
    new_q, new_k, new_v = (x.flatten(0, 1) if packed else x for x in (q, k, v))
    options = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "rotary_seqlens": starts, "causal": True}
    v3.flash_attn_with_kvcache(
        new_q, *caches, new_k, new_v, cache_seqlens=2, cu_seqlens_q=steps, cu_seqlens_k_new=steps, **options
    )
    turns = torch.polar(torch.ones_like(angles), angles)[starts[:, None] + torch.arange(3, device=device), None]
    wanted = torch.view_as_real(torch.view_as_complex(k.float().unflatten(-1, (16, 2))) * turns).flatten(-2)
    assert_near(caches[0][:, 2:5], wanted)


@pytest.mark.parametrize("packed", [False, True])
def test_the_returned_weights_show_what_dropout_removed(device, packed):
    q, k, v = inputs(device, 20, 150)
    steps = torch.arange(3, device=device, dtype=torch.int32)
    options = {"dropout_p": 0.25, "causal": True, "return_attn_probs": True}
    if packed:
        rows = (x.flatten(0, 1) for x in (q, k, v))
        o, _, signed = v2.flash_attn_varlen_func(*rows, 20 * steps, 150 * steps, 20, 150, **options)
    else:
        o, _, signed = v2.flash_attn_func(q, k, v, **options)
    assert signed.shape == (2, 4, 128, 256)
    identity = torch.eye(150, device=device)[:, None].expand(2, 150, 2, 150)
    weights, signed = exact(q, k, identity, mask=causal)[0].transpose(1, 2), signed[:, :, :20, :150]
    assert_near(signed.abs(), weights)
    wanted = (weights * (signed > 0) / 0.75) @ v.double().repeat_interleave(2, 2).transpose(1, 2)
    assert_same_function(o.view(q.shape), wanted.transpose(1, 2), [q, k, v])


@pytest.mark.parametrize("compiled", [False, True])
def test_the_lower_functions_are_the_two_passes(device, compiled):
    q, k, v = inputs(device)
    do = torch.randn_like(q)
    options = 0.2, True, 9, -1, 5.0

    def version_2():
        o, lse, _, _ = v2._flash_attn_forward(q, k, v, 0.0, *options, None, False)
        gradients = [torch.empty_like(x) for x in (q, k, v)]
        return o, gradients, v2._flash_attn_backward(do, q, k, v, o, lse, *gradients, 0.0, *options, None, False)

    def version_3():
        o, lse, *_ = v3._flash_attn_forward(q, k, v, softmax_scale=0.2, causal=True, window_size_left=9, softcap=5.0)
        gradients = [torch.empty_like(x) for x in (q, k, v)]
        return o, gradients, v3._flash_attn_backward(do, q, k, v, o, lse, *[None] * 6, *gradients, *options)

    wanted = exact(q, k, v, lambda s, *_: 5 * (s / 5).tanh(), lambda b, h, q, kv: (kv <= q) & (q - kv <= 9), 0.2)[0]
    for both in (version_2, version_3):
        o, gradients, sums = (torch.compile(both, fullgraph=True, backend="aot_eager") if compiled else both)()
        wanted_gradients = torch.autograd.grad(wanted, (q, k, v), do.double(), retain_graph=True)
        for pair in zip([o, *gradients], [wanted, *wanted_gradients], strict=True):
            assert_near(*pair)
        assert_near(sums[..., :40], (wanted * do).sum(-1).mT, 3e-3)


def test_the_lower_backward_finds_the_mask_of_dropout(device):
    q, k, v = (x.flatten(0, 1) for x in inputs(device))
    steps = torch.tensor([0, 25, 80], device=device, dtype=torch.int32)
    options, do = (steps, steps, 55, 55, 0.3, 0.2, True), torch.randn_like(q)
    o, lse, _, state = v2._flash_attn_varlen_forward(q, k, v, *options)
    dv = torch.empty_like(v)
    v2._flash_attn_varlen_backward(do, q, k, v, o, lse, None, None, dv, *options, -1, -1, 0.0, None, False, state)
    # The output is linear in v, so these two sums are equal only if both passes drop the same weights.
    assert_near((dv.float() * v).sum((0, 2)), (do.float() * o).unflatten(1, (2, 2)).sum((0, 2, 3)), 1e-2)


def test_padding_is_removed_and_put_back():
    x = torch.randn(2, 4, 3, requires_grad=True)
    used, unused = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1]]), torch.tensor([[0, 0, 1, 0], [0, 0, 0, 0]])
    packed, places, boundaries, longest, lengths = bert_padding.unpad_input(x, used, unused)
    assert (boundaries.tolist(), longest, lengths.tolist()) == ([0, 3, 6], 3, [2, 3])
    assert boundaries.dtype == lengths.dtype == torch.int32
    kept = (used + unused)[..., None].expand_as(x)
    padded = bert_padding.pad_input(packed, places, 2, 4)
    assert torch.equal(padded, x * kept)
    assert torch.equal(torch.autograd.grad(padded.sum(), x)[0], kept.float())
    joined = bert_padding.unpad_input_for_concatenated_sequences(x, torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]]))
    assert (joined[1].tolist(), joined[2].tolist(), joined[3]) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)


def test_the_functions_of_version_4_get_rows_and_lengths(device):
    q, k, v = inputs(device, 24, 40)
    table = torch.randn(24, device=device, requires_grad=True)

    def score_mod(score, b, h, row, kv, lengths, tensors, scalars):
        return score + tensors[0][row] * kv / lengths.seqlen_k * scalars[0]

    o, _ = v4.flash_attn_func(q, k, v, causal=True, score_mod=score_mod, aux_tensors=[table], aux_scalars=[3])
    wanted = exact(q, k, v, lambda s, b, h, q, kv: s + table[q - 16] * kv / 40 * 3, causal)[0]
    assert_same_function(o, wanted, [q, k, v, table])

    counts, indices = (torch.tensor([[x]], device=device, dtype=torch.int32) for x in ([1, 2], [[0, 0], [4, 1]]))
    blocks = SimpleNamespace(mask_block_cnt=counts, mask_block_idx=indices, block_size=(16, 8))
    blocks.full_block_cnt = blocks.full_block_idx = None
    o, _ = v4.flash_attn_func(q, k, v, mask_mod=lambda b, h, row, kv, *_: kv != row, block_sparse_tensors=blocks)

    def visible(b, h, q, kv):
        return (kv != q - 16) & torch.where(q < 32, kv < 8, (kv // 8 == 4) | (kv // 8 == 1))

    assert_same_function(o, exact(q, k, v, mask=visible)[0], [q, k, v])


@pytest.mark.parametrize("hints", [{}, {"max_seqlen_q": 40, "max_seqlen_k": 40}])
def test_version_4_takes_packed_lists_of_blocks(device, hints):
    q, k, v = inputs(device, queries=60, keys=60, batch=1)

    def integers(*values):
        return torch.tensor(values, device=device, dtype=torch.int32)

    # The sequences have 40 and 20 rows, so 3 x 3 and 2 x 2 blocks.
    blocks = SimpleNamespace(cu_total_m_blocks=integers(0, 3, 5), cu_block_idx_offsets=integers(0, 9, 13))
    blocks.mask_block_cnt = integers([1, 2, 1, 1, 1])
    blocks.mask_block_idx = integers([2, 9, 9, 0, 1, 9, 1, 9, 9, 1, 9, 0, 9])
    blocks.full_block_cnt, blocks.full_block_idx, blocks.block_size = None, None, (16, 16)
    packed = {"cu_seqlens_q": integers(0, 40, 60), "cu_seqlens_k": integers(0, 40, 60)}
    o, _ = v4.flash_attn_varlen_func(q[0], k[0], v[0], block_sparse_tensors=blocks, **packed, **hints)

    visible = torch.zeros(60, 60, device=device, dtype=torch.bool)
    visible[:16, 32:40] = visible[16:32, :32] = visible[32:40, 16:32] = visible[40:56, 56:] = visible[56:, 40:56] = True
    assert_same_function(o[None], exact(q, k, v, mask=lambda b, h, row, kv: visible[row, kv])[0], [q, k, v])


def in_mxfp8(x):
    """Returns e4m3 numbers, their random scales in version 4's order, and the values that the two stand for."""
    batch, rows, heads, columns = x.shape
    exponents = torch.randint(-2, 2, (batch, rows, heads, -(-columns // 32)))
    tiles = torch.zeros(batch, heads, -(-rows // 128), -(-columns // 128), 32, 4, 4, dtype=torch.uint8)
    for row in range(rows):
        for group in range(exponents.shape[3]):
            tiles[:, :, row // 128, group // 4, row % 32, row % 128 // 32, group % 4] = (
                exponents[:, row, :, group] + 127
            )
    narrow = x.to(torch.float8_e4m3fn)
    factors = exponents.exp2().repeat_interleave(32, 3)[..., :columns].to(x.device)
    return narrow, tiles.view(torch.float8_e8m0fnu).to(x.device), narrow.float() * factors


@torch.no_grad()
def test_version_4_takes_the_block_scales_of_mxfp8(device):
    q, k, v = inputs(device, queries=40, keys=150, head_dim=64, dtype=torch.bfloat16)
    (q8, of_q, real_q), (k8, of_k, real_k) = in_mxfp8(q), in_mxfp8(k)
    v8, of_v, real_v = in_mxfp8(v.transpose(1, 3))
    v8, real_v = v8.transpose(1, 3), real_v.transpose(1, 3)
    for given, scales, meant in ((v, (), v), (v8, (of_v,), real_v), (v8, (of_v, v), v)):
        o, _ = v4.flash_attn_func(q8, k8, given, scales=v4.BlockScales(of_q, of_k, *scales))
        assert_near(o, exact(real_q, real_k, meant)[0])
    with pytest.raises(ValueError, match=r"scales\.q must have 4096 elements"):
        v4.flash_attn_func(q8, k8, v, scales=v4.BlockScales(of_q[0], of_k))


@torch.no_grad()
def test_version_3_appends_to_a_packed_cache(device):
    q, new_k, new_v = inputs(device, queries=2, keys=2)
    _, k, v = (x[0] for x in inputs(device, keys=30, batch=1))
    wanted_k, wanted_v = k.clone(), v.clone()
    wanted_k[[7, 8, 28, 29]], wanted_v[[7, 8, 28, 29]] = new_k.flatten(0, 1), new_v.flatten(0, 1)
    boundaries, used = (torch.tensor(x, device=device, dtype=torch.int32) for x in ([0, 12, 30], [7, 16]))
    o = v3._flash_attn_forward(q, k, v, new_k, new_v, cu_seqlens_k=boundaries, seqused_k=used)[0]
    assert torch.equal(k, wanted_k)
    assert torch.equal(v, wanted_v)
    for b, rows in enumerate((slice(0, 9), slice(12, 30))):
        assert_near(o[b, None], exact(q[b, None], k[None, rows], v[None, rows])[0])
    if k.is_cpu:
        with pytest.raises(ValueError, match="longer than cu_seqlens_k has room for"):
            v3._flash_attn_forward(q, k, v, new_k, new_v, cu_seqlens_k=boundaries, seqused_k=used + 1)


@torch.no_grad()
def test_hints_leave_the_result_as_it_is(device):
    q, k, v = inputs(device, queries=1)
    lengths = torch.tensor([40, 40], dtype=torch.int32, device=device)
    hints = {"scheduler_metadata": v3.get_scheduler_metadata(2, 1, 40, 4, 2, 32, lengths), "pack_gqa": False}
    o = v3.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, rotary_seqlens=lengths, num_splits=-1, **hints)
    assert_near(o, exact(q, k, v)[0])


@torch.no_grad()
def test_a_cache_may_hold_more_sequences_than_the_batch(device):
    new, k, v = inputs(device, queries=1, heads=2, batch=3)
    before, new = k.clone(), new[:2]
    o = v2.flash_attn_with_kvcache(new, k, v, new, new, cache_seqlens=5)
    before[:2, 5:6] = new
    assert torch.equal(k, before)
    assert_near(o, exact(new, k[:2, :6], v[:2, :6])[0])


@torch.no_grad()
def test_cache_batch_idx_picks_rows_of_the_page_table(device):
    q, k, v = inputs(device, queries=1, keys=16, batch=4)
    table, rows = (torch.tensor(x, dtype=torch.int32, device=device) for x in ([[0, 1], [3, 2]], [1]))
    o = v3.flash_attn_with_kvcache(q[:1], k, v, cache_seqlens=32, page_table=table, cache_batch_idx=rows)
    assert_near(o, exact(q[:1], *(x[[3, 2]].view(1, 32, 2, 32) for x in (k, v)))[0])
