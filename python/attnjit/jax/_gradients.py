"""Attention as a function that JAX can differentiate."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.custom_derivatives import SymbolicZero

from attnjit import _native
from attnjit.jax._call import Call, varying_like
from attnjit.jax._mapping import run_mapped

_DIFFERENTIABLE = {row.name for row in _native.built_in_tensors() if row.gradient}


@partial(jax.jit, static_argnums=(0, 1))
def attend(call: Call, backward_schedule: str, *arrays: Array) -> tuple[Array, Array]:
    """Returns o and lse."""
    # Inside shard_map, making every array differ between the shards gives a shared one's gradient its sum.
    o, lse = _attend(call, backward_schedule, *(varying_like(x, arrays) for x in arrays))
    return o, lse


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attend(call: Call, backward_schedule: str, *arrays: Array) -> list[Array]:
    return run_mapped(call, *arrays)


def _forward(call: Call, backward_schedule: str, *primals: Any) -> tuple[list[Array], Any]:
    arrays = [primal.value for primal in primals]
    moving = [name for name, x in zip(call.inputs, primals, strict=True) if x.perturbed and _is_real(x.value)]
    for name in moving:
        if name not in _DIFFERENTIABLE and name not in call.indexed:
            raise _native.UsageError(f"{name} gets no gradient; stop it, or index the array in a score function")
    o, lse, residual = run_mapped(call._replace(outputs=("o", "lse", "lse_residual")), *arrays)
    # The keys of a dictionary reach backward as they are, where any value would have to be an array.
    return [o, lse], (arrays, o, lse, residual, dict.fromkeys(moving))


def _is_real(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _backward(call: Call, backward_schedule: str, saved: Any, cotangents: Any) -> tuple[Array | None, ...]:
    (arrays, o, lse, residual, moving), (do, dlse) = saved, cotangents
    o = o.astype(arrays[0].dtype)
    more = {"o": o, "lse": lse, "lse_residual": residual}
    more["do"] = jnp.zeros_like(o) if isinstance(do, SymbolicZero) else do.astype(o.dtype)
    if not isinstance(dlse, SymbolicZero):
        more["dlse"] = dlse
    wanted = [name for name in call.inputs if name in moving or name in ("q", "k", "v")]
    settings = call.settings._replace(schedule=backward_schedule, batch_invariant=False)
    backward = Call(settings, (*call.inputs, *more), tuple(f"d{name}" for name in wanted), call.indexed)
    gradients = dict(zip(wanted, run_mapped(backward, *arrays, *more.values()), strict=True))
    return tuple(gradients.get(name) for name in call.inputs)


_attend.defvjp(_forward, _backward, symbolic_zeros=True)
