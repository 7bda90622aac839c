"""Random combinations of the arguments that each version of flash-attn takes, against plain PyTorch.

The reference works on one sequence at a time, from lists of each sequence's rows. The draws lay those out as the
function under test takes them.
"""

import os
import random
from itertools import accumulate

import pytest
import torch
from attnjit import flash_attn as v2
from attnjit import flash_attn_interface as v3
from attnjit.flash_attn import cute as v4
from reference import TOLERANCE, assert_near

DRAWS = range(int(os.environ.get("ATTNJIT_TEST_DRAWS", "25")))
FP8 = torch.float8_e4m3fn


class Draw(random.Random):
    """One call's sizes and options. `options` has the keywords for the function, and the reference reads them too."""

    def __init__(self, seed, version, device, may_be_fp8=False):
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))
        self.version, self.device, self.batch = version, device, self.randint(1, 3)
        self.kv_heads = self.choice([1, 2])
        self.heads = self.kv_heads * self.choice([1, 2, 3])
        self.dtype = self.choice([torch.float16, torch.bfloat16] + [FP8] * (may_be_fp8 and version is not v2))
        self.head_dim = self.head_dim_v = self.choice([32, 64] if self.dtype == FP8 else [32, 40, 64])
        self.has_qv = version is not v2 and self.dtype != FP8 and self.random() < 0.2
        if self.has_qv:
            self.head_dim_v = self.choice([96, 256, 512])
        self.options = {}
        self.maybe(softmax_scale=0.2, causal=True, softcap=self.choice([0.0, 1.5]))
        self.maybe(window_size=(self.choice([-1, 0, 7, 500]), self.choice([-1, 0, 5])))
        if version is v2:
            self.maybe(
                alibi_slopes=torch.rand(self.choice([(self.heads,), (self.batch, self.heads)]), device=device) / 4
            )
        else:
            self.maybe(num_splits=self.choice([0, 1, 3, 200]), pack_gqa=self.random() < 0.5)
        if version is v3:
            self.maybe(attention_chunk=self.choice([0, 12]), sm_margin=1)
        if version is v4:
            self.maybe(learnable_sink=torch.randn(self.heads, device=device).bfloat16())
        if self.dtype == FP8 and version is v3:
            self.maybe(**{f"{x}_descale": torch.rand(self.batch, self.kv_heads, device=device) + 0.5 for x in "qkv"})

    def maybe(self, **options):
        self.options |= {name: value for name, value in options.items() if self.random() < 0.4}

    def lengths(self, low, high, equal):
        return [self.randint(low, high)] * self.batch if equal else [self.randint(low, high) for _ in range(self.batch)]

    def ints(self, values):
        return torch.tensor(list(values), dtype=torch.int32, device=self.device)

    def rows(self, lengths, heads, columns, packed):
        """Returns a random tensor with these sequences, and its cu_seqlens if it is packed."""
        x = torch.randn(sum(lengths), heads, columns, device=self.device).to(self.dtype)
        if packed:
            return x, self.ints(accumulate(lengths, initial=0))
        return x.unflatten(0, (len(lengths), -1)), None

    def queries(self, lengths, packed):
        q, boundaries = self.rows(lengths, self.heads, self.head_dim, packed)
        if self.has_qv:
            self.options["qv"] = self.rows(lengths, self.heads, self.head_dim_v, packed)[0] / 2
        return q, boundaries

    def keys(self, lengths, packed):
        k, boundaries = self.rows(lengths, self.kv_heads, self.head_dim, packed)
        return k, self.rows(lengths, self.kv_heads, self.head_dim_v, packed)[0], boundaries

    def reference(self, b, q, k, v, qv):
        """Returns the o and lse of sequence `b`."""
        option = self.options.get
        q, k, v = (x.double() for x in (q, k, v))
        k, v = (x.repeat_interleave(self.heads // self.kv_heads, 1) for x in (k, v))
        descales = (option(f"{x}_descale", torch.ones(3, self.kv_heads, device=self.device))[b] for x in "qkv")
        q, k, v = (
            x * by.repeat_interleave(x.shape[1] // len(by))[:, None] for x, by in zip((q, k, v), descales, strict=True)
        )
        if qv is not None:
            q, k = torch.cat([q, qv], -1), torch.cat([k, v], -1)
        scores = torch.einsum("qhd,khd->hqk", q, k) * option("softmax_scale", q.shape[-1] ** -0.5)
        if cap := option("softcap"):
            scores = cap * (scores / cap).tanh()
        key = torch.arange(len(k), device=self.device)
        position = torch.arange(len(q), device=self.device)[:, None] + len(k) - len(q)
        if (slopes := option("alibi_slopes")) is not None:
            scores = scores - slopes.expand(self.batch, -1)[b, :, None, None] * (position - key).abs()
        left, right = option("window_size", (-1, -1))
        right = 0 if option("causal") else right
        hidden = ((left >= 0) & (key < position - left)) | ((right >= 0) & (key > position + right))
        if chunk := option("attention_chunk"):
            hidden |= key // chunk != position // chunk
        sinks = option("learnable_sink", torch.full((self.heads,), -1e9, device=self.device))
        scores = torch.cat([scores.masked_fill(hidden, -torch.inf), sinks[:, None, None].expand(-1, len(q), 1)], -1)
        return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., :-1], v), scores.logsumexp(-1)

    def compare(self, o, lse, wanted, lengths):
        """Returns o and its reference, as packed rows. `wanted` may have only the first rows of each sequence."""
        lses = sequences(lse.mT, lengths)
        for got, (_, wanted_lse) in zip(lses, wanted, strict=True):
            got = got[: wanted_lse.shape[1]].clamp(min=-1e9)
            torch.testing.assert_close(got.double(), wanted_lse.T, atol=0.05 if self.dtype == FP8 else 0.02, rtol=1e-3)
        rows = torch.cat([got[: len(each)] for got, (each, _) in zip(sequences(o, lengths), wanted, strict=True)])
        wanted_rows = torch.cat([each for each, _ in wanted])
        assert_near(rows, wanted_rows, 0.06 if self.dtype == FP8 else 2 * TOLERANCE[o.dtype])
        return rows, wanted_rows


def sequences(x, lengths):
    if x is None:
        return [None] * len(lengths)
    return x.reshape(sum(lengths), *x.shape[-1 if x.dtype == torch.float32 else -2 :]).split(lengths)


@pytest.mark.parametrize("version", [v2, v3, v4], ids=["2", "3", "4"])
@pytest.mark.parametrize("seed", DRAWS)
def test_training(device, version, seed):
    draw = Draw(seed, version, device, may_be_fp8=True)
    packed, options = draw.random() < 0.5, draw.options
    of_q, of_k = draw.lengths(2, 40, not packed), draw.lengths(3, 70, not packed)
    (q, boundaries_q), (k, v, boundaries_k) = draw.queries(of_q, packed), draw.keys(of_k, packed)
    leaves = [x.requires_grad_() for x in (q, k, v)] if draw.dtype != FP8 and not draw.has_qv else []
    used_q, used_k = of_q, of_k
    draw.maybe(deterministic=True)
    asked = {"return_lse" if version is v4 else "return_attn_probs": True}
    if packed:
        if version is not v2:
            draw.maybe(seqused_q=draw.ints(n - 1 for n in of_q), seqused_k=draw.ints(n - 2 for n in of_k))
            used_q, used_k = options.get("seqused_q", of_q), options.get("seqused_k", of_k)
        asked |= {"cu_seqlens_q": boundaries_q, "cu_seqlens_k": boundaries_k}
        o, lse, *_ = version.flash_attn_varlen_func(q, k, v, max_seqlen_q=40, max_seqlen_k=70, **asked, **options)
    else:
        o, lse, *_ = version.flash_attn_func(q, k, v, **asked, **options)

    parts = zip(
        *(sequences(x, n) for x, n in ((q, of_q), (k, of_k), (v, of_k), (options.get("qv"), of_q))), strict=True
    )
    wanted = [
        draw.reference(b, q[: used_q[b]], k[: used_k[b]], v[: used_k[b]], None if qv is None else qv[: used_q[b]])
        for b, (q, k, v, qv) in enumerate(parts)
    ]
    rows, wanted_rows = draw.compare(o, lse.mT if version is v4 and draw.has_qv else lse, wanted, of_q)
    if leaves:
        direction = torch.randn_like(rows)
        found = (torch.autograd.grad(x, leaves, direction.to(x.dtype)) for x in (rows, wanted_rows))
        for ours, theirs in zip(*found, strict=True):
            # A query that sees a single key has no gradient, so the error is judged by the size of the inputs too.
            assert (ours - theirs).float().norm() <= 2 * TOLERANCE[o.dtype] * (theirs.float().norm() + 1)


def turned(x, tables, positions, interleaved):
    if tables is None:
        return x
    pairs = tables[0].shape[1]
    order = torch.arange(2 * pairs).view(pairs, 2) if interleaved else torch.arange(2 * pairs).view(2, pairs).T
    result = x.double()
    turns = torch.complex(*(table.double()[positions, None] for table in tables))
    result[..., order] = torch.view_as_real(torch.view_as_complex(result[..., order].contiguous()) * turns)
    return result.to(x.dtype)


@pytest.mark.parametrize("version", [v2, v3], ids=["2", "3"])
@pytest.mark.parametrize("seed", DRAWS)
def test_decoding(device, version, seed):
    draw = Draw(f"decoding {seed}", version, device, may_be_fp8=True)
    options, room, appends = draw.options, 96, draw.random() < 0.7
    packs_q, packs_new = (version is v3 and draw.random() < 0.4 for _ in "qk")
    of_q = draw.lengths(1, draw.choice([1, 20]), not packs_q)
    is_alike = packs_q == packs_new and draw.random() < 0.5
    of_new = [0] * draw.batch if not appends else of_q if is_alike else draw.lengths(1, 20, not packs_new)
    q, boundaries = draw.queries(of_q, packs_q)
    if packs_q:
        options |= {"cu_seqlens_q": boundaries, "max_seqlen_q": 20}
    stored = draw.batch + draw.choice([0, 2])
    caches = draw.keys([room] * stored, False)[:2]
    held = draw.lengths(9, 70, equal=draw.random() < 0.3)
    options["cache_seqlens"] = held[0] if len(set(held)) == 1 else draw.ints(held)
    draw.maybe(cache_batch_idx=draw.ints(draw.sample(range(stored), draw.batch)))
    draw.maybe(cache_leftpad=draw.ints(draw.lengths(0, 8, False)))
    new, tables = [None, None], None
    if appends:
        *new, new_boundaries = draw.keys(of_new, packs_new)
        if packs_new:
            options["cu_seqlens_k_new"] = boundaries if is_alike else new_boundaries
        if draw.random() < 0.6:
            angles = torch.rand(room + 20, draw.choice([8, 16]), device=device) * 6
            tables = options["rotary_cos"], options["rotary_sin"] = angles.cos().to(q.dtype), angles.sin().to(q.dtype)
            draw.maybe(
                rotary_interleaved=False, **{"rotary_seqlens": draw.ints(n // 2 for n in held)} if version is v3 else {}
            )

    advances = (
        options.get("causal") or options.get("window_size", (-1, -1)) != (-1, -1) or options.get("attention_chunk")
    )
    wanted, interleaved = [], options.get("rotary_interleaved", True)
    parts = (sequences(x, n) for x, n in ((q, of_q), (new[0], of_new), (new[1], of_new), (options.get("qv"), of_q)))
    for b, (own_q, new_k, new_v, qv) in enumerate(zip(*parts, strict=True)):
        row = int(options["cache_batch_idx"][b]) if "cache_batch_idx" in options else b
        k, v = (cache[row, int(options.get("cache_leftpad", [0] * 3)[b]) : held[b]].double() for cache in caches)
        if appends:
            places = options.get("rotary_seqlens", held)[b] + torch.arange(20, device=device)
            k = torch.cat([k, turned(new_k, tables, places[: len(new_k)], interleaved).double()])
            v = torch.cat([v, new_v.double()])
            own_q = turned(own_q, tables, places[: len(own_q) if advances else 1], interleaved)
        wanted.append(draw.reference(b, own_q, k, v, qv))

    if size := draw.choice([0, 0, 1, 16, 32]):
        order = torch.randperm(stored * room // size, device=device)
        caches = [x.view(torch.uint8).view(len(order), size, draw.kv_heads, -1)[order].view(x.dtype) for x in caches]
        table = order.argsort().int().view(stored, -1)
        options["block_table" if version is v2 else "page_table"] = (
            table if "cache_batch_idx" in options else table[: draw.batch]
        )
    o, lse = version.flash_attn_with_kvcache(q, *caches, *new, return_softmax_lse=True, **options)
    draw.compare(o, lse, wanted, of_q)
