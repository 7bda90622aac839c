"""Planned serving calls under graph capture, where the lengths change and the kernels of successive calls overlap."""

import pytest
import torch
from attnjit.torch import attention

SEQUENCES, TOKENS, CAPACITY, HEADS, KV_HEADS, HEAD_DIM = 24, 320, 8192, 6, 2, 128


def paged_cache(device, page_size):
    pages = SEQUENCES * CAPACITY // page_size
    k, v = torch.randn(2, pages, page_size, KV_HEADS, HEAD_DIM, device=device, dtype=torch.bfloat16)
    return k, v, torch.randperm(pages, device=device, dtype=torch.int32).view(SEQUENCES, -1)


def captured(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result


def exact_rows(q, k, v, starts, lengths):
    """Causal attention in float64 for packed queries, on keys that are [sequences, capacity, heads, head_dim]."""
    o = torch.zeros_like(q, dtype=torch.float64)
    for sequence, (first, end, keys) in enumerate(zip(starts, starts[1:], lengths, strict=False)):
        own_k, own_v = (x[sequence, :keys].double().repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q[first:end].double(), own_k) * HEAD_DIM**-0.5
        scores += torch.full_like(scores, -torch.inf).triu(keys - (end - first) + 1)
        o[first:end] = torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), own_v)
    return o


@pytest.mark.parametrize(
    ("page_size", "options", "replays"),
    [(16, {}, 1000), (1, {"batch_invariant": True}, 100), (16, {"schedule": "kind=cooperative"}, 100)],
    ids=["default", "invariant", "cooperative"],
)
def test_one_graph_is_right_for_any_lengths(gpu, page_size, options, replays):
    k, v, table = paged_cache(gpu, page_size)
    dense_k, dense_v = (x[table].flatten(1, 2) for x in (k, v))
    q = torch.randn(TOKENS, HEADS, HEAD_DIM, device=gpu, dtype=torch.bfloat16)
    starts, lengths = (torch.zeros(SEQUENCES + n, device=gpu, dtype=torch.int32) for n in (1, 0))
    tensors = {"page_table": table, "cu_seqlens_q": starts, "seqlens_k": lengths}
    graph, o = captured(lambda: attention(q, k, v, causal=True, **tensors, **options))
    for _ in range(replays):
        queries = torch.randint(0, 4, (SEQUENCES,))
        queries[torch.randint(SEQUENCES, ())] = torch.randint(TOKENS - 3 * SEQUENCES, ())
        starts[1:] = queries.cumsum(0)
        lengths.copy_(CAPACITY ** (torch.rand(SEQUENCES) * torch.rand(()) ** 0.2) - 1)
        o.fill_(torch.nan)
        graph.replay()
        wanted = exact_rows(q, dense_k, dense_v, starts.tolist(), lengths.tolist())
        assert ((o - wanted).norm(dim=-1) <= 1e-2 * wanted.norm(dim=-1)).all()


def test_lengths_that_the_kernel_just_before_writes_are_planned_for(gpu):
    k, v, table = paged_cache(gpu, 16)
    q = torch.randn(SEQUENCES, HEADS, HEAD_DIM, device=gpu, dtype=torch.bfloat16)
    tensors = {"page_table": table, "cu_seqlens_q": torch.arange(SEQUENCES + 1, device=gpu, dtype=torch.int32)}
    # A slow call lets the next kernel start at once, and ends by writing zeros and ones. Read as integers, those are
    # lengths of nothing and of more than the page table holds.
    idle_q, idle_k, chosen = (torch.zeros(1, n, 1, 32, device=gpu, dtype=torch.bfloat16) for n in (1, 8192, 8192))
    written = torch.zeros(1, 1, 1, 32, device=gpu)
    lengths = written.view(torch.int32).flatten()[:SEQUENCES]

    def call():
        attention(idle_q, idle_k, chosen, out=written, schedule="splits=1")
        return attention(q, k, v, causal=True, seqlens_k=lengths, **tensors)

    graph, o = captured(call)
    for _ in range(20):
        chosen[:] = torch.rand(32, device=gpu) < 0.3
        graph.replay()
        assert lengths.bool().tolist() == chosen[0, 0, 0, :SEQUENCES].bool().tolist()
        assert torch.equal(o, attention(q, k, v, causal=True, seqlens_k=lengths.clone(), **tensors))
