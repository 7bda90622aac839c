"""One shape's tensors, the ways to compute its attention, and the float64 result to hold them to."""

from __future__ import annotations

from collections.abc import Callable

import torch
from bridge import Bridge, Schedule
from grid import Shape
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, torch.Tensor]
Contender = Callable[[], Tensors]

TOLERANCE = 8e-3
_REFERENCE_ROWS = 2048


class Problem:
    """Tensors are bf16 and [batch, length, heads, head_dim]."""

    def __init__(self, shape: Shape, inputs: Tensors | None = None) -> None:
        def noise(heads: int) -> torch.Tensor:
            return torch.randn(shape.batch, shape.length, heads, shape.head_dim, device="cuda", dtype=torch.bfloat16)

        self.shape = shape
        self.inputs = inputs or {"q": noise(shape.heads), "k": noise(shape.kv_heads), "v": noise(shape.kv_heads)}
        if sum(tensor.nbytes for tensor in self.inputs.values()) < 2 * torch.cuda.get_device_properties().L2_cache_size:
            raise ValueError(f"{shape} would stay in L2 from one call to the next, and time the cache")
        self._wanted = self._reference()

    def attnjit(self, bridge: Bridge, schedule: Schedule) -> Contender:
        shape = self.shape
        outputs = {
            "o": torch.full_like(self.inputs["q"], torch.nan),
            "lse": torch.empty(shape.batch, shape.heads, shape.length, device="cuda"),
        }

        def work() -> Tensors:
            bridge.launch(self.inputs | outputs, shape.causal, schedule)
            return outputs

        return work

    def pytorch(self, backend: SDPBackend) -> Contender:
        q, k, v = (self.inputs[name].transpose(1, 2) for name in "qkv")
        grouped = self.shape.heads != self.shape.kv_heads

        def work() -> Tensors:
            with sdpa_kernel(backend):
                o = torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, is_causal=self.shape.causal, enable_gqa=grouped
                )
            return {"o": o.transpose(1, 2)}

        return work

    def error(self, name: str, results: Tensors) -> float:
        """The largest relative L2 error, on the last KV head of the last sequence. Raises if it is too large."""
        errors = []
        for output, wanted in self._wanted.items():
            got = results[output][-1, :, -wanted.shape[1] :].double()
            errors.append(float((got - wanted).norm() / wanted.norm()))
            if not (errors[-1] <= TOLERANCE and results[output].isfinite().all()):
                raise RuntimeError(f"{name} is wrong on {self.shape}: {output} has error {errors[-1]:.3g} or a NaN")
        return max(errors)

    def _reference(self) -> Tensors:
        shape = self.shape
        q = self.inputs["q"][-1, :, -shape.heads // shape.kv_heads :].double()
        k, v = (self.inputs[name][-1, :, -1].double() for name in "kv")
        positions = torch.arange(shape.length, device="cuda")
        parts = []
        for rows in positions.split(_REFERENCE_ROWS):
            scores = q[rows] @ k.T * shape.head_dim**-0.5
            if shape.causal:
                scores = scores.masked_fill(positions > rows[:, None, None], -torch.inf)
            parts.append(scores.softmax(-1) @ v)
        return {"o": torch.cat(parts)}
