"""One pass as a call through XLA's foreign function interface. python/native/xla.cpp is the other end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from attnjit import _native

_TARGET = "attnjit"
for _platform, _ours in {"cpu": "cpu", "CUDA": "cuda", "ROCM": "hip"}.items():
    jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(_ours), platform=_platform)

_AXES = {row.name: row.axes for row in _native.built_in_tensors()}


class Settings(NamedTuple):
    """Every argument of a pass but its arrays. Each becomes an attribute of the same name."""

    causal: bool
    align: str
    left: int
    right: int
    chunk: int
    block_size: int
    index_block: int
    scale: float | None
    softcap: float
    dropout: float
    score_function: str
    mask_function: str
    deterministic: bool
    batch_invariant: bool
    schedule: str
    multiprocessor_margin: int


def coordinate(name: str) -> re.Pattern[str]:
    """Returns a pattern that finds `b` or `h` in a function's text."""
    return re.compile(rf"\b{name}\b(?!\s*\[)")


class Call(NamedTuple):
    """Forward has an `out_dtype`. Backward has none, and each of its outputs is named by a "d" and an input's name."""

    settings: Settings
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # These inputs belong to the functions.
    indexed: tuple[str, ...]
    out_dtype: Any = None

    def reads(self, name: str) -> bool:
        return bool(coordinate(name).search(f"{self.settings.score_function} {self.settings.mask_function}"))

    def is_dense(self) -> bool:
        """Whether every array has the sequences along an axis of their own."""
        return not {"cu_seqlens_q", "cu_seqlens_k", "page_table"} & set(self.inputs)

    def axes(self, name: str, rank: int) -> str:
        """Returns a letter for each axis of an input or an output, as `BuiltInTensor.axes` has."""
        is_indexed = name in self.indexed or (name not in self.inputs and name[1:] in self.indexed)
        letters = "" if is_indexed else _AXES[name]
        return ("." * rank + letters)[len(letters) :]

    def results(self, arrays: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        named = dict(zip(self.inputs, arrays, strict=True))
        if self.out_dtype is None:
            return [jax.ShapeDtypeStruct(named[name[1:]].shape, named[name[1:]].dtype) for name in self.outputs]
        *batch, rows, heads, _ = named["q"].shape
        o = jax.ShapeDtypeStruct((*batch, rows, heads, named["v"].shape[-1]), self.out_dtype)
        return [o, *(jax.ShapeDtypeStruct((*batch, heads, rows), np.float32) for _ in self.outputs[1:])]

    def run(self, *arrays: Array) -> list[Array]:
        values = self.settings._asdict() | {"backward": self.out_dtype is None}
        values |= {"inputs": " ".join(self.inputs), "outputs": " ".join(self.outputs)}
        attributes = {name: _attribute(value) for name, value in values.items() if value is not None}
        results = jax.ffi.ffi_call(_TARGET, self.results(arrays))(*arrays, **attributes)
        return [varying_like(result, arrays) for result in results]


def varying_like(array: Array, others: Sequence[Array]) -> Array:
    """Inside shard_map, marks an array as differing between the shards wherever one of the others does."""
    own, *theirs = (jax.typeof(each).manual_axis_type.varying for each in (array, *others))
    missing = frozenset().union(*theirs) - own
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _attribute(value: str | float) -> Any:
    return value if isinstance(value, str) else np.float32(value) if isinstance(value, float) else np.int32(value)
