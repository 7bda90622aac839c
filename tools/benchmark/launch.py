"""Calls attnjit on tensors that are already allocated, so that only its kernels are timed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attnjit
import torch


def launcher(options: Mapping[str, Any]) -> Callable[[dict[str, torch.Tensor]], None]:
    """Returns a function that launches on the current stream: backward if its tensors have a `do`, else forward."""
    config = attnjit.Config(**options)

    def launch(tensors: dict[str, torch.Tensor]) -> None:
        run = attnjit.backward if "do" in tensors else attnjit.forward
        run(config, tensors, lambda count: torch.empty(count, device="cuda"))

    return launch
