"""Making PyTorch's scaled_dot_product_attention and varlen_attn use attnjit, and undoing that."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
import torch.compiler.config
import torch.nn.attention

import attnjit
from attnjit.torch._flash_operators import replace_flash_operators
from attnjit.torch._kernels import count_fallback, has_kernels_for, run_while_compiling
from attnjit.torch._sdpa import replace_sdpa

_changes = ExitStack()


class Activation:
    """Undoes `activate` on `remove`, or at the end of a `with` block."""

    def remove(self) -> None:
        deactivate()

    def __enter__(self) -> Activation:
        return self

    def __exit__(self, *exception: object) -> None:
        deactivate()


def activate(devices: Sequence[str] = ("cuda",)) -> Activation:
    """Makes PyTorch's own attention functions use attnjit on these kinds of device, until `deactivate` is called.

    With "cpu" among the devices, CPU tensors go to the simulator, which is only fit for tests.
    """
    if isinstance(devices, str) or not set(devices) <= {"cuda", "cpu"}:
        raise ValueError(f"devices is {devices!r}; it must be a list of 'cuda' and 'cpu'")
    deactivate()
    if "cuda" in devices:
        _changes.enter_context(_keeping_varlen_from_cudnn())
    _changes.enter_context(_replacing_kernels(frozenset(devices)))
    _changes.enter_context(_marking_compiled_code(f"+attnjit-{attnjit.__version__}-{'-'.join(sorted(devices))}"))
    return Activation()


def deactivate() -> None:
    """Gives PyTorch's attention functions their own kernels back."""
    _changes.close()


@contextmanager
def _replacing_kernels(devices: Collection[str]) -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            replace_sdpa(library, devices)
            for device in devices:
                replace_flash_operators(library, device.upper())
        yield
    finally:
        library._destroy()


@contextmanager
def _marking_compiled_code(mark: str) -> Iterator[None]:
    """torch.compile's disk caches don't know which kernels a graph was traced with, but their keys have a tag.

    A value that is assigned to the tag may hold for one thread only, and the program may assign its own. So the mark
    is added whenever the tag is read.
    """
    settings = type(torch.compiler.config)
    settings.cache_key_tag = property(lambda config: config.__getattr__("cache_key_tag") + mark)
    try:
        yield
    finally:
        del settings.cache_key_tag


@contextmanager
def _keeping_varlen_from_cudnn() -> Iterator[None]:
    """varlen_attn chooses between cuDNN and the flash operators in Python, by asking one function about the GPU."""
    name = "torch.nn.attention.varlen"
    varlen = importlib.import_module(name) if importlib.util.find_spec(name) else None
    suits_cudnn = getattr(varlen, "_should_use_cudnn", None)
    if suits_cudnn is None:
        yield
        return

    @run_while_compiling
    def should_use_cudnn(index: int) -> bool:
        ours = torch.backends.cuda.flash_sdp_enabled() and has_kernels_for(torch.device("cuda", index))
        if ours or not suits_cudnn(index):
            return False
        count_fallback()
        return True

    vars(varlen)["_should_use_cudnn"] = should_use_cudnn
    try:
        yield
    finally:
        vars(varlen)["_should_use_cudnn"] = suits_cudnn


if hasattr(torch.nn.attention, "register_flash_attention_impl"):
    torch.nn.attention.register_flash_attention_impl("attnjit", register_fn=activate)
