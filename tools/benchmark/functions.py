"""The suite that measures users' functions: beside compiled FlexAttention, and beside the built-in causal mask."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import torch
from problem import Attend, BackwardProblem, Problem
from report import Settings, Table
from torch._functorch import config as autograd_config
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from variant import Function, Variant
from variants import CAUSAL, FULL, teraflops

CAUSAL_FUNCTION = Function("kv <= q", lambda b, h, q, kv: kv <= q)
PREFIXES = (300, 1024, 777, 1500)
# Each row lists the positions at which one sequence's documents start, apart from the first, which starts at 0.
DOCUMENTS = ((700, 1900, 2200, 3500), (2500,), (150, 400, 1400, 1700, 2900, 3300), (1000, 1300, 3100))


def cases() -> Iterator[tuple[str, Variant]]:
    prefix = torch.tensor(PREFIXES, device="cuda", dtype=torch.int32)
    positions = torch.arange(FULL.length, device="cuda")
    doc = torch.stack([sum((positions >= start).int() for start in starts) for starts in DOCUMENTS])
    table = torch.randn(FULL.heads, 32, device="cuda")

    mask = Function("kv <= q || kv < prefix[b]", lambda b, h, q, kv: (kv <= q) | (kv < prefix[b]))
    yield "prefix-LM", Variant(mask=mask, extras={"prefix": prefix})
    mask = Function("kv <= q && doc[b, q] == doc[b, kv]", lambda b, h, q, kv: (kv <= q) & (doc[b, q] == doc[b, kv]))
    yield "documents", Variant(mask=mask, extras={"doc": doc})
    yield "window", Variant(mask=Function("kv <= q && q - kv < 1024", lambda b, h, q, kv: (kv <= q) & (q - kv < 1024)))
    score = Function("30 * tanh(score / 30)", lambda score, b, h, q, kv: 30 * torch.tanh(score / 30))
    yield "softcap", Variant(mask=CAUSAL_FUNCTION, score=score)
    score = Function(
        "score + table[h, min(abs(q - kv), 31)]",
        lambda score, b, h, q, kv: score + table[h, (q - kv).abs().clamp(max=31)],
    )
    yield "relative positions", Variant(mask=CAUSAL_FUNCTION, score=score, extras={"table": table})


def _flex(variant: Variant) -> Attend:
    """Returns compiled FlexAttention for a variant. Its block mask is made once here, and so isn't timed."""
    assert variant.mask
    # After eight recompiles of one function, PyTorch would stop compiling it.
    torch.compiler.reset()
    blocks = create_block_mask(variant.mask.compute, FULL.batch, None, FULL.length, FULL.length)
    score = variant.score.compute if variant.score else None
    return partial(torch.compile(flex_attention, dynamic=False, fullgraph=True), score_mod=score, block_mask=blocks)


def functions(settings: Settings) -> list[Table]:
    """Runs the suite. Set CUDA_CACHE_DISABLE=1, or the driver's own cache may shorten the times to compile."""
    # With donated buffers, FlexAttention's backward can't be run twice on the same forward.
    autograd_config.donated_buffer = False
    kinds = {"forward": Problem, "backward": BackwardProblem}
    ratios = [("attnjit", "FlexAttention")]
    tables = {title: Table(f"functions-{title}", "TFLOP/s of visible pairs", ratios) for title in kinds}
    causal = Table("functions-causal", "TFLOP/s", [("kv <= q", "built in")], charted=0)
    ready = Table("functions-ready", "milliseconds until both passes have run once", charted=0)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ATTNJIT_CACHE_DIR"] = cache
        for title, kind in kinds.items():
            problems = {"kv <= q": kind(FULL, variant=Variant(mask=CAUSAL_FUNCTION)), "built in": kind(CAUSAL)}
            causal.rows[title] = teraflops({label: (each, each.attnjit()) for label, each in problems.items()})
        for name, variant in cases():
            print(f"functions: {name}", file=sys.stderr, flush=True)
            problems = {title: kind(FULL, variant=variant) for title, kind in kinds.items()}
            start = time.perf_counter()
            ours = {title: problem.attnjit() for title, problem in problems.items()}
            for work in ours.values():
                work()
            torch.cuda.synchronize()
            ready.rows[name] = {"attnjit": 1e3 * (time.perf_counter() - start)}
            flex = _flex(variant)
            for title, problem in problems.items():
                contenders = {"attnjit": (problem, ours[title]), "FlexAttention": (problem, problem.peer(flex))}
                tables[title].rows[name] = teraflops(contenders)
    return [*tables.values(), causal, ready]
