"""Running scaled_dot_product_attention through attnjit, for each call in which it can do all that PyTorch would.

Replacing the kernels of PyTorch's flash operators is not enough. PyTorch sends most calls to cuDNN, and never gives
those operators a mask or float32. So this module also replaces the code that chooses a backend.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend

from attnjit.torch import _operators
from attnjit.torch._direct import Layouts, attend_directly, layouts_for
from attnjit.torch._kernels import Settings, count_fallback, draw_seed, has_kernels_for, is_within_limits, widest_head

# These subclasses pass on any operator. Others may know only PyTorch's own.
_TRANSPARENT = ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")
_BACKENDS = {SDPBackend.MATH.value: "math", SDPBackend.EFFICIENT_ATTENTION.value: "efficient"}

# Asking PyTorch for its backend takes much of a small call's time, so plain eager calls remember how they were served.
Route = tuple[Settings, str, Layouts]
_MOST_ROUTES = 256
_routes: dict[Hashable, Route] = {}


def replace_sdpa(library: torch.library.Library, devices: Collection[str]) -> None:
    """The operator is a composite of others, so its one kernel serves every device, layout and compiler."""
    name = "aten::scaled_dot_product_attention"
    composite, mapped = (torch.library.get_kernel(name, key) for key in ("CPU", "FuncTorchVmapMode"))
    library.impl(name, _kernel(composite, devices), "CompositeImplicitAutograd", with_keyset=True)
    # Under vmap PyTorch has a second kernel, which goes straight to its own choice.
    library.impl(name, _kernel(mapped, devices), "FuncTorchVmapMode", with_keyset=True)


def _kernel(original: Any, devices: Collection[str]) -> Callable[..., Any]:
    def kernel(keys: Any, q: Tensor, *rest: Any, **options: Any) -> Any:
        if ("cuda" if q.is_cuda else q.device.type) in devices:
            if (o := (_attend if q.dim() == 4 else _attend_reshaped)(q, *rest, **options)) is not None:
                return o
            count_fallback()
        return original.call_boxed(keys, q, *rest, **options)

    return kernel


def _attend_reshaped(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *rest: Any, **options: Any) -> Any:
    """Serves three or five axes as four. PyTorch gives such calls to its math backend, so the results mimic that."""
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    if q.dim() not in (3, 5) or not _are_ordinary(tensors) or (mask is not None and mask.dim() > q.dim()):
        return None
    batch = q.shape[:-3]
    if _dispatch_themselves(tensors) or any(each.dim() != q.dim() or each.shape[:-3] != batch for each in (k, v)):
        return None
    if mask is not None and batch and mask.dim() > 3:
        # A mask that broadcasts along only one of the two batch axes would have to be copied for each sequence.
        if (1, *mask.shape[:-3])[-2:] not in ((1, 1), tuple(batch)):
            return None
        mask = mask.flatten(0, -4)
    q, k, v = (each.flatten(0, 1) if batch else each[None] for each in (q, k, v))
    o = _attend(q, k, v, mask, *rest, backend="math", **options)
    return None if o is None else o.view(*batch, *o.shape[1:])


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    backend: str | None = None,
) -> Any:
    """Returns o, or None if the call is left to PyTorch. That includes invalid calls, so that PyTorch reports them."""
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    watched = not _operators.is_unwatched(tensors)
    if not torch._C._get_flash_sdp_enabled() or (watched and _needs_pytorchs_operators()):
        return None
    if not (q.dtype == k.dtype == v.dtype and _are_ordinary(tensors)):
        return None
    is_plain = not (watched or mask is not None or dropout or backend)
    facts = (causal, scale, enable_gqa, _facts_of(q, k, v)) if is_plain else None
    if (route := _routes.get(facts)) is not None and (o := attend_directly(q, k, v, {}, *route)) is not None:
        return o
    of_mask = None if mask is None else (mask.shape, mask.dtype)
    # A traced call may have symbolic shapes, which can't be keys of the cache.
    settings = (_settings_for if watched else _remembered_settings)(
        q.shape, k.shape, v.shape, q.dtype, widest_head(q.device, q.dtype), of_mask, dropout, causal, scale, enable_gqa
    )
    if settings is None:
        return None
    if watched and _dispatch_themselves(tensors):
        # Context parallelism works by intercepting this operator on distributed tensors.
        if settings.align == "bottom-right" and hasattr(q, "device_mesh"):
            return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, dropout, causal, scale=scale)[0]
        return None

    extras = {} if mask is None else {"mask" if mask.dtype == torch.bool else "bias": mask}
    if dropout:
        extras["seed"] = draw_seed(q.device)
    backend = backend or _pytorchs_backend(watched, q, k, v, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)
    if not watched and backend != "math":
        route = settings, backend, layouts_for(q, k, v, backend)
        if facts is not None:
            _remember(facts, route)
        if (o := attend_directly(q, k, v, extras, *route)) is not None:
            return o
    o = _operators.forward(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), extras, settings, False, backend)
    # The math backend doesn't keep its output for backward, so a program may overwrite it.
    return (o.clone() if backend == "math" and o.requires_grad else o).transpose(1, 2)


def _facts_of(q: Tensor, k: Tensor, v: Tensor) -> Hashable:
    """Returns what PyTorch's choice of a backend depends on, besides the call's options."""
    c = torch._C
    tensors = q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride(), q.dtype, q.device
    gradients = torch.is_grad_enabled(), q.requires_grad, k.requires_grad, v.requires_grad
    enabled = c._get_math_sdp_enabled(), c._get_mem_efficient_sdp_enabled(), c._get_cudnn_sdp_enabled()
    return tensors, gradients, enabled, c._get_deterministic_algorithms(), *c._get_sdp_priority_order()


def _remember(facts: Hashable, route: Route) -> None:
    if len(_routes) >= _MOST_ROUTES:
        _routes.clear()
    _routes[facts] = route


def _needs_pytorchs_operators() -> bool:
    """Transforms may take derivatives that attnjit lacks, and an exported program must run without it."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or torch.compiler.is_exporting():
        return True
    inductor = sys.modules.get("torch._inductor.virtualized")
    return inductor is not None and inductor.V.aot_compilation is True


