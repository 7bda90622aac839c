"""The suite for attnjit.jax: the grid under jit, beside the cuDNN implementation of jax.nn.dot_product_attention."""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from grid import GRID
from report import Settings, Table
from timing import BURST_SECONDS, REST_SECONDS, ROUNDS

_TOLERANCE = 0.01


def _seconds(work: Callable[[], Any], calls: int) -> float:
    """Times by the wall clock. JAX dispatches the next call while one runs, so the host's time is nearly hidden."""
    import jax

    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    for _ in range(calls):
        result = work()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def _microseconds(contenders: dict[str, Callable[[], Any]]) -> dict[str, float]:
    import jax

    ours, theirs = (jax.tree.leaves(work()) for work in contenders.values())
    for got, wanted in zip(ours, theirs, strict=True):
        error, size = (jax.numpy.linalg.norm(x.astype("float32").ravel()) for x in (got - wanted, wanted))
        if not error <= _TOLERANCE * size:
            raise RuntimeError("attnjit and cuDNN disagree")
    calls = max(2, round(BURST_SECONDS / _seconds(contenders["attnjit"], 2)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(ROUNDS):
        for name in sorted(contenders, reverse=turn % 2 == 0):
            samples[name].append(_seconds(contenders[name], calls))
    return {name: 1e6 * statistics.median(values) for name, values in samples.items()}


def _both_passes(attend: Callable[..., Any], q: Any, k: Any, v: Any, do: Any) -> Any:
    import jax

    return jax.vjp(attend, q, k, v)[1](do)


def under_jax(settings: Settings) -> list[Table]:
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.4"
    import attnjit.jax
    import jax

    forward, both = (
        Table(f"jax-{name}", "microseconds", [("cuDNN", "attnjit")], charted=0) for name in ("forward", "both-passes")
    )
    functions: dict[str, Any] = {
        "attnjit": attnjit.jax.dot_product_attention,
        "cuDNN": partial(jax.nn.dot_product_attention, implementation="cudnn"),
    }
    for shape in GRID:
        print(f"jax: {shape}", file=sys.stderr, flush=True)
        arrays = [
            jax.random.normal(jax.random.key(n), (shape.batch, shape.length, heads, shape.head_dim), "bfloat16")
            for n, heads in enumerate((shape.heads, shape.kv_heads, shape.kv_heads, shape.heads))
        ]
        masked = {name: partial(function, is_causal=shape.causal) for name, function in functions.items()}
        forward.rows[str(shape)] = _microseconds({x: partial(jax.jit(f), *arrays[:3]) for x, f in masked.items()})
        both.rows[str(shape)] = _microseconds(
            {x: partial(jax.jit(partial(_both_passes, f)), *arrays) for x, f in masked.items()}
        )
    return [forward, both]
