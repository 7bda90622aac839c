"""The stand-ins for FlashMLA's functions, and latent attention through FlashAttention-3's."""

import math
import random

import pytest
import torch
from attnjit import flash_attn_interface as v3
from attnjit import flash_mla
from reference import assert_near, assert_same_function, causal, exact, inputs

FP8 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def noise(*shape):
    return torch.randn(*shape).bfloat16()


def bits(x):
    return x.contiguous().view(torch.uint8)


def cache_of(size, pages=3, tokens=16):
    """Returns a random cache whose tokens have this many elements, and its rows in float32."""
    count = pages * tokens
    if size in (512, 576):
        rows = noise(count, size)
        return rows.view(pages, tokens, 1, size), rows.float()
    numbers, rope = torch.randn(count, 448 if size == 584 else 512).to(FP8), noise(count, 64)
    exponents = torch.randint(125, 129, (count, 16), dtype=torch.uint8)
    factors, parts = (exponents - 127.0).exp2(), [bits(numbers), exponents]
    if size == 656:
        factors = torch.rand(count, 4) + 0.5
        parts = [bits(numbers), bits(factors), bits(rope)]
    elif size == 584:
        factors = factors[:, :7]
        parts = [torch.cat([bits(numbers), bits(rope)], -1).view(pages, -1), exponents[:, :8].reshape(pages, -1)]
    elif size == 288:
        codes, factors = torch.randint(16, (count, 512)), (torch.rand(count, 32) / 2).to(FP8)
        numbers = E2M1[codes % 8] * (1 - codes // 8 * 2)
        parts = [(codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8), bits(factors)]
    rows = numbers.float() * factors.float().repeat_interleave(numbers.shape[1] // factors.shape[1], 1)
    return torch.cat(parts, -1).view(pages, tokens, 1, size), torch.cat([rows, rope], -1) if size > 528 else rows


def over(q, rows, scale):
    """Returns one query's o, lse and largest score for each head."""
    scores = q.double().cpu() @ rows.double().T * scale
    return scores.softmax(-1) @ rows[:, :512].double(), scores.logsumexp(-1), scores.amax(-1)


@pytest.mark.parametrize("size", [576, 656, 584, 528, 288])
@pytest.mark.parametrize("seed", range(3))
def test_sparse_decoding_reads_every_format(device, size, seed):
    draw = random.Random(seed + size)
    (cache, rows), (extra, extra_rows) = cache_of(size), cache_of(size, 2, 8)
    if draw.random() < 0.5:
        cache = torch.cat([cache, cache], 1).to(device)[:, :16]
    q, slots, extra_slots = (
        noise(2, 2, 16, rows.shape[1]),
        torch.rand(2, 2, 48).argsort()[..., :9],
        torch.rand(2, 2, 16),
    )
    slots[0, 1, 2], extra_slots = -1, extra_slots.argsort()[..., :4]
    options = {"topk_length": torch.tensor([5, 9]), "attn_sink": torch.randn(16) * 3, "softmax_scale": 0.03}
    options = {name: value for name, value in options.items() if draw.random() < 0.6}
    if draw.random() < 0.5:
        options |= {"extra_k_cache": extra, "extra_indices_in_kvcache": extra_slots}
    there = {name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in options.items()}
    metadata = flash_mla.get_mla_metadata()
    o, lse = flash_mla.flash_mla_with_kvcache(
        q.to(device), cache.to(device), None, None, 512, *metadata, indices=slots.int().to(device), **there
    )
    for b, n in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        own = slots[b, n, : options.get("topk_length", [9, 9])[b]]
        seen = torch.cat([rows[own[own >= 0]], extra_rows[extra_slots[b, n, : 4 * ("extra_k_cache" in options)]]])
        wanted, wanted_lse, _ = over(q[b, n], seen, options.get("softmax_scale", q.shape[-1] ** -0.5))
        share = (wanted_lse - options.get("attn_sink", -math.inf)).sigmoid()
        assert_near(o[b, n].cpu(), wanted * share[:, None])
        assert_near(lse[b, :, n].cpu(), wanted_lse, 3e-3)


def test_sparse_prefill_returns_the_largest_scores(device):
    (_, rows), q, lists = cache_of(576), noise(3, 16, 576), torch.rand(3, 1, 48).argsort()[..., :8].int()
    sinks = torch.tensor([math.inf, -math.inf] * 8)
    tensors = (x.to(device) for x in (q, rows.bfloat16()[:, None], lists))
    o, largest, lse = (x.cpu() for x in flash_mla.flash_mla_sparse_fwd(*tensors, 0.1, attn_sink=sinks.to(device)))
    for n in range(3):
        wanted, wanted_lse, wanted_largest = over(q[n], rows[lists[n, 0]], 0.1)
        assert_near(o[n], wanted * (sinks < 0)[:, None])
        assert_near(lse[n], wanted_lse, 1e-4)
        assert_near(largest[n], wanted_largest, 1e-4)


def test_dense_decoding_agrees_with_version_3(device):
    q, cache = noise(2, 2, 16, 576).to(device), cache_of(576, 4)[0].to(device)
    table, lengths = (torch.tensor(x, dtype=torch.int32, device=device) for x in ([[0, 1], [2, 3]], [29, 29]))
    k = cache.view(2, 32, 1, 576)[:, :29]
    wanted = exact(q, k, k[..., :512], mask=causal)[0]
    assert_near(flash_mla.flash_mla_with_kvcache(q, cache, table, lengths, 512, None, causal=True)[0], wanted)
    parts = q[..., 512:], cache[..., 512:], cache[..., :512]
    o = v3.flash_attn_with_kvcache(*parts, qv=q[..., :512], cache_seqlens=lengths, page_table=table, causal=True)
    assert_near(o, wanted)


@pytest.mark.parametrize("is_varlen", [False, True])
def test_dense_prefill_has_gradients(device, is_varlen):
    q, k, v = inputs(device, heads=2)
    steps = torch.tensor([0, 40, 80], dtype=torch.int32, device=device)
    qkv = torch.cat([q, k, v], -1).flatten(0, 1)
    o, lse = flash_mla.flash_attn_varlen_qkvpacked_func(qkv, steps, 40, 32, causal=True, is_varlen=is_varlen)
    wanted, wanted_lse = exact(q, k, v, mask=causal)
    assert_near(lse.view(2, 40, 2).mT, wanted_lse, 1e-3)
    assert_same_function(o.view(q.shape), wanted, [q, k, v])
