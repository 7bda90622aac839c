"""Stands in for FlexAttention: `from attnjit.flex import create_block_mask, flex_attention`.

As there, tensors are [batch, heads, rows, head_dim], and a function's `q_idx` is the query's row.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask, and_masks, noop_mask, or_masks

from attnjit.torch import Function, _operators, find_block_mask, trace_mask
from attnjit.torch._attention import autocast
from attnjit.torch._block_states import HIDDEN, PARTIAL, VISIBLE, block_states
from attnjit.torch._functions import add_functions
from attnjit.torch._kernels import Settings
from attnjit.torch._options import SHARPNESS, real

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "and_masks",
    "create_block_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]

Mod = Callable[..., Any]

# PyTorch's stand-in for no block mask has one block of this size, and no true lengths.
_ENDLESS_BLOCK = 2**30
# These are the converted forms of the block masks that eager calls have used, with what each was converted from.
_converted: weakref.WeakKeyDictionary[BlockMask, tuple[list[Any], list[Any], tuple[Tensor, int]]] = (
    weakref.WeakKeyDictionary()
)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Does what PyTorch's function does, with or without torch.compile. `kernel_options` is a hint with no effect."""
    if not query.dim() == key.dim() == value.dim() == 4:
        raise ValueError("query, key and value must each have the axes [batch, heads, rows, head_dim]")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise ValueError(f"query has {query.shape[1]} heads and key {key.shape[1]}; for grouped heads set enable_gqa")
    if return_lse and return_aux is not None:
        raise ValueError("pass only one of return_lse and return_aux")
    if len(key) != len(query) and len(key) == 1:
        key, value = (each.expand(len(query), -1, -1, -1) for each in (key, value))
    tensors = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    scale = None if scale is None else real("scale", scale)

    wants_lse = return_lse or (return_aux is not None and return_aux.lse)
    result = _attend(*tensors, score_mod, block_mask, scale, wants_lse)
    o, lse = result if wants_lse else (result, None)
    if return_aux is None:
        return (o.transpose(1, 2), lse) if return_lse else o.transpose(1, 2)
    largest = _largest_scores(tensors, score_mod, block_mask, scale) if return_aux.max_scores else None
    return o.transpose(1, 2), AuxOutput(lse=lse, max_scores=largest)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, score: Mod | None, mask: BlockMask | None, scale: float | None, return_lse: bool
) -> Any:
    named: dict[str, Tensor] = {}
    has_function = mask is not None and mask.mask_mod is not noop_mask
    mask_function = _traced_mask(mask.mask_mod) if mask is not None and has_function else None
    texts = add_functions(q, k, named, "top-left", score, mask_function, None)
    settings = Settings(align="top-left", scale=scale, score_function=texts[0], mask_function=texts[1])
    if mask is not None and mask.BLOCK_SIZE[0] != _ENDLESS_BLOCK:
        if tuple(mask.seq_lengths) != (q.shape[1], k.shape[1]):
            raise ValueError(
                f"block_mask was made for {mask.seq_lengths[0]} queries and {mask.seq_lengths[1]} keys, but the call "
                f"has {q.shape[1]} and {k.shape[1]}"
            )
        named["block_mask"], size = _states_of(mask)
        settings = settings._replace(block_size=size)
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, k, v, named)
    # As in FlexAttention, the output is laid out as the query is.
    return _operators.forward(q, k, v, named, settings, return_lse, "flash")


def _traced_mask(mask_mod: Mod) -> Function:
    traced = trace_mask(mask_mod)
    for name, tensor in traced.tensors.items():
        if tensor.requires_grad:
            traced.tensors[name] = tensor.detach()
    return traced


def _largest_scores(
    tensors: tuple[Tensor, Tensor, Tensor], score_mod: Mod | None, mask: BlockMask | None, scale: float | None
) -> Tensor:
    def sharpened(score: Any, *place: Any) -> Any:
        return (score if score_mod is None else score_mod(score, *place)) * SHARPNESS

    with torch.no_grad():
        return _attend(*tensors, sharpened, mask, scale, True)[1] / SHARPNESS


