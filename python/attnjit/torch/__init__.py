"""attnjit for PyTorch. CUDA and ROCm tensors run on their GPU, and CPU tensors on the simulator."""

from attnjit.torch._activation import activate, deactivate
from attnjit.torch._attention import attention, find_block_mask
from attnjit.torch._kernels import counters
from attnjit.torch._serving import append, merge
from attnjit.torch._tracing import Function, trace_mask, trace_score

__all__ = [
    "Function",
    "activate",
    "append",
    "attention",
    "counters",
    "deactivate",
    "find_block_mask",
    "merge",
    "trace_mask",
    "trace_score",
]
