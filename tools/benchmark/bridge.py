"""Calls attnjit on PyTorch's tensors, through the library that bridge.cpp builds."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Mapping
from pathlib import Path

import torch

Schedule = Mapping[str, str | int | bool]


class Bridge:
    def __init__(self, build: Path) -> None:
        self._launch = ctypes.CDLL(str(build.resolve() / "lib" / "libattnjit_bridge.so")).attnjit_bridge_launch
        self._launch.restype = ctypes.c_char_p

    def launch(self, tensors: Mapping[str, torch.Tensor], variant: Mapping[str, object], schedule: Schedule) -> int:
        """Launches on the current stream: backward if there is a `do`. Returns the bytes of workspace that it took."""
        call: dict[str, object] = {
            name: {
                "data": tensor.data_ptr(),
                "dtype": str(tensor.dtype).removeprefix("torch."),
                "shape": tensor.shape,
                "strides": tensor.stride(),
            }
            for name, tensor in tensors.items()
        }
        call |= {"variant": variant, "schedule": schedule, "stream": torch.cuda.current_stream().cuda_stream}
        workspace_bytes = ctypes.c_int64()
        if error := self._launch(json.dumps(call).encode(), ctypes.byref(workspace_bytes)):
            raise RuntimeError(error.decode())
        return workspace_bytes.value
