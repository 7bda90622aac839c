"""Running a pass on arrays that are sharded over the batch and the heads. JAX gathers any other axis first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from attnjit.jax._call import Call, coordinate

# The functions read the first sequence and head of their shard from an array of this name.
_SHARD_START = "shard_start"


def run_sharded(call: Call, *arrays: Array) -> list[Array]:
    mesh = jax.typeof(arrays[0]).sharding.mesh
    if jax.device_count() == 1 or mesh.are_all_axes_manual:
        return call.run(*arrays)
    partitioned = custom_partitioning(lambda *each: tuple(call.run(*each)))
    partitioned.def_partition(
        partition=partial(_partition, call),
        infer_sharding_from_operands=lambda *shapes: _partition(call, *shapes)[2],
        sharding_rule=_rule(call, arrays),
    )
    meshes = [jax.typeof(each).sharding.mesh for each in arrays if jax.typeof(each).sharding.mesh.explicit_axes]
    if not meshes:
        return list(partitioned(*arrays))
    # Where shardings are a part of the types, a gradient must have that of its input.
    specs = {name: jax.typeof(array).sharding.spec for name, array in zip(call.inputs, arrays, strict=True)}
    layout = _Layout(call, meshes[0], arrays, specs["q"])
    wanted = [
        NamedSharding(meshes[0], specs[name[1:]] if call.out_dtype is None else layout.spec(name, result.shape))
        for name, result in zip(call.outputs, call.results(arrays), strict=True)
    ]
    return list(jax.sharding.auto_axes(partitioned, out_sharding=tuple(wanted))(*arrays))


def _lengths(call: Call, arrays: Sequence[Any]) -> dict[str, int]:
    """Returns the lengths of the axes that can be cut. Dropout's mask depends on places in both, so it allows none."""
    q, k = arrays[0].shape, arrays[1].shape
    if call.settings.dropout:
        return {}
    return {"h": q[-2], "k": k[-2]} | ({"b": q[0]} if call.is_dense() else {})


def _rule(call: Call, arrays: Sequence[Array]) -> str:
    """Tells the compiler which axes belong together, so that it can pass shardings through the call."""
    lengths, others = _lengths(call, arrays), itertools.count()

    def factors(name: str, shape: tuple[int, ...]) -> str:
        letters = call.axes(name, len(shape))
        if lengths.get("h") == lengths.get("k"):
            letters = letters.replace("k", "h")
        pairs = zip(letters, shape, strict=True)
        return " ".join(letter if lengths.get(letter) == length else f"n{next(others)}" for letter, length in pairs)

    sides = (call.inputs, arrays), (call.outputs, call.results(arrays))
    return " -> ".join(", ".join(factors(n, x.shape) for n, x in zip(*side, strict=True)) for side in sides)


class _Layout:
    """The axes of the mesh over which the batch and the heads are cut. They follow q's, where those cut evenly."""

    def __init__(self, call: Call, mesh: Any, arrays: Sequence[Any], of_q: PartitionSpec) -> None:
        self._call, self._lengths = call, _lengths(call, arrays)
        self.cuts: dict[str, tuple[str, ...]] = {}
        for letter, entry in zip(call.axes("q", arrays[0].ndim), of_q, strict=False):
            names = () if entry is None else (entry,) if isinstance(entry, str) else tuple(entry)
            shards = math.prod(mesh.shape[name] for name in names)
            if shards == 1 or letter not in self._lengths or self._lengths[letter] % shards:
                continue
            if letter == "h" and self._lengths["k"] % shards == 0:
                self.cuts["k"] = names
            if letter == "b" or "k" in self.cuts or self._lengths["k"] == 1:
                self.cuts[letter] = names

    def spec(self, name: str, shape: tuple[int, ...]) -> PartitionSpec:
        pairs = zip(self._call.axes(name, len(shape)), shape, strict=True)
        return PartitionSpec(*(self.cuts.get(x) if self._lengths.get(x) == length else None for x, length in pairs))

    def shared_over(self, spec: PartitionSpec) -> tuple[str, ...]:
        """Returns the cuts along which every shard has all of an array."""
        own = {name for entry in spec if entry for name in ((entry,) if isinstance(entry, str) else entry)}
        return tuple(name for letter in "bh" for name in self.cuts.get(letter, ()) if name not in own)


def _partition(
    call: Call, mesh: Any, inputs: Sequence[Any], outputs: Sequence[Any]
) -> tuple[Any, Callable[..., Any], Any, Any]:
    layout = _Layout(call, mesh, inputs, getattr(inputs[0].sharding, "spec", PartitionSpec()))
    of_inputs, of_outputs = (
        tuple(NamedSharding(mesh, layout.spec(name, each.shape)) for name, each in zip(*side, strict=True))
        for side in ((call.inputs, inputs), (call.outputs, outputs))
    )

    def run_shard(*arrays: Array) -> tuple[Array, ...]:
        results = _run_at(call, layout.cuts, arrays)
        sums = [layout.shared_over(sharding.spec) for sharding in of_outputs]
        return tuple(jax.lax.psum(each, over) if over else each for each, over in zip(results, sums, strict=True))

    return mesh, run_shard, of_outputs, of_inputs


def _run_at(call: Call, cuts: dict[str, tuple[str, ...]], arrays: Sequence[Array]) -> list[Array]:
    """Runs one shard, whose functions still see the places of its sequences and heads in the whole call."""
    moved = [letter for letter in "bh" if letter in cuts and call.reads(letter)]
    if not moved:
        return call.run(*arrays)
    q, settings = arrays[0], call.settings
    starts = [jax.lax.axis_index(cuts[letter]) * q.shape[0 if letter == "b" else -2] for letter in moved]
    for n, letter in enumerate(moved):
        shift = partial(coordinate(letter).sub, f"({letter} + {_SHARD_START}[{n}])")
        settings = settings._replace(
            score_function=shift(settings.score_function), mask_function=shift(settings.mask_function)
        )
    return call._replace(settings=settings, inputs=(*call.inputs, _SHARD_START)).run(*arrays, jnp.stack(starts))
