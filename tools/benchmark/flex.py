"""The suite for attnjit.flex: attention-gym's masks beside compiled FlexAttention, with block masks made beforehand."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import attnjit.flex
import torch
from dense_calls import checked_results
from report import Settings, Table
from timing import Burst, time_bursts
from torch._functorch import config as autograd_config
from torch.nn.attention import flex_attention as pytorch

_HIDDEN = 2048
_DOCUMENTS = (5210, 830, 3377, 1502, 6940, 215, 2764, 4095, 1188, 3020, 2551, 1076)


def masks() -> Iterator[tuple[str, int, Callable[..., Any]]]:
    """Yields each mask's name, its number of tokens, and its function."""
    from attn_gym.masks import causal_mask, document_mask, natten, sta

    offsets = document_mask.length_to_offsets(list(_DOCUMENTS), "cuda")
    yield "12 causal documents", sum(_DOCUMENTS), document_mask.generate_doc_mask_mod(causal_mask, offsets)
    yield "NATTEN, 13 x 13 of 128 x 128", 128**2, natten.generate_natten(128, 128, 13, 13)
    yield "NATTEN in tiles of 8 x 8", 128**2, natten.generate_tiled_natten(128, 128, 13, 13, 8, 8)
    yield "NATTEN in Morton order", 128**2, natten.generate_morton_natten(128, 128, 13, 13)
    yield "sliding tiles of an image", 128**2, sta.generate_sta_mask_mod_2d((128, 128), (48, 48), (16, 16))
    yield "sliding tiles of a video", 18 * 40 * 40, sta.generate_sta_mask_mod_3d((18, 40, 40), (18, 24, 24), (6, 8, 8))


def _microseconds(contenders: dict[str, Any]) -> dict[str, float]:
    times = time_bursts({name: Burst(contenders[name]) for name in checked_results(contenders)})
    return {name: 1e6 * times[name] for name in contenders}


def flex(settings: Settings) -> list[Table]:
    # With donated buffers, FlexAttention's backward can't be run twice on the same forward.
    autograd_config.donated_buffer = False
    forward, backward = (
        Table(f"flex-{name}", "microseconds", [("FlexAttention", "attnjit")], charted=0)
        for name in ("forward", "backward")
    )
    for name, tokens, mask in masks():
        blocks = attnjit.flex.create_block_mask(mask, None, None, tokens, tokens)
        for head_dim in (64, 128):
            print(f"flex: {name}, {head_dim}", file=sys.stderr, flush=True)
            # After eight recompiles of one function, PyTorch would stop compiling it.
            torch.compiler.reset()
            shape = 1, _HIDDEN // head_dim, tokens, head_dim
            *leaves, do = (torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in "qkvo")
            calls = {
                label: partial(torch.compile(module.flex_attention, dynamic=False, fullgraph=True), block_mask=blocks)
                for label, module in {"attnjit": attnjit.flex, "FlexAttention": pytorch}.items()
            }
            outputs = {label: call(*leaves) for label, call in calls.items()}
            row = f"{name}, head dim {head_dim}"
            forward.rows[row] = _microseconds({x: lambda f=f, y=leaves: [f(*y)] for x, f in calls.items()})
            backward.rows[row] = _microseconds(
                {x: partial(torch.autograd.grad, o, leaves, do, retain_graph=True) for x, o in outputs.items()}
            )
    return [forward, backward]
