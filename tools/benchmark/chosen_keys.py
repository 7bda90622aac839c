"""The suite that times attention over chosen keys, beside FlashMLA where that takes the call."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import attnjit.torch
import rivals
import torch
from dense_calls import Work, checked_results
from report import Settings, Table
from timing import Burst, time_bursts

_LATENT_COLUMNS = 512


class Layer(NamedTuple):
    queries: int
    keys: int
    heads: int
    head_dim: int
    entries: int
    kv_heads: int = 1
    index_block: int = 1


_LAYERS = {
    "DeepSeek V3.2 prefill": Layer(4096, 8192, 128, 576, 2048),
    "GLM-5 prefill": Layer(4096, 65536, 64, 576, 2048),
    "DeepSeek V4 prefill": Layer(4096, 16384, 64, 512, 512),
    "DeepSeek V3.2 decode": Layer(128, 524288, 128, 576, 2048),
    "MiniMax M3 prefill": Layer(65536, 65536, 64, 128, 16, kv_heads=4, index_block=128),
}


def _teraflops(layer: Layer) -> tuple[dict[str, float], dict[str, float]]:
    """Returns the speeds of forward and of backward, which counts as 2.5 forward passes."""
    noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    q, k = noise(1, layer.queries, layer.heads, layer.head_dim), noise(1, layer.keys, layer.kv_heads, layer.head_dim)
    v = k[..., :_LATENT_COLUMNS] if layer.head_dim >= _LATENT_COLUMNS else noise(k.shape)
    merits = torch.rand(1, layer.queries, layer.kv_heads, layer.keys // layer.index_block, device="cuda")
    lists = merits.topk(layer.entries, sorted=False).indices.int()
    ours = partial(attnjit.torch.attention, q, k, v, key_indices=lists, index_block=layer.index_block)
    contenders: dict[str, Work] = {"attnjit": lambda: [ours()[0]]}
    if layer.head_dim >= _LATENT_COLUMNS and (theirs := rivals.chosen_flash_mla(q[0], k[0], lists[0])):
        contenders["FlashMLA"] = lambda: [theirs()]
    with torch.no_grad():
        forward = time_bursts({name: Burst(contenders[name]) for name in checked_results(contenders)})
    o = ours()
    gradients = partial(
        torch.autograd.grad,
        o,
        (q, k) if layer.head_dim >= _LATENT_COLUMNS else (q, k, v),
        torch.randn_like(o),
        retain_graph=True,
    )
    backward = time_bursts({"attnjit": Burst(gradients)})
    teraflop = 2e-12 * layer.queries * layer.heads * layer.entries * layer.index_block * (q.shape[3] + v.shape[3])
    return {name: teraflop / each for name, each in forward.items()}, {"attnjit": 2.5 * teraflop / backward["attnjit"]}


def chosen(settings: Settings) -> Iterator[Table]:
    latent = Table("chosen-latent-forward", "TFLOP/s", [("attnjit", "FlashMLA")])
    grouped, backward = Table("chosen-grouped-forward", "TFLOP/s"), Table("chosen-backward", "TFLOP/s")
    for name, layer in _LAYERS.items():
        print(f"chosen: {name}", file=sys.stderr, flush=True)
        forward = latent if layer.head_dim >= _LATENT_COLUMNS else grouped
        forward.rows[name], backward.rows[name] = _teraflops(layer)
        torch.cuda.empty_cache()
    yield from (latent, grouped, backward)
