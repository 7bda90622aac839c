"""What the library's table says of the built-in tensors, as the lists that this package needs."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache

from attnjit import _native

_TABLE = _native.built_in_tensors()

# The optional inputs of both passes, and those of them that the kernels take only in float32.
EXTRAS = tuple(row.name for row in _TABLE if row.is_extra)
FLOAT32_EXTRAS = tuple(row.name for row in _TABLE if row.is_extra and row.is_float32)
# The name of the gradient of each tensor that has one.
GRADIENTS = {row.name: row.gradient for row in _TABLE if row.gradient is not None}
# A function's tensor can't have a reserved name. It may have a yielding one, and then displaces the built-in tensor.
# Only the reserved names of inputs and outputs are listed, and not those of their gradients.
RESERVED = tuple(row.name for row in _TABLE if row.reserves_name and row.name not in GRADIENTS.values())
YIELDING = tuple(row.name for row in _TABLE if row.yields_name)


def gradient_name(name: str) -> str:
    """Returns the name under which backward takes the gradient of a built-in tensor or of a function's tensor."""
    return GRADIENTS.get(name) or f"d{name}"


@lru_cache(maxsize=256)
def indexed_tensors(score_function: str, mask_function: str) -> tuple[str, ...]:
    """Returns the names of the tensors that the texts of these functions index."""
    return tuple(_native.indexed_tensors(_native.Config(score_function=score_function, mask_function=mask_function)))


def check_function_tensor_name(
    name: str, taken: Container[str], siblings: Container[str], score_function: str, mask_function: str
) -> None:
    """Refuses a name that the call already has, or that the library would take for a built-in tensor or a gradient."""
    is_gradient = name[:1] == "d" and (name[1:] in RESERVED or name[1:] in siblings)
    if name in taken or name in RESERVED or is_gradient or not name.isidentifier():
        raise _native.UsageError(f"a function's tensor can't be named '{name}'; choose another name")
    if name in YIELDING and name not in indexed_tensors(score_function, mask_function):
        raise _native.UsageError(f"`tensors` holds one named '{name}', and no function indexes it")