def _states_of(mask: BlockMask) -> tuple[Tensor, int]:
    """Converts a block mask, unless that was done before and none of its tensors has changed since."""
    lists = (mask.kv_num_blocks, mask.kv_indices), (mask.full_kv_num_blocks, mask.full_kv_indices)
    sources = [each for pair in lists for each in pair if each is not None]
    if not _operators.is_unwatched(sources) or not _can_remember(sources):
        return block_states(*lists, mask.BLOCK_SIZE, mask.seq_lengths)
    stream = torch.cuda.current_stream(sources[0].device) if sources[0].is_cuda else None
    facts = [stream, mask.BLOCK_SIZE, mask.seq_lengths, *((id(each), each._version) for each in sources)]
    if mask not in _converted or _converted[mask][0] != facts:
        # The sources are kept, so that no other tensor can get their ids.
        _converted[mask] = facts, sources, block_states(*lists, mask.BLOCK_SIZE, mask.seq_lengths)
    return _converted[mask][2]


def _can_remember(sources: list[Tensor]) -> bool:
    """Changes can't be seen under inference mode, nor between the replays of a graph."""
    is_capturing = sources[0].is_cuda and torch.cuda.is_current_stream_capturing()
    return not (is_capturing or torch.is_inference_mode_enabled() or any(each.is_inference() for each in sources))


def create_block_mask(
    mask_mod: Mod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
) -> BlockMask:
    """Returns PyTorch's own BlockMask. attnjit's search finds the blocks, so no tensor of all the scores is made."""
    sizes = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else tuple(BLOCK_SIZE)
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"BLOCK_SIZE is {BLOCK_SIZE}; it must be a positive integer, or a pair of them")
    like = torch.empty(0, device=(torch.accelerator.current_accelerator(True) or "cpu") if device is None else device)
    named: dict[str, Tensor] = {}
    _, text = add_functions(like, like, named, "top-left", None, _traced_mask(mask_mod), None)
    shape, size = [1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN], math.gcd(*sizes)
    states = _search(like, list(named.values()), " ".join(named), text, shape, size)

    # As in PyTorch, a block that reaches past the end is not entirely visible.
    states[:, :, Q_LEN // size :].clamp_(max=PARTIAL)
    states[:, :, :, KV_LEN // size :].clamp_(max=PARTIAL)
    down, across = sizes[0] // size, sizes[1] // size
    padded = functional.pad(states, (0, -states.shape[3] % across, 0, -states.shape[2] % down), value=HIDDEN)
    squares = padded.unflatten(3, (-1, across)).unflatten(2, (-1, down))
    visible = squares.amin((3, 5)) == VISIBLE
    lists = *_listed((squares.amax((3, 5)) != HIDDEN) & ~visible), *_listed(visible)
    return BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=sizes, mask_mod=mask_mod, seq_lengths=(Q_LEN, KV_LEN))


def _listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
    return chosen.sum(-1, dtype=torch.int32), (~chosen).to(torch.int8).argsort(dim=-1, stable=True).int()


@torch.library.custom_op("attnjit::search_blocks", mutates_args=())
def _search(like: Tensor, tensors: list[Tensor], names: str, text: str, shape: list[int], size: int) -> Tensor:
    batch, heads, *lengths = shape
    # The search reads only the shapes of q and k.
    q, k = (like.new_empty(64, dtype=torch.bfloat16).expand(batch, length, heads, -1) for length in lengths)
    named = dict(zip(names.split(), tensors, strict=True))
    return find_block_mask(q, k, align="top-left", block_size=size, mask_function=text, tensors=named)


@_search.register_fake
def _(like: Tensor, tensors: list[Tensor], names: str, text: str, shape: list[int], size: int) -> Tensor:
    return like.new_empty(*shape[:2], *(-(-length // size) for length in shape[2:]), dtype=torch.int32)
