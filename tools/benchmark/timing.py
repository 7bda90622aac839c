"""Times contenders against each other on a GPU whose power limit makes the order of runs matter."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

import torch

BURST_SECONDS = 12e-3
REST_SECONDS = 30e-3
ROUNDS = 5
SUSTAINED_SECONDS = 1.0

Work = Callable[[], object]


def _device_seconds(work: Work, times: int = 1) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(times):
        work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e-3 / times


class Burst:
    """Holds enough calls to last BURST_SECONDS, captured in a graph so that no host time is counted."""

    def __init__(self, work: Work) -> None:
        work()
        self._calls = max(1, round(BURST_SECONDS / _device_seconds(work, 2)))
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin()
        for _ in range(self._calls):
            work()
        self._graph.capture_end()
        self._graph.replay()
        torch.cuda.synchronize()

    def seconds(self, replays: int = 1) -> float:
        time.sleep(REST_SECONDS)
        return _device_seconds(self._graph.replay, replays) / self._calls

    def sustained_seconds(self) -> float:
        return self.seconds(round(SUSTAINED_SECONDS / (self.seconds() * self._calls)) + 1)


def time_bursts(bursts: Mapping[str, Burst]) -> dict[str, float]:
    """Returns each contender's median seconds for one call. Each round starts with a different contender."""
    names = list(bursts)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for first in range(ROUNDS):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            samples[name].append(bursts[name].seconds())
    return {name: statistics.median(values) for name, values in samples.items()}
