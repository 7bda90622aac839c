"""The stand-in for FlexAttention, beside PyTorch's own."""

import inspect
import random

import pytest
import torch
from attnjit import flex
from reference import assert_near, assert_same_function, causal, counting, exact, inputs
from torch.nn.attention import flex_attention as theirs

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")

LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices", "q_indices", "full_q_indices")


def heads_first(device, *sizes, **more):
    return [x.detach().transpose(1, 2).contiguous().requires_grad_() for x in inputs(device, *sizes, **more)]


def by_rows(q, k, v, score=None, mask=None, scale=None):
    """Returns the exact o and lse for tensors and functions as FlexAttention takes them."""
    shift = k.shape[2] - q.shape[2]
    o, lse = exact(
        *(x.transpose(1, 2).expand(len(q), -1, -1, -1) for x in (q, k, v)),
        score and (lambda s, b, h, q, kv: score(s, b, h, q - shift, kv)),
        mask and (lambda b, h, q, kv: mask(b, h, q - shift, kv)),
        scale,
    )
    return o.transpose(1, 2), lse


def test_the_signatures_are_pytorchs():
    for name in ("flex_attention", "create_block_mask"):
        ours, wanted = (inspect.signature(getattr(module, name)).parameters.values() for module in (flex, theirs))
        assert [(x.name, x.kind, x.default) for x in ours] == [(x.name, x.kind, x.default) for x in wanted]


@pytest.mark.parametrize("size", [16, (32, 16), (16, 24), 128])
def test_a_block_mask_is_the_one_that_pytorch_makes(device, size):
    documents = torch.arange(200, device=device) // 45

    def mask(b, h, q, kv):
        return (documents[q] == documents[kv]) | (kv < 20 * b + 50 * h)

    ours, wanted = (module.create_block_mask(mask, 2, 3, 150, 200, device, size) for module in (flex, theirs))
    assert (ours.shape, ours.BLOCK_SIZE) == (wanted.shape, wanted.BLOCK_SIZE)
    for name in LISTS:
        assert torch.equal(getattr(ours, name), getattr(wanted, name))


@pytest.mark.parametrize("seed", range(16))
def test_random_arguments(device, seed):
    draw = random.Random(seed)
    queries, keys, grouped = draw.randint(1, 70), draw.randint(9, 70), draw.random() < 0.5
    dtype = draw.choice([torch.float16, torch.bfloat16, torch.float32])
    q, k, v = heads_first(device, queries, keys, kv_heads=2 if grouped else 4, dtype=dtype)
    table = torch.randn(4, 70, device=device, requires_grad=True)
    score = draw.choice([None, lambda s, b, h, q, kv: s + table[h, q] * table[b, kv]])
    mask = draw.choice([None, causal, lambda b, h, q, kv: ((q + kv * b + h) % 7 < 3) | (kv == 5)])
    make, size = draw.choice([flex, theirs]).create_block_mask, draw.choice([16, (32, 8), 128])
    blocks = mask and make(mask, 2, 4, queries, keys, device, size)
    shared = (k[:1], v[:1]) if blocks is not None and draw.random() < 0.3 else (k, v)
    scale, options = draw.choice([None, 0.3]), draw.choice([None, {"BLOCK_M": 32}])
    o, aux = flex.flex_attention(
        q, *shared, score, blocks, scale, grouped, kernel_options=options, return_aux=flex.AuxRequest(lse=True)
    )
    assert o.is_contiguous()
    wanted, lse = by_rows(q, *shared, score, mask, scale)
    leaves = [q, k, v, table] if score else [q, k, v]
    assert_same_function((o + aux.lse[..., None] / 4).to(dtype), wanted + lse[..., None] / 4, leaves)


def test_the_results_are_those_of_pytorchs_function(device):
    q, k, v = (x.detach() for x in heads_first(device, 24, 40, dtype=torch.float32))
    arguments = (
        lambda s, b, h, q, kv: s.tanh() * 3 + q / 9,
        theirs.create_block_mask(lambda b, h, q, kv: kv < q - 2, None, None, 24, 40, device),
    )
    options = {"enable_gqa": True, "return_aux": flex.AuxRequest(lse=device == "cuda", max_scores=device == "cuda")}
    ours, wanted = (module.flex_attention(q, k, v, *arguments, **options) for module in (flex, theirs))
    torch.testing.assert_close(ours, wanted, atol=2e-3, rtol=1e-3)


def test_the_largest_scores_can_be_asked_for(device):
    q, k, v = heads_first(device, 24, 40, kv_heads=4)
    blocks, request = flex.create_block_mask(causal, 1, 1, 24, 40, device), flex.AuxRequest(max_scores=True)
    _, aux = flex.flex_attention(q, k, v, lambda s, b, h, q, kv: s - kv, blocks, 0.5, return_aux=request)
    keys = torch.arange(40, device=device)
    scores = (q.double() @ k.double().mT / 2 - keys).masked_fill(keys > keys[:24, None], -torch.inf)
    assert aux.lse is None
    assert_near(aux.max_scores, scores.amax(-1))


def test_a_block_mask_may_be_written_by_hand_and_changed(device):
    q, k, v = heads_first(device, 32, 48, kv_heads=4)
    counts, indices = (torch.tensor([[x]], device=device, dtype=torch.int32) for x in ([1, 2], [[1, 0, 0], [2, 0, 0]]))
    blocks = flex.BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=16)
    for first in (1, 2):
        indices[0, 0, 0, 0] = first
        wanted = by_rows(q, k, v, mask=lambda b, h, q, kv, n=first: torch.where(q < 16, kv // 16 == n, kv // 16 != 1))
        assert_near(flex.flex_attention(q, k, v, block_mask=blocks), wanted[0])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_it_compiles_whole(device, backend):
    torch.compiler.reset()
    table = torch.randn(4, 200, device=device, requires_grad=True)
    chosen = torch.tensor([[0, n] for n in range(9)], device=device, dtype=torch.uint8)

    def score(s, b, h, q, kv):
        return torch.nn.functional.gelu(s) + table[h, q - kv + 100]

    @torch.compile(fullgraph=True, backend=backend)
    def attend(q, k, v, blocks):
        return flex.flex_attention(q, k, v, score, blocks, enable_gqa=True, return_lse=True)

    def reaching(reach):
        return lambda b, h, q, kv: (chosen[q // 8] == (kv // 8)[..., None]).any(-1) | (kv == q - reach)

    for length, reach in ((40, 9), (56, 20), (70, 31)):
        mask = reaching(reach)
        make = torch.compile(flex.create_block_mask, fullgraph=True, backend="aot_eager")
        leaves = heads_first(device, length, length)
        with counting(forward=1, backward=1):
            o, _ = attend(*leaves, make(mask, None, None, length, length, device, 16))
            assert_same_function(o, by_rows(*leaves, score, mask)[0], [*leaves, table])


def test_mistakes_are_named():
    q, k, v = heads_first("cpu")
    with pytest.raises(ValueError, match="set enable_gqa"):
        flex.flex_attention(q, k, v)
    with pytest.raises(ValueError, match="made for 64 queries and 64 keys, but the call has 40 and 40"):
        flex.flex_attention(q, k, v, None, flex.create_block_mask(causal, 1, 1, 64, 64, "cpu"), enable_gqa=True)
