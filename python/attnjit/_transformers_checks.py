"""Detecting what a transformers model asks of its attention that attnjit would otherwise silently ignore."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NoReturn

import torch
from transformers import PreTrainedModel

import attnjit

USE_EAGER = 'use attn_implementation="eager"'
USE_SDPA = 'call attnjit.torch.activate() and use attn_implementation="sdpa"'

# These have no bearing on attention, or say again what the mask and the boundaries of packed sequences say.
_HARMLESS = frozenset(
    {
        *("position_ids", "cache_position", "seq_idx", "max_length_q", "max_length_k", "layer_idx", "use_cache"),
        *("output_hidden_states", "output_router_logits", "return_dict", "num_items_in_batch", "logits_to_keep"),
    }
)


def take_keywords(layer: type, keywords: dict[str, Any], honoured: tuple[str, ...]) -> list[Any]:
    """Gives the value of each honoured keyword, or None, and refuses any other that could change the result."""
    taken = {}
    for name, value in keywords.items():
        if value is None or name in _HARMLESS:
            continue
        if name in ("output_attentions", "head_mask"):
            if name == "head_mask" or value:
                raise attnjit.UsageError(f"attnjit never holds the attention weights, which {name} needs; {USE_EAGER}")
        elif not _only_passes_through(layer, name):
            if name not in honoured:
                raise attnjit.UsageError(
                    f"{layer.__name__} passes on the keyword '{name}', which attnjit can't honour; {USE_EAGER}"
                )
            taken[name] = value
    return [taken.get(name) for name in honoured]


@torch.compiler.assume_constant_result
def _only_passes_through(layer: type, name: str) -> bool:
    """A model hands every keyword that its caller gave, such as a data set's spare columns, down to its attention.

    Such a keyword means nothing there if neither the layer nor the model's own eager attention mentions it. That is
    read from their code and not proved, so the user is told.
    """
    mentioned = _mentioned_by(layer)
    if mentioned is None or name in mentioned:
        return False
    warnings.warn(
        f"attnjit ignores the keyword '{name}', as the eager attention of {layer.__name__} does; "
        f"if it should change the attention, {USE_EAGER}",
        stacklevel=1,
    )
    return True


@functools.cache
def _mentioned_by(layer: type) -> frozenset[str] | None:
    """Returns the strings and keywords in a layer's code and its eager attention's, or None if it has no eager one."""
    methods = [
        method
        for base in layer.__mro__
        if base is not torch.nn.Module
        for name, member in vars(base).items()
        if name != "__init__" and inspect.isfunction(method := inspect.unwrap(member))
    ]
    eager = [
        function
        for method in methods
        for name in method.__code__.co_names
        if "eager" in name and inspect.isfunction(function := inspect.unwrap(method.__globals__.get(name, object)))
    ]
    if not eager:
        return None
    parameters = [name for function in eager for name in inspect.signature(function).parameters]
    return frozenset([*parameters, *_strings_in(tuple(each.__code__ for each in methods + eager))])


def _strings_in(constant: Any) -> Iterator[str]:
    """Yields the strings among a code object's constants, which include the keywords that it passes or looks up."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple | frozenset):
        for each in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _strings_in(each)


@torch.compiler.assume_constant_result
def is_part_of_transformers(layer: type) -> bool:
    return layer.__module__.startswith("transformers.models.")


@torch.compiler.assume_constant_result
def runs_only_eager(layer: type) -> bool:
    return not _has_fused_attention(layer.__module__)


@functools.cache
def _has_fused_attention(source: str) -> bool:
    models = [each for each in vars(sys.modules[source]).values() if isinstance(each, type)]
    flags = ("_supports_sdpa", "_supports_flash_attn")
    return any(getattr(model, flag) for model in models if PreTrainedModel in model.__mro__ for flag in flags)


def check_models_as_they_are_built() -> None:
    """Wraps transformers' choice of attention, which accepts a registered name for any model and has no hook."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_and_check(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        chosen = choose(model, *args, **kwargs)
        if chosen == "attnjit":
            _check_model(type(model))
        return chosen

    PreTrainedModel.get_correct_attn_implementation = choose_and_check


def _check_model(model: type) -> None:
    sources = [base.__module__ for base in model.__mro__ if PreTrainedModel in base.__mro__[1:]]
    members = {
        name: value for source in sources if source in sys.modules for name, value in vars(sys.modules[source]).items()
    }
    # Some layers are chosen from a table, which would raise a KeyError. Other parts of such a model may work.
    tables = [value for name, value in members.items() if name.endswith("ATTENTION_CLASSES") and "eager" in value]
    for table in tables:
        table.setdefault("attnjit", functools.partial(_refuse_layer, table))

    has_attention = any(
        "Attention" in name and isinstance(value, type) and issubclass(value, torch.nn.Module)
        for name, value in members.items()
    )
    if has_attention and not tables and "ALL_ATTENTION_FUNCTIONS" not in members:
        remedy = USE_SDPA if getattr(model, "_supports_sdpa", False) else USE_EAGER
        warnings.warn(f"{model.__name__} computes its own attention, without attnjit; {remedy}", stacklevel=2)


def _refuse_layer(table: dict[str, type], /, *args: Any, **kwargs: Any) -> NoReturn:
    remedy = USE_SDPA if "sdpa" in table else USE_EAGER
    raise attnjit.UsageError(f"{table['eager'].__name__} computes its own attention, and can't call attnjit; {remedy}")
