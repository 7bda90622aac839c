"""One rank of test_replacing.py's ring attention. It compares its shard of both passes with those of the whole."""

import attnjit
import torch
from reference import assert_near, causal, exact, inputs
from torch import distributed
from transformers import modeling_flash_attention_utils, utils

attnjit.replace_flash_attn()
# ring-flash-attn 0.1.8 looks for this function where transformers kept it before release 5.
vars(modeling_flash_attention_utils).setdefault("is_flash_attn_greater_or_equal_2_10", utils.is_flash_attn_2_available)

import ring_flash_attn as ring  # noqa: E402

distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
whole = inputs("cpu", 64, 64, batch=1)
wanted = exact(*whole, mask=causal)[0]
do = torch.randn_like(whole[0])
wanted = [wanted, *torch.autograd.grad(wanted, whole, do.double())]

rows, boundaries = torch.arange(64), torch.tensor([0, 32], dtype=torch.int32)
for own, function in (
    (rows.chunk(2)[rank], ring.ring_flash_attn_func),
    (rows.view(4, -1)[[rank, 3 - rank]].flatten(), ring.zigzag_ring_flash_attn_func),
    (
        rows.chunk(2)[rank],
        lambda q, k, v, causal: ring.ring_flash_attn_varlen_func(q[0], k[0], v[0], boundaries, 32, causal=causal)[None],
    ),
):
    shards = [x[:, own].detach().requires_grad_() for x in whole]
    o = function(*shards, causal=True)
    for got, of_whole in zip([o, *torch.autograd.grad(o, shards, do[:, own])], wanted, strict=True):
        # The library rounds some gradients to bf16.
        assert_near(got, of_whole[:, own], 1e-2)
    print("agrees")
distributed.destroy_process_group()
