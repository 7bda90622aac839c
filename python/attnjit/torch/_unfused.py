"""The gradients of scaled_dot_product_attention from PyTorch's elementary operators.

PyTorch's math backend can be differentiated again, and the kernels can't. Nobody knows in forward whether that will be
asked for, so backward comes here when it is. This takes memory for queries by keys, as that backend does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from attnjit.torch._kernels import Settings, count_fallback, launch_forward

_KEYS_PER_PROBE = 128


def unfused_gradients(tensors: dict[str, Tensor], wanted: Sequence[str], settings: Settings) -> dict[str, Tensor]:
    count_fallback()
    names = [name for name in wanted if tensors[name].requires_grad]
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(tensors["q"].device.type, enabled=False):
        o = _attend(tensors, settings)
        gradients = torch.autograd.grad(o, [tensors[name] for name in names], tensors["do"], create_graph=again)
    return dict(zip(names, gradients, strict=True))


def _attend(tensors: dict[str, Tensor], settings: Settings) -> Tensor:
    heads = tensors["q"].shape[2]
    q, k, v = (
        tensors[name].float().transpose(1, 2).repeat_interleave(heads // tensors[name].shape[2], 1) for name in "qkv"
    )
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if settings.scale is None else settings.scale) + tensors.get("bias", 0)
    visible = q.new_ones(scores.shape[2:], dtype=torch.bool).tril() if settings.causal else tensors.get("mask")
    weights = torch._safe_softmax(scores if visible is None else scores.where(visible, -math.inf), -1)
    if settings.dropout:
        weights = weights * _kept(scores.shape, tensors["seed"], settings.dropout) / (1 - settings.dropout)
    return (weights @ v).transpose(1, 2).to(tensors["q"].dtype)


def _kept(shape: torch.Size, seed: Tensor, dropout: float) -> Tensor:
    """Reads dropout's mask from the kernel. With equal scores and one-hot values, o is zero where a key is dropped."""
    batch, heads, queries, keys = shape
    q, k = (seed.new_zeros(batch, rows, heads, 32, dtype=torch.bfloat16) for rows in (queries, keys))
    places = torch.arange(keys, device=seed.device)[:, None, None]
    parts = []
    for first in range(0, keys, _KEYS_PER_PROBE):
        picked = torch.arange(first, first + _KEYS_PER_PROBE, device=seed.device)
        v = (places == picked).to(q.dtype).expand(batch, keys, heads, -1)
        o = q.new_empty(batch, queries, heads, _KEYS_PER_PROBE)
        launch_forward(Settings(dropout=dropout), {"q": q, "k": k, "v": v, "o": o, "seed": seed})
        parts.append(o != 0)
    return torch.cat(parts, -1)[..., :keys].transpose(1, 2)
