"""attnjit's attention backends for vLLM, which finds them through the entry point `vllm.general_plugins`."""

from __future__ import annotations

from typing import Any

_BACKENDS = {
    "ATTNJIT": "attnjit.vllm.attention.AttnjitBackend",
    "ATTNJIT_MLA": "attnjit.vllm.latent.AttnjitMLABackend",
    "ATTNJIT_MLA_SPARSE": "attnjit.vllm.sparse.AttnjitSparseMLABackend",
}


def register() -> None:
    """Adds the backends' names to vLLM's. Nothing more of attnjit is imported until one of them is chosen."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    # vLLM calls this whenever attnjit is installed, so a release that can't take new names must still start.
    if not hasattr(AttentionBackendEnum, "register") or "ATTNJIT" in AttentionBackendEnum.__members__:
        return
    from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum, register_mla_prefill_backend

    for name, path in _BACKENDS.items():
        register_backend(name, path)
    register_mla_prefill_backend("ATTNJIT", "attnjit.vllm.latent.AttnjitPrefillBackend")
    # A spawned worker unpickles its configuration before it loads any plug-in, so these names must bring their own.
    for member in (*(AttentionBackendEnum[name] for name in _BACKENDS), MLAPrefillBackendEnum["ATTNJIT"]):
        member.__reduce_ex__ = lambda protocol, own=member: (_registered, (type(own), own.name))


def _registered(names: Any, name: str) -> Any:
    register()
    return names[name]
