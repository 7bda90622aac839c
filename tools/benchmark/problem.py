"""One shape's tensors, the ways to compute its attention, and the float64 result to check them against."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from grid import Shape
from launch import launcher
from torch.nn.attention import SDPBackend, sdpa_kernel
from variant import Variant

Tensors = dict[str, torch.Tensor]
Contender = Callable[[], Tensors]
# A peer's attention function takes q, k and v as [batch, heads, rows, head_dim].
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

_REFERENCE_ROWS = 2048


class Problem:
    """A forward pass to time. Its tensors are [batch, length, heads, head_dim]."""

    matmuls = 2

    def __init__(
        self, shape: Shape, inputs: Tensors | None = None, variant: Variant | None = None, label: str = ""
    ) -> None:
        def noise(heads: int) -> torch.Tensor:
            size = shape.batch, shape.length, heads, shape.head_dim
            return torch.randn(size, device="cuda", dtype=self.variant.dtype)

        self.shape = shape
        self.label = label or str(shape)
        self.variant = variant or Variant()
        self.flops = self.matmuls * self.variant.matmul_flops(shape)
        self.inputs = inputs or {"q": noise(shape.heads), "k": noise(shape.kv_heads), "v": noise(shape.kv_heads)}
        self.output_gradient = noise(shape.heads)
        if sum(tensor.nbytes for tensor in self.inputs.values()) < 2 * torch.cuda.get_device_properties().L2_cache_size:
            raise ValueError(f"{shape} would stay in L2 from one call to the next, and time the cache")
        self._wanted = self._reference()

    def attnjit(self, **options: Any) -> Contender:
        shape = self.shape
        outputs = {
            "o": torch.full_like(self.inputs["q"], torch.nan),
            "lse": torch.empty(shape.batch, shape.heads, shape.length, device="cuda"),
        }

        return self._launcher(options, self.inputs | outputs, outputs)

    def _launcher(self, options: dict[str, Any], tensors: Tensors, results: Tensors) -> Contender:
        if self.variant.lengths:
            tensors = {name: tensor[0] for name, tensor in tensors.items()}
        tensors = tensors | self.variant.tensors()
        if "do" in tensors and "sinks" in tensors:
            tensors["dsinks"] = torch.empty_like(tensors["sinks"])
        launch = launcher(self.variant.options(self.shape) | options)

        def work() -> Tensors:
            launch(tensors)
            return results

        return work

    def pytorch(self, backend: SDPBackend) -> Contender:
        def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            bias, grouped = self.variant.extras.get("bias"), self.shape.heads != self.shape.kv_heads
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, bias, self.variant.dropout, self.shape.causal, enable_gqa=grouped
                )

        return self.peer(attend)

    def peer(self, attend: Attend) -> Contender:
        return lambda: {"o": self._attend(attend, self.inputs)}

    def error(self, name: str, results: Tensors) -> float:
        """Returns the largest relative L2 error on the last KV head of the last sequence, or raises if too large."""
        errors = []
        for output, wanted in self._wanted.items():
            got = results[output][-1, :, -wanted.shape[1] :].double()
            errors.append(float((got - wanted).norm() / wanted.norm()))
            if not (errors[-1] <= self.variant.tolerance and results[output].isfinite().all()):
                raise RuntimeError(f"{name} is wrong on {self.shape}: {output} has error {errors[-1]:.3g} or a NaN")
        return max(errors)

    def _attend(self, attend: Attend, inputs: Tensors) -> torch.Tensor:
        return attend(*(inputs[name].transpose(1, 2) for name in "qkv")).transpose(1, 2)

    def _checked_part(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[-1, :, -tensor.shape[2] // self.shape.kv_heads :].double()

    def _exact_outputs(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yields the float64 output a few rows at a time, so that the whole score matrix is never in memory."""
        positions = torch.arange(self.shape.length, device="cuda")
        for rows in positions.split(_REFERENCE_ROWS):
            scores = q[rows] @ k[:, 0].T * self.shape.head_dim**-0.5
            yield self.variant.weights(self.shape, scores, rows) @ v[:, 0]

    def _reference(self) -> Tensors:
        return {"o": torch.cat(list(self._exact_outputs(*(self._checked_part(self.inputs[name]) for name in "qkv"))))}


class BackwardProblem(Problem):
    """A backward pass to time. Each contender runs all its helper kernels, on the results of its own forward."""

    matmuls = 5

    def attnjit(self, **options: Any) -> Contender:
        gradients = {f"d{name}": torch.full_like(tensor, torch.nan) for name, tensor in self.inputs.items()}
        tensors = self.inputs | super().attnjit()() | gradients | {"do": self.output_gradient}
        return self._launcher(options, tensors, gradients)

    def peer(self, attend: Attend) -> Contender:
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in self.inputs.items()}
        o = self._attend(attend, leaves)

        def work() -> Tensors:
            gradients = torch.autograd.grad(o, list(leaves.values()), self.output_gradient, retain_graph=True)
            return {f"d{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}

        return work

    def _reference(self) -> Tensors:
        leaves = {name: self._checked_part(self.inputs[name]).requires_grad_() for name in "qkv"}
        output_gradients = self._checked_part(self.output_gradient).split(_REFERENCE_ROWS)
        for o, gradient in zip(self._exact_outputs(*leaves.values()), output_gradients, strict=True):
            o.backward(gradient)
        return {f"d{name}": leaf.grad for name, leaf in leaves.items()}
