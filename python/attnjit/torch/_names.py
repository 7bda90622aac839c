"""The `names` argument of the operators, whose schemas are fixed.

The string starts with the names of the operator's list of tensors, with spaces between them. It may go on with "@" and
the PyTorch backend that the call stands for, which _outputs.py explains. In forward, a final "+residual" makes the
second output a stack of lse and its residual. So "bias seed@math+residual" has all three parts.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

RESIDUAL = "+residual"


class Names(NamedTuple):
    tensors: list[str]
    stands_for: str
    with_residual: bool


def write_names(tensors: Iterable[str], stands_for: str) -> str:
    # The "@" is always there, so that torch.compile's disk caches don't serve a graph that was traced with no residual.
    return " ".join(tensors) + "@" + stands_for


def read_names(names: str) -> Names:
    tensors, _, stands_for = names.removesuffix(RESIDUAL).partition("@")
    return Names(tensors.split(), stands_for, names.endswith(RESIDUAL))
