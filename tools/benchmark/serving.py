"""The suites for inference: decode beside cuDNN, and fp8 prefill beside attnjit's own bf16."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator

import torch
from grid import Shape
from launch import launcher
from problem import Contender, Tensors
from report import Settings, Table
from timing import Burst, time_bursts
from torch.nn.attention import SDPBackend, sdpa_kernel

DECODE = [
    Shape(batch, 1024 * length, 32, 8, 128, False) for batch, length in ((1, 8), (1, 128), (16, 8), (64, 4), (256, 1))
]
FP8 = [Shape(1, 16384, 2048 // d, 2048 // d, d, causal) for d in (128, 256) for causal in (False, True)]

_CHECKED_ROWS = 256
_ROTATED_BYTES = 2**31


class Inference:
    """A forward pass without lse. Successive calls use different copies of k and v, so that none finds them in L2."""

    def __init__(self, shape: Shape, queries: int) -> None:
        def noise(rows: int, heads: int) -> torch.Tensor:
            size = shape.batch, rows, heads, shape.head_dim
            return torch.randn(size, device="cuda", dtype=torch.bfloat16)

        self.shape = shape
        self.inputs = {"q": noise(queries, shape.heads)} | {name: noise(shape.length, shape.kv_heads) for name in "kv"}

    def attnjit(self, page_size: int = 0, fp8: str = "", schedule: str = "") -> Contender:
        """Returns attnjit as a contender. `fp8` names the tensors to give in that type, such as "kv"."""
        tensors = self.inputs | {"o": torch.full_like(self.inputs["q"], torch.nan)}
        for name in fp8:
            tensors[name] = tensors[name].to(torch.float8_e4m3fn)
            tensors[f"{name}_descale"] = torch.ones(1, self.shape.kv_heads, device="cuda")
        inputs = {name: tensors[name] for name in "qkv"}
        if page_size:
            tensors |= self._paged(tensors, page_size)
        launch = launcher({"causal": self.shape.causal, "schedule": schedule})
        launch(tensors)
        self._check("attnjit", inputs, tensors["o"])
        copies = self._copies(tensors)

        def work() -> Tensors:
            launch(next(copies))
            return tensors

        return work

    def cudnn(self) -> Contender:
        copies = self._copies(self.inputs)

        def work() -> Tensors:
            tensors = next(copies)
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                o = torch.nn.functional.scaled_dot_product_attention(
                    *(tensors[name].transpose(1, 2) for name in "qkv"), is_causal=self.shape.causal, enable_gqa=True
                )
            return {"o": o.transpose(1, 2)}

        self._check("cuDNN", self.inputs, work()["o"])
        return work

    def seconds(self, contenders: dict[str, Contender]) -> dict[str, float]:
        print(f"serving: {self.shape}", file=sys.stderr, flush=True)
        seconds = time_bursts({name: Burst(work) for name, work in contenders.items()})
        torch.cuda.empty_cache()
        return seconds

    def _check(self, name: str, inputs: Tensors, o: torch.Tensor) -> None:
        """Raises unless the last rows of the last head agree with attention in float64."""
        q, k, v = (inputs[each][-1, :, -1].double() for each in "qkv")
        tolerance = 8e-3 if inputs["q"].dtype == torch.bfloat16 else 6e-2
        scores = q[-_CHECKED_ROWS:] @ k.T * self.shape.head_dim**-0.5
        if self.shape.causal:
            scores += torch.full_like(scores, -torch.inf).triu(len(k) - len(scores) + 1)
        wanted = scores.softmax(-1) @ v
        error = float((o[-1, -_CHECKED_ROWS:, -1] - wanted).norm() / wanted.norm())
        if not (error <= tolerance and o.isfinite().all()):
            raise RuntimeError(f"{name} is wrong on {self.shape}: error {error:.3g} or a NaN")

    def _paged(self, tensors: Tensors, page_size: int) -> Tensors:
        """Returns k and v as pools whose pages are in random order, with their page table and lengths."""
        batch, length = self.shape.batch, self.shape.length
        table = torch.randperm(batch * length // page_size, device="cuda")
        pools = {name: tensors[name].view(-1, page_size, *tensors[name].shape[2:])[table.argsort()] for name in "kv"}
        lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
        return pools | {"page_table": table.view(batch, -1).int(), "seqlens_k": lengths}

    @staticmethod
    def _copies(tensors: Tensors) -> Iterator[Tensors]:
        others = range(_ROTATED_BYTES // (2 * tensors["k"].nbytes + 1))
        return itertools.cycle([tensors, *(tensors | {name: tensors[name].clone() for name in "kv"} for _ in others)])


def decode(settings: Settings) -> Iterator[Table]:
    ratios = [("cuDNN", "attnjit"), ("cuDNN", "pages of 16"), ("cuDNN", "pages of 1"), ("attnjit", "cache in fp8")]
    table = Table("decode", "microseconds", ratios)
    for shape in DECODE:
        problem = Inference(shape, queries=1)
        contenders = {
            "cuDNN": problem.cudnn(),
            "attnjit": problem.attnjit(),
            "pages of 16": problem.attnjit(page_size=16),
            "pages of 1": problem.attnjit(page_size=1),
            "cache in fp8": problem.attnjit(fp8="kv"),
        }
        table.rows[str(shape)] = {name: 1e6 * seconds for name, seconds in problem.seconds(contenders).items()}
    yield table


def prefill(settings: Settings) -> Iterator[Table]:
    table = Table("prefill-fp8", "TFLOP/s", [("fp8", "bf16")])
    for shape in FP8:
        problem = Inference(shape, shape.length)
        timed = problem.seconds({"bf16": problem.attnjit(), "fp8": problem.attnjit(fp8="qkv")})
        table.rows[str(shape)] = {name: 2 * shape.matmul_flops / 1e12 / seconds for name, seconds in timed.items()}
    yield table
