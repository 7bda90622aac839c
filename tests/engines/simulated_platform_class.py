"""vLLM imports this only after it has chosen its platform."""

import torch
from triton.runtime.interpreter import InterpretedFunction
from vllm.platforms.cpu import CpuPlatform

torch.ops._C.init_cpu_memory_env = lambda nodes: None
# vLLM counts a kernel's constant arguments, which Triton's interpreter doesn't list.
InterpretedFunction.constexprs = property(
    lambda kernel: [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]
)


class SimulatedPlatform(CpuPlatform):
    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        """The CPU platform ignores the flag. This honours and checks it, as the platforms of GPUs do."""
        if reasons := selected_backend.get_class().validate_configuration(
            device_capability=None, **attn_selector_config._asdict()
        ):
            raise ValueError(f"{selected_backend.name} is not valid: {reasons}")
        return selected_backend.get_path()