def _dispatch_themselves(tensors: tuple[Tensor, ...]) -> bool:
    return any(each._python_dispatch and type(each).__name__ not in _TRANSPARENT for each in tensors)


def _are_ordinary(tensors: tuple[Tensor, ...]) -> bool:
    device = tensors[0].device
    for tensor in tensors:
        if tensor.is_nested or tensor.layout != torch.strided or tensor.device != device:
            return False
    return has_kernels_for(device)


def _settings_for(
    q: torch.Size,
    k: torch.Size,
    v: torch.Size,
    dtype: torch.dtype,
    widest: int,
    mask: tuple[torch.Size, torch.dtype] | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Settings | None:
    """Gives None for shapes or numbers that the kernels don't take."""
    if not (len(q) == len(k) == len(v) == 4 and 0 not in (*q, *k) and is_within_limits(q, v, widest, dropout, scale)):
        return None
    grouped = q[1] == k[1] or (enable_gqa and q[1] % k[1] == 0)
    if not (grouped and q[0] == k[0] and q[3] == k[3] and k[:3] == v[:3]):
        return None
    if mask is not None:
        lengths = zip(reversed(mask[0]), (k[2], q[2], q[1], q[0]), strict=False)
        broadcasts = len(mask[0]) <= 4 and all(length == 1 or length == whole for length, whole in lengths)
        if causal or not broadcasts or mask[1] not in (torch.bool, torch.float32, dtype):
            return None
    # The causal mask is top-left. A call that the flash operator could take gets that operator's alignment, which is
    # then the same, so that the two share their kernels.
    as_flash = mask is None and q[3] == v[3] and (not causal or q[2] == k[2])
    return Settings(causal, "bottom-right" if as_flash else "top-left", scale=scale, dropout=dropout)


_remembered_settings = lru_cache(maxsize=64)(_settings_for)


def _pytorchs_backend(watched: bool, q: Tensor, k: Tensor, v: Tensor, mask: Any, *rest: Any, **options: Any) -> str:
    """Names the backend that PyTorch would choose. cuDNN counts as flash, since its results are laid out alike."""
    flash = "flash" if q.is_cuda else "cpu"
    if not torch._C._get_math_sdp_enabled():
        # PyTorch would raise if asked about a call that none of the other backends takes.
        beyond_flash = q.is_cuda and (mask is not None or q.dtype == torch.float32)
        return "efficient" if beyond_flash and torch._C._get_mem_efficient_sdp_enabled() else flash
    if watched:
        # This calls the device's kernel directly, so that no tracer records the call or answers for the meta device.
        key = torch._C.DispatchKey.CUDA if q.is_cuda else torch._C.DispatchKey.CPU
        choice = torch.ops.aten._fused_sdp_choice.default._op_dk(key, q, k, v, mask, *rest, **options)
    else:
        choice = torch._fused_sdp_choice(q, k, v, mask, *rest, **options)
    return _BACKENDS.get(choice, flash)
