"""attnjit for JAX. Arrays on a GPU run there, and arrays on the CPU run on the simulator."""

from attnjit.jax._attention import attention, dot_product_attention

__all__ = ["attention", "dot_product_attention"]
