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

    @property
    def is_latent(self) -> bool:
        return self.head_dim >= _LATENT_COLUMNS

    @property
    def teraflop(self) -> float:
        columns = self.head_dim + min(self.head_dim, _LATENT_COLUMNS)
        return 2e-12 * self.queries * self.heads * self.entries * self.index_block * columns


_LAYERS = {
    "DeepSeek V3.2 prefill": Layer(4096, 8192, 128, 576, 2048),
    "GLM-5 prefill": Layer(4096, 65536, 64, 576, 2048),
    "DeepSeek V4 prefill": Layer(4096, 16384, 64, 512, 512),
    "DeepSeek V3.2 decode": Layer(128, 524288, 128, 576, 2048),
    "MiniMax M3 prefill": Layer(65536, 65536, 64, 128, 16, kv_heads=4, index_block=128),
}


def _lists_for(layer: Layer) -> torch.Tensor:
    merits = torch.rand(1, layer.queries, layer.kv_heads, layer.keys // layer.index_block, device="cuda")
    return merits.topk(layer.entries, sorted=False).indices.int()


def _speeds(layer: Layer, contenders: dict[str, Work]) -> dict[str, float]:
    """Returns the TFLOP/s of each contender's forward pass."""
    with torch.no_grad():
        seconds = time_bursts({name: Burst(contenders[name]) for name in checked_results(contenders)})
    return {name: layer.teraflop / each for name, each in seconds.items()}


def _both_passes(layer: Layer) -> tuple[dict[str, float], dict[str, float]]:
    """Returns the speeds of forward and of backward, which counts as 2.5 forward passes."""
    noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    q, k = noise(1, layer.queries, layer.heads, layer.head_dim), noise(1, layer.keys, layer.kv_heads, layer.head_dim)
    v, lists = k[..., :_LATENT_COLUMNS] if layer.is_latent else noise(k.shape), _lists_for(layer)
    ours = partial(attnjit.torch.attention, q, k, v, key_indices=lists, index_block=layer.index_block)
    contenders: dict[str, Work] = {"attnjit": lambda: [ours()[0]]}
    if layer.is_latent and (theirs := rivals.chosen_flash_mla(q[0], k[0], lists[0])):
        contenders["FlashMLA"] = lambda: [theirs()]
    forward, o = _speeds(layer, contenders), ours()
    inputs = (q, k) if layer.is_latent else (q, k, v)
    gradients = partial(torch.autograd.grad, o, inputs, torch.randn_like(o), retain_graph=True)
    return forward, {"attnjit": 2.5 * layer.teraflop / time_bursts({"attnjit": Burst(gradients)})["attnjit"]}


def _from_fp8_cache(layer: Layer) -> dict[str, float]:
    q = torch.randn(1, layer.queries, layer.heads, layer.head_dim, device="cuda", dtype=torch.bfloat16)
    cache, lists = torch.empty(1, layer.keys, 1, 656, device="cuda", dtype=torch.uint8), _lists_for(layer)
    types = torch.float8_e4m3fn, torch.float32, torch.bfloat16
    latent, descales, rope = (
        part.view(dtype) for part, dtype in zip(cache.split([512, 16, 128], -1), types, strict=True)
    )
    for part in latent, rope:
        part.copy_(torch.randn(part.shape, device="cuda"))
    # FlashMLA rounds the descales to bf16, which leaves powers of two as they are.
    descales.copy_(2.0 ** torch.randint(-1, 2, descales.shape, device="cuda"))
    ours = partial(
        attnjit.torch.attention, q, latent, latent, k_rope=rope, kv_group_descale=descales, key_indices=lists
    )
    contenders: dict[str, Work] = {"attnjit": lambda: [ours()[0]]}
    if theirs := rivals.chosen_fp8_flash_mla(q[0], cache.view(-1, 64, 1, 656), lists[0]):
        contenders["FlashMLA"] = lambda: [theirs()]
    return _speeds(layer, contenders)


def _beside_dense(layer: Layer) -> dict[str, float]:
    """Returns the milliseconds of forward with the lists, and of a causal one without them."""
    noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    k, v = (noise(1, layer.keys, layer.kv_heads, layer.head_dim) for _ in "kv")
    attend = partial(attnjit.torch.attention, noise(1, layer.queries, layer.heads, layer.head_dim), k, v)
    chosen = partial(attend, key_indices=_lists_for(layer), index_block=layer.index_block)
    seconds = time_bursts({"lists": Burst(chosen), "dense causal": Burst(partial(attend, causal=True))})
    return {name: 1e3 * each for name, each in seconds.items()}


def chosen(settings: Settings) -> Iterator[Table]:
    latent = Table("chosen-latent-forward", "TFLOP/s", [("attnjit", "FlashMLA")])
    grouped = Table("chosen-grouped-forward", "ms", [("dense causal", "lists")], charted=0)
    backward = Table("chosen-backward", "TFLOP/s", charted=0)
    for name, layer in _LAYERS.items():
        print(f"chosen: {name}", file=sys.stderr, flush=True)
        forward, backward.rows[name] = _both_passes(layer)
        if layer.is_latent:
            latent.rows[name] = forward
        else:
            grouped.rows[name] = _beside_dense(layer)
        if name.endswith("decode"):
            latent.rows[f"{name}, fp8 cache"] = _from_fp8_cache(layer)
        torch.cuda.empty_cache()
    yield from (latent, grouped, backward)
