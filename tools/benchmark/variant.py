"""What a problem adds to plain attention: as attnjit is told it, and as the float64 check computes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from grid import Shape


@dataclass(frozen=True)
class Function:
    """A user's function, as attnjit spells it and as FlexAttention takes it."""

    text: str
    compute: Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Variant:
    dtype: torch.dtype = torch.bfloat16
    window_left: int = -1
    softcap: float = 0.0
    dropout: float = 0.0
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    score: Function | None = None
    mask: Function | None = None
    lengths: tuple[int, ...] = ()
    """If any are given, the problem's only sequence is cut into packed sequences of these lengths."""

    def options(self, shape: Shape) -> dict[str, object]:
        return {
            "causal": shape.causal,
            "window": (self.window_left, -1),
            "softcap": self.softcap,
            "dropout": self.dropout,
            "score_function": self.score.text if self.score else "",
            "mask_function": self.mask.text if self.mask else "",
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        if not self.lengths:
            return self.extras
        boundaries = torch.tensor([0, *accumulate(self.lengths)], device="cuda", dtype=torch.int32)
        return self.extras | {"cu_seqlens_q": boundaries, "cu_seqlens_k": boundaries}

    @property
    def tolerance(self) -> float:
        """The error allowed. Each contender has its own dropout mask, so with dropout this only bounds the noise."""
        return 2e-5 if self.dtype == torch.float32 else 8e-3 + 2 * float(self.dropout**0.5)

    def visible(self, shape: Shape, rows: torch.Tensor, batch: int = -1) -> torch.Tensor:
        """Returns a boolean tensor of [rows, keys] that is true where the query sees the key."""
        keys = torch.arange(shape.length, device="cuda")
        distance = rows[:, None] - keys
        visible = distance >= (0 if shape.causal else -shape.length)
        if self.window_left >= 0:
            visible &= distance <= self.window_left
        if self.lengths:
            sequence = torch.repeat_interleave(torch.tensor(self.lengths, device="cuda"))
            visible &= sequence[rows, None] == sequence
        if self.mask:
            visible &= self.mask.compute(batch, 0, rows[:, None], keys)
        return visible

    def matmul_flops(self, shape: Shape) -> float:
        if self.window_left < 0 and not self.lengths and not self.mask:
            return shape.matmul_flops
        rows = torch.arange(shape.length, device="cuda")
        pairs = sum(int(self.visible(shape, rows, batch).sum()) for batch in range(shape.batch))
        return 2 * shape.heads * pairs * shape.head_dim

    def weights(self, shape: Shape, scores: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Returns the weights, given the scaled [rows, heads, keys] scores of the last sequence's last heads."""
        heads = slice(-scores.shape[1], None)
        if self.softcap:
            scores = self.softcap * torch.tanh(scores / self.softcap)
        if self.score:
            numbers = torch.arange(shape.heads, device="cuda")[heads, None]
            keys = torch.arange(shape.length, device="cuda")
            scores = self.score.compute(scores, -1, numbers, rows[:, None, None], keys)
        if "alibi_slopes" in self.extras:
            distance = (rows[:, None, None] - torch.arange(shape.length, device="cuda")).abs()
            scores = scores - self.extras["alibi_slopes"][heads, None].double() * distance
        if "bias" in self.extras:
            scores = scores + self.extras["bias"][-1, heads, rows].transpose(0, 1)
        scores = scores.masked_fill(~self.visible(shape, rows)[:, None], -torch.inf)
        if "sinks" not in self.extras:
            return scores.softmax(-1)
        sinks = self.extras["sinks"][heads, None].expand(len(rows), -1, 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]
