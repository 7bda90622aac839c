"""Making PyTorch's scaled_dot_product_attention and varlen_attn use attnjit.

PyTorch would send most calls to cuDNN, and keeps masks, float32 and more from its flash operators. So besides those
operators' kernels, the choice among them is replaced.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.attention
from torch import Tensor

from attnjit.torch import _operators
from attnjit.torch._flash_operators import KERNELS
from attnjit.torch._kernels import Settings, count_fallback, draw_seed

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_libraries: list[torch.library.Library] = []


class Activation:
    """Undoes `activate` on `remove`, or at the end of a `with` block."""

    def remove(self) -> None:
        deactivate()

    def __enter__(self) -> Activation:
        return self

    def __exit__(self, *exception: object) -> None:
        deactivate()


def activate(devices: Sequence[str] = ("cuda",)) -> Activation:
    """With "cpu" among the devices, CPU tensors go to the simulator, which is only fit for tests."""
    if isinstance(devices, str) or not set(devices) <= {"cuda", "cpu"}:
        raise ValueError(f"devices is {devices!r}; it must be a list of 'cuda' and 'cpu'")
    deactivate()
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for key in {device.upper() for device in devices}:
            for name, kernel in KERNELS.items():
                library.impl(name, kernel, key)
            for level in (key, f"Autograd{key}"):
                library.impl("scaled_dot_product_attention", _choose, level)
    return Activation()


def deactivate() -> None:
    while _libraries:
        _libraries.pop()._destroy()


def _takes(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, causal: bool, enable_gqa: bool
) -> bool:
    """Anything else is left to PyTorch, and so are the messages for what is wrong."""
    if not (
        q.dim() == k.dim() == v.dim() == 4 and q.dtype == k.dtype == v.dtype and q.dtype in _DTYPES and 0 <= dropout < 1
    ):
        return False
    grouped = q.shape[1] == k.shape[1] or (enable_gqa and k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0)
    widest = 256 if q.dtype == torch.float32 else 512
    shaped = (
        q.shape[0] == k.shape[0]
        and k.shape[:3] == v.shape[:3]
        and q.shape[3] == k.shape[3]
        and 0 < q.shape[3] <= widest
        and 0 < v.shape[3] <= widest
    )
    masked = mask is None or (not causal and mask.dim() <= 4 and mask.dtype in (torch.bool, torch.float32, q.dtype))
    return bool(grouped and shaped and masked and torch.backends.cuda.flash_sdp_enabled())


def _choose(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    takes = _takes(q, k, v, mask, dropout, causal, enable_gqa)
    # Here the causal mask is top-left, and at the flash operator bottom-right.
    if takes and mask is None and q.shape[3] == v.shape[3] and (not causal or q.shape[2] == k.shape[2]):
        return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, dropout, causal, scale=scale)[0]
    # A distributed tensor only knows PyTorch's own operators.
    if takes and not hasattr(q, "device_mesh"):
        extras = {} if mask is None else {"mask" if mask.dtype == torch.bool else "bias": mask}
        if dropout:
            extras["seed"] = draw_seed(q.device)
        settings = Settings(causal=causal, align="top-left", scale=scale, dropout=dropout)
        o = _operators.forward(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), extras, settings)
        return o.transpose(1, 2)
    count_fallback()
    original = torch.ops.aten.scaled_dot_product_attention.default
    return original._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd,
        q,
        k,
        v,
        mask,
        dropout,
        causal,
        scale=scale,
        enable_gqa=enable_gqa,
    )


if hasattr(torch.nn.attention, "register_flash_attention_impl"):
    torch.nn.attention.register_flash_attention_impl("attnjit", register_fn=activate)
