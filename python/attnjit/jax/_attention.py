"""The public functions, which check their arguments and convert them to a call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp

from attnjit import _native
from attnjit._arguments import UNBOUNDED, advice_on_keyword, sides, whole
from attnjit._tensors import EXTRAS, FLOAT32_EXTRAS, check_function_tensor_name
from attnjit.jax._call import Call, Settings
from attnjit.jax._gradients import attend

_TYPES = tuple(map(jnp.dtype, ("float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e4m3fnuz")))


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    align: str = "bottom-right",
    window: tuple[int | None, int | None] | None = UNBOUNDED,
    chunk: int = 0,
    block_size: int = 128,
    scale: float | Array | None = None,
    softcap: float = 0.0,
    dropout: float = 0.0,
    dropout_key: Array | None = None,
    score_function: str = "",
    mask_function: str = "",
    tensors: Mapping[str, Any] | None = None,
    deterministic: bool = False,
    batch_invariant: bool = False,
    schedule: str = "",
    backward_schedule: str = "",
    out_dtype: Any = None,
    return_lse: bool = False,
    multiprocessor_margin: int = 0,
    index_block: int = 1,
    **extras: Any,
) -> Any:
    """Returns o, or with `return_lse` o and lse. Arrays are [batch, rows, heads, head_dim], or packed.

    The options are those of `attnjit.torch.attention`, except that the functions must be text, and that dropout takes
    its mask from `dropout_key`.
    """
    named = dict(zip("qkv", map(jnp.asarray, (q, k, v)), strict=True))
    q = named["q"]
    if q.ndim not in (3, 4) or q.dtype not in _TYPES or min(named["k"].ndim, named["v"].ndim) < 3:
        raise _native.UsageError(
            f"q is {q.dtype}{list(q.shape)}; q, k and v need 4 axes, or 3 if packed, and a type of at most 32 bits"
        )
    if not (isinstance(score_function, str) and isinstance(mask_function, str)):
        raise TypeError("with JAX, a score or mask function must be text, which indexes the arrays in `tensors`")
    if isinstance(scale, Array):
        extras["scale"], scale = scale.reshape(1), None
    named |= _gather(extras)
    if dropout:
        if dropout_key is None:
            raise _native.UsageError("dropout needs a dropout_key, such as one from jax.random.split")
        named["seed"] = jax.random.bits(dropout_key, (2,), jnp.uint32)
    for name, array in (tensors or {}).items():
        check_function_tensor_name(name, named, tensors or {}, score_function, mask_function)
        named[name] = jnp.asarray(array)

    settings = Settings(
        bool(causal),
        align,
        *sides(window),
        whole("chunk", chunk),
        whole("block_size", block_size),
        whole("index_block", index_block),
        None if scale is None else float(scale),
        float(softcap),
        float(dropout),
        score_function,
        mask_function,
        bool(deterministic),
        bool(batch_invariant),
        schedule,
        whole("multiprocessor_margin", multiprocessor_margin),
    )
    natural = jnp.bfloat16 if q.dtype.itemsize == 1 else q.dtype
    call = Call(settings, tuple(named), ("o", "lse"), tuple(tensors or ()), jnp.dtype(out_dtype or natural))
    o, lse = attend(call, backward_schedule, *named.values())
    return (o, lse) if return_lse else o


def _gather(extras: Mapping[str, Any]) -> dict[str, Array]:
    for name in extras:
        if name in ("seed", "offset"):
            raise TypeError(f"unexpected keyword argument '{name}'; with JAX, dropout takes a `dropout_key`")
        if name not in EXTRAS:
            raise TypeError(f"unexpected keyword argument '{name}'; {advice_on_keyword(name)}")
    given = {name: array for name, array in extras.items() if array is not None}
    return {name: jnp.asarray(array, jnp.float32 if name in FLOAT32_EXTRAS else None) for name, array in given.items()}


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: float | Array | None = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """Does what the function of this name in jax.nn does, except that a query that sees no key gets zeros.

    `implementation` names one of JAX's own, so it has no effect.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ValueError(f"implementation is {implementation!r}; it must be None, 'xla' or 'cudnn'")
    window = (local_window_size,) * 2 if isinstance(local_window_size, int) else local_window_size
    if window is not None and min(window) < 0:
        raise ValueError(f"local_window_size is {local_window_size}; attnjit takes no negative size")
    query, key, value = (jnp.asarray(each) for each in (query, key, value))
    options: dict[str, Any] = {"causal": is_causal, "window": window, "mask": mask, "scale": scale}
    options |= {"seqlens_q": query_seq_lengths, "seqlens_k": key_value_seq_lengths}
    if bias is not None:
        options["bias"] = bias if jnp.result_type(bias) == query.dtype else jnp.asarray(bias, jnp.float32)
    if isinstance(scale, Array):
        # The scale may be learnt, and only a function's array can have a gradient.
        factor = scale.astype(jnp.float32).reshape(1)
        options |= {"scale": 1.0, "score_function": "score * factor[0]", "tensors": {"factor": factor}}
    arrays = (jnp.expand_dims(each, range(4 - each.ndim)) for each in (query, key, value))
    o, lse = attention(*arrays, align="top-left", return_lse=True, **options)
    if not return_residual:
        return o.reshape(*query.shape[:-1], -1)
    residual = jax.lax.stop_gradient(lse).swapaxes(1, 2).astype(key.dtype)
    return o.reshape(*query.shape[:-1], -1), residual.reshape(query.shape[:-1])
