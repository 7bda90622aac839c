"""The rule for `vmap`. Where it can, it makes the mapped axis a part of the batch, and otherwise it loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
from jax import Array
from jax import numpy as jnp

from attnjit.jax._call import Call
from attnjit.jax._sharding import run_sharded


def run_mapped(call: Call, *arrays: Array) -> list[Array]:
    mapped = jax.custom_batching.custom_vmap(partial(run_sharded, call))

    @mapped.def_vmap
    def rule(size: int, are_mapped: Sequence[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
        run = _as_one_batch if _fits_one_batch(call, are_mapped, arrays) else _one_by_one
        return run(call, size, are_mapped, arrays), [True] * len(call.outputs)

    return list(mapped(*arrays))


def _shapes(are_mapped: Sequence[bool], arrays: Sequence[Array]) -> list[tuple[int, ...]]:
    return [array.shape[int(is_mapped) :] for is_mapped, array in zip(are_mapped, arrays, strict=True)]


def _has_own_batch(call: Call, name: str, shape: tuple[int, ...], batch: int) -> bool:
    return call.axes(name, len(shape)).startswith("b") and shape[0] == batch


def _fits_one_batch(call: Call, are_mapped: Sequence[bool], arrays: Sequence[Array]) -> bool:
    """Whatever differs between the calls needs an axis for the batch, and nothing may depend on a place in that."""
    shapes = _shapes(are_mapped, arrays)
    if call.settings.dropout or call.reads("b") or not call.is_dense():
        return False
    return all(
        _has_own_batch(call, name, shape, shapes[0][0])
        for name, shape, is_mapped in zip(call.inputs, shapes, are_mapped, strict=True)
        if is_mapped or f"d{name}" in call.outputs
    )


def _as_one_batch(call: Call, size: int, are_mapped: Sequence[bool], arrays: Sequence[Array]) -> list[Array]:
    shapes = _shapes(are_mapped, arrays)
    batch, joined = shapes[0][0], []
    for name, shape, is_mapped, array in zip(call.inputs, shapes, are_mapped, arrays, strict=True):
        can_stay_shared = batch == 1 and name in ("bias", "mask") and f"d{name}" not in call.outputs
        is_joined = is_mapped or (_has_own_batch(call, name, shape, batch) and not can_stay_shared)
        joined.append(jnp.broadcast_to(array, (size, *shape)).reshape(size * batch, *shape[1:]) if is_joined else array)
    return [result.reshape(size, batch, *result.shape[1:]) for result in run_mapped(call, *joined)]


def _one_by_one(call: Call, size: int, are_mapped: Sequence[bool], arrays: Sequence[Array]) -> list[Array]:
    def run_one(n: Array) -> list[Array]:
        return run_mapped(call, *(x[n] if is_mapped else x for is_mapped, x in zip(are_mapped, arrays, strict=True)))

    return list(jax.lax.map(run_one, jnp.arange(size)))
