from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

__version__: str

class Error(RuntimeError): ...
class UsageError(Error, ValueError): ...
class DeviceError(Error): ...
class InternalError(Error): ...

class Config:
    """What to compute. It is the C++ Config without the types and head dims, which each call's tensors give."""

    def __init__(
        self,
        *,
        causal: bool = False,
        align: str = "bottom-right",
        window: tuple[int, int] = (-1, -1),
        chunk: int = 0,
        block_size: int = 128,
        scale: float | None = None,
        softcap: float = 0.0,
        dropout: float = 0.0,
        score_function: str = "",
        mask_function: str = "",
        deterministic: bool = False,
        batch_invariant: bool = False,
        schedule: str = "",
        index_block: int = 1,
    ) -> None: ...

def forward(
    config: Config,
    tensors: dict[str, Any],
    allocate: Callable[[int], Any] | None = None,
    stream: int | None = None,
    seed: int = 0,
    offset: int = 0,
    multiprocessor_margin: int = 0,
) -> None:
    """Runs forward on tensors given by name, and fills those that are its outputs.

    If the call needs a workspace, `allocate(count)` must return a tensor of `count` 32-bit numbers on the same device.
    """

def backward(
    config: Config,
    tensors: dict[str, Any],
    allocate: Callable[[int], Any] | None = None,
    stream: int | None = None,
    seed: int = 0,
    offset: int = 0,
    multiprocessor_margin: int = 0,
) -> None:
    """Runs backward on tensors given by name, and fills those that are gradients. The arguments are as in `forward`."""

# These two are the same, except that q, k, v, o and their gradients are [batch, heads, rows, head_dim].
forward_heads_first = forward
backward_heads_first = backward

def find_block_mask(
    config: Config,
    tensors: dict[str, Any],
    allocate: Callable[[int], Any] | None = None,
    stream: int | None = None,
    seed: int = 0,
    offset: int = 0,
    multiprocessor_margin: int = 0,
) -> None:
    """Finds which blocks the mask hides or shows, and writes their states to the tensor named "found_block_mask"."""

def merge(tensors: dict[str, Any], stream: int | None = None) -> None:
    """Combines the results of two shards of the keys, "o_a" with "lse_a" and "o_b" with "lse_b", into "o" and "lse"."""

def append(tensors: dict[str, Any], interleaved: bool = False, stream: int | None = None) -> None:
    """Writes "new_k" and "new_v" into the cache "k" and "v". With "cos" and "sin", it applies rotary embedding."""

def tune(config: Config, tensors: dict[str, Any], max_trials: int = 64, stream: int | None = None) -> str:
    """Tunes backward if there is a "do", and else forward. It adds the winner to the tuning file, and returns it."""

def warm(
    configs: Sequence[Config],
    calls: Sequence[dict[str, tuple[str, list[int], list[int] | None]]],
    device: str,
    interleaved: bool,
) -> None:
    """Does the work of `attnjit.warm`. Each tensor is given as its type, its shape, and its strides or None."""

def write_bundle(file: str | PathLike[str], targets: Sequence[str], tuned_for: str = "") -> None:
    """Writes a bundle, for these targets, of every plan that this process has used on a GPU or on the simulator."""

def load_bundle(file: str | PathLike[str]) -> None:
    """Makes the plans in a bundle available to later calls, which then need not compile them."""

def allow_compiling(allowed: bool) -> None:
    """With False, a call that needs a plan which no loaded bundle has is an error."""

def simulate(target: str) -> None:
    """Sets the target that tensors in host memory are simulated on. It starts as sm_90a."""

class BuiltInTensor:
    """A row of the library's table of tensors, which src/attention/problem/tensor_table.hpp explains."""

    name: str
    axes: str
    """A letter for each axis: batch, heads, kv heads, t for queries, s for keys, and a dot for any other."""
    is_extra: bool
    is_float32: bool
    gradient: str | None
    reserves_name: bool
    yields_name: bool

def built_in_tensors() -> list[BuiltInTensor]: ...
def indexed_tensors(config: Config) -> list[str]:
    """Returns the names of the tensors that the configuration's score function and mask function index."""

def xla_handler(platform: str) -> object:
    """Returns a capsule with the function through which XLA runs a pass on "cpu", "cuda" or "hip"."""

def can_open(device: str) -> bool:
    """Whether attnjit has kernels for a device such as "cuda:0", and its driver can load them."""

def widest_head(device: str, dtype: str) -> int:
    """Returns the widest head that both passes take on a device, or 0 if it has no kernels for the type."""
