"""Lists of keys through PyTorch, and the manual's recipes for them."""

import re

import attnjit
import pytest
import torch
from attnjit.torch import append, attention, merge
from reference import ROOT, assert_near, assert_same_function, exact, inputs
from torch.utils.flop_counter import FlopCounterMode


def recipe(name):
    names = {"torch": torch, "attention": attention, "merge": merge, "append": append}
    for code in re.findall(r"```python\n(def .*?)```", (ROOT / "docs" / "chosen-keys.md").read_text(), re.DOTALL):
        exec(code, names)
    return names[name]


def random_lists(q, lists, entries, among):
    """Some of the entries are -1."""
    return torch.rand(*q.shape[:2], lists, among + 1, device=q.device).topk(entries, sorted=False).indices.int() - 1


def listed(lists, heads, keys, size=1):
    """The lists as a mask of the shape [batch, heads, queries, keys]."""
    named = (lists[..., None] == torch.arange(keys, device=lists.device) // size).any(-2)
    return named.repeat_interleave(heads // lists.shape[2], 2).transpose(1, 2)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_lists_give_what_their_mask_gives(device, compiled):
    q, k, v = inputs(device, queries=6, keys=90, heads=8)
    lists = random_lists(q, 2, 5, among=30)

    def call(q, k, v):
        return attention(q, k, v, key_indices=lists, index_block=3)

    got = (torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call)(q, k, v)
    assert_same_function(got, exact(q, k, v, mask=lambda *_: listed(lists, 8, 90, 3))[0], [q, k, v])


@pytest.mark.parametrize(("head_dim", "sliced"), [(576, True), (512, True), (512, False)])
@pytest.mark.parametrize("offloaded", [False, True], ids=["kept", "offloaded"])
def test_a_latent_cache_gets_the_sum_of_both_gradients(device, head_dim, sliced, offloaded):
    q, leaf, _ = inputs(device, queries=2, keys=100, heads=16, kv_heads=1, head_dim=head_dim, batch=1)
    cache, lists = leaf[0][None], random_lists(q, 1, 40, among=100)
    wanted = exact(q, cache, cache[..., :512], mask=lambda *_: listed(lists, 16, 100))[0]
    with torch.autograd.graph.saved_tensors_hooks(torch.clone if offloaded else torch.detach, lambda saved: saved):
        got = attention(q, cache, cache[..., :512] if sliced else cache, key_indices=lists)
    assert got.grad_fn.joined
    assert_same_function(got, wanted, [q, leaf])


def test_a_slice_that_retains_its_gradient_gets_its_own(device):
    q, cache, _ = inputs(device, queries=2, keys=100, heads=16, kv_heads=1, head_dim=576, batch=1)
    v, lists = cache[..., :512], random_lists(q, 1, 70, among=100)
    v.retain_grad()
    wanted = exact(q, cache, v, mask=lambda *_: listed(lists, 16, 100))[0]
    assert_same_function(attention(q, cache, v, key_indices=lists), wanted, [q, cache, v])


def test_the_recipe_for_a_window_and_lists(device):
    q, recent, compressed = inputs(device, queries=20, keys=20, heads=16, kv_heads=1, head_dim=64, batch=1)
    sinks, lists = torch.randn(16, device=device, requires_grad=True), random_lists(q, 1, 6, among=20)
    got = recipe("window_and_lists")(q, recent, compressed, lists, sinks, window=5)

    near = torch.ones(20, 20, dtype=torch.bool, device=device).tril().triu(-4).expand(1, 16, -1, -1)
    both = torch.cat([recent, compressed], 1)
    o, lse = exact(q, both, both, mask=lambda *_: torch.cat([near, listed(lists, 16, 20)], -1))
    wanted = o * (lse - sinks[:, None]).sigmoid().transpose(1, 2)[..., None]
    assert_same_function(got, wanted, [q, recent, compressed, sinks])


def test_the_recipe_for_blocks(device):
    q, k, v = inputs(device, queries=5, keys=600, heads=32, batch=1)
    blocks = torch.cat([random_lists(q, 2, 2, among=4), torch.full((1, 5, 2, 1), 4, device=device).int()], -1)
    wanted = exact(q, k, v, mask=lambda b, h, q, kv: listed(blocks, 32, 600, 128) & (kv <= q))[0]
    assert_same_function(recipe("chosen_blocks")(q, k, v, blocks), wanted, [q, k, v])


def test_the_recipes_for_the_fp8_latent_cache(device):
    latent = (
        torch.randn(50, 4, 128, device=device) * torch.tensor([[0.01], [1], [0.2], [3]], device=device)
    ).bfloat16()
    rope, q = (torch.randn(*shape, device=device, dtype=torch.bfloat16) for shape in ((50, 64), (1, 2, 16, 576)))
    table, cache = torch.tensor([[3, 0, 4, 1]], device=device), torch.full((5, 16, 1, 656), 255, device=device).byte()
    slots = (16 * table.T + torch.arange(16, device=device)).flatten()[:50]
    recipe("append_latent")(cache, latent.flatten(1), rope, slots)

    rows = cache.view(-1, 656)[slots]
    descales = rows[:, 512:528].view(torch.float32)[..., None]
    torch.testing.assert_close(descales, latent.float().abs().amax(-1, keepdim=True) / 448)
    restored = (rows[:, :512].view(torch.float8_e4m3fn).float().view(50, 4, 128) * descales).bfloat16()
    assert_near(restored, latent, 0.04)
    assert torch.equal(rows[:, 528:].view(torch.bfloat16), rope)

    lists, keys = random_lists(q, 1, 30, among=50), torch.cat([restored.flatten(1), rope], -1)[None, :, None]
    lengths = torch.tensor([50], device=device)
    got = recipe("attend_to_latent")(q, cache, key_indices=lists, page_table=table, seqlens_k=lengths)
    assert_near(got, exact(q, keys, keys[..., :512], mask=lambda *_: listed(lists, 16, 50))[0])


def test_only_the_listed_keys_count_as_operations(device):
    q, k, v = inputs(device, queries=6, keys=90)
    with FlopCounterMode(display=False) as counter:
        attention(q, k, v, key_indices=random_lists(q, 1, 5, among=30), index_block=3).sum().backward()
    assert counter.get_total_flops() == 2 * 7 * q.numel() * 15


def test_a_function_may_still_call_its_own_tensor_key_indices(device):
    q, k, v = inputs(device)
    limits = torch.tensor([7, 30], device=device)
    got = attention(q, k, v, mask_function="kv < key_indices[b]", tensors={"key_indices": limits})
    assert_near(got, exact(q, k, v, mask=lambda b, h, q, kv: kv < limits[b])[0])


def test_a_size_of_blocks_without_lists_is_refused(device):
    with pytest.raises(attnjit.UsageError, match="there is no key_indices"):
        attention(*inputs(device), index_block=16)
