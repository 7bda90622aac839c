"""attnjit's attention backend for SGLang, which finds it through the entry point `sglang.srt.plugins`."""

from __future__ import annotations

from typing import Any

_NAME = "attnjit"


def register() -> None:
    """Adds the backend's name to SGLang's. Nothing more of attnjit is imported until it is chosen."""
    from sglang.srt.arg_groups import choices
    from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS, register_attention_backend

    if _NAME in ATTENTION_BACKENDS:
        return
    register_attention_backend(_NAME)(_create)
    choices.add_attention_backend_choices([_NAME])
    choices.add_deterministic_attention_backend_choices([_NAME])
    choices.add_radix_supported_deterministic_attention_backend_choices([_NAME])


def _create(runner: Any) -> Any:
    from attnjit.sglang.backend import AttnjitBackend

    return AttnjitBackend(runner)
