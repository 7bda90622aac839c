"""The suites that time a server's batches beside FlashAttention-3 and FlashMLA."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator

import rivals
import torch
from batch_shapes import BATCHES, Batch, random_batch
from launch import launcher
from report import Settings, Table
from timing import Burst, time_bursts

_SWEEP_SIZE = 100
_CHECKED_ROWS = 64

Call = Callable[[], torch.Tensor]


class PagedProblem:
    """A batch's tensors. Its pages are shuffled over the whole pool."""

    def __init__(self, batch: Batch) -> None:
        def noise(name: str, *size: int) -> torch.Tensor:
            values = torch.randn(*size, batch.head_dim, device="cuda", dtype=torch.bfloat16)
            return values.to(torch.float8_e4m3fn) if name in batch.fp8 else values

        self.batch = batch
        queries, keys = zip(*batch.lengths, strict=True)
        pages = [-(-length // batch.page_size) for length in keys]
        pool = sum(pages), batch.page_size, batch.kv_heads
        k = noise("k", *pool)
        own_pages = torch.randperm(sum(pages), device="cuda", dtype=torch.int32).split(pages)
        self.most_queries = max(queries)
        self.tensors = {
            "q": noise("q", sum(queries), batch.heads),
            "k": k,
            "v": k[..., :512] if batch.is_latent else noise("v", *pool),
            "page_table": torch.nn.utils.rnn.pad_sequence(own_pages, batch_first=True),
            "cu_seqlens_q": torch.tensor([0, *itertools.accumulate(queries)], device="cuda", dtype=torch.int32),
            "seqlens_k": torch.tensor(keys, device="cuda", dtype=torch.int32),
        }

    def attnjit(self, batch_invariant: bool = False) -> Call:
        size = *self.tensors["q"].shape[:2], self.tensors["v"].shape[-1]
        tensors = self.tensors | {"o": torch.full(size, torch.nan, device="cuda", dtype=torch.bfloat16)}
        launch = launcher({"causal": True, "batch_invariant": batch_invariant})

        def call() -> torch.Tensor:
            launch(tensors)
            return tensors["o"]

        return call

    def microseconds(self, ours: dict[str, Call]) -> dict[str, float]:
        """Checks and times these calls, and those of the rivals that are installed and take the batch."""
        theirs = {"FA3": rivals.paged_fa3, "FlashMLA": rivals.paged_flash_mla}
        calls = ours | {name: call for name, make in theirs.items() if (call := make(self.tensors, self.most_queries))}
        for name, call in calls.items():
            self._check(name, call())
        times = {name: 1e6 * each for name, each in time_bursts({n: Burst(c) for n, c in calls.items()}).items()}
        torch.cuda.empty_cache()
        return times | ({"best rival": min(times[name] for name in theirs if name in times)} if calls != ours else {})

    def _check(self, name: str, o: torch.Tensor) -> None:
        """Raises unless the last rows of the last head of the longest sequence agree with attention in float64."""
        index = int(self.tensors["seqlens_k"].argmax())
        queries, keys = self.batch.lengths[index]
        end = int(self.tensors["cu_seqlens_q"][index + 1])
        rows = slice(end - min(queries, _CHECKED_ROWS), end)
        pages = self.tensors["page_table"][index]
        k, v = (self.tensors[each][:, :, -1].float()[pages].flatten(0, 1)[:keys].double() for each in "kv")
        scores = self.tensors["q"][rows, -1].double() @ k.T * self.batch.head_dim**-0.5
        wanted = (scores + torch.full_like(scores, -torch.inf).triu(keys - len(scores) + 1)).softmax(-1) @ v
        error = float((o[rows, -1] - wanted).norm() / wanted.norm())
        if not (error <= (8e-2 if "q" in self.batch.fp8 else 8e-3) and o.isfinite().all()):
            raise RuntimeError(f"{name} is wrong on {self.batch}: error {error:.3g} or a NaN")


def serving(settings: Settings) -> Iterator[Table]:
    table = Table("serving", "microseconds", [("best rival", "attnjit"), ("invariant", "attnjit")], charted=3)
    for name, batch in BATCHES.items():
        print(f"serving: {name}", file=sys.stderr, flush=True)
        problem = PagedProblem(batch)
        times = problem.microseconds({"attnjit": problem.attnjit(), "invariant": problem.attnjit(batch_invariant=True)})
        table.rows[name] = {key: times[key] for key in ("attnjit", "best rival", "invariant") if key in times}
    yield table


def sweep(settings: Settings) -> Iterator[Table]:
    table = Table("sweep", "microseconds", [("FA3", "attnjit")], charted=0)
    for seed in range(_SWEEP_SIZE):
        print(f"sweep: {seed}", file=sys.stderr, flush=True)
        problem = PagedProblem(random_batch(seed))
        times = problem.microseconds({"attnjit": problem.attnjit()})
        table.rows[f"seed {seed}"] = {key: times[key] for key in ("attnjit", "FA3") if key in times}
    yield table
