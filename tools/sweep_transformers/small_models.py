"""Any architecture of transformers, shrunk until the simulator can run it, with random weights."""

from __future__ import annotations

import copy
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

MOST_PARAMETERS = 70_000_000
VOCABULARY = 128

# Each pattern matches the names that configurations have for one size, and gives the most that the size may be.
_LAYERS = {r"num_kv_shared_layers": 0, r"(?!num_feat_extract)(\w+_)?(layers?|depth|num_blocks)": 2}
_COUNTS = {
    r"\w*vocab(_size\w*)?": VOCABULARY,
    r"(\w+_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"\w*(intermediate|ffn|ffn_hidden|ff|mlp|feedforward)_(size|dim)\w*|d_ff|dff|d_inner|n_inner|dim_feedforward": 64,
    r"sliding_window(_size)?|attention_chunk_size": 6,
    r"index_topk|num_queries|latent_query_num": 8,
    r"max_position_embeddings": 512,
    r"max_source_positions|max_length|context_length": 64,
    r"num_frames|frames_per_clip": 2,
}
_HIDDEN = r"(\w+_)?(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|d_model)|n_embd|dim|emb_dim"
_HEADS = r"(?!mamba|linear|ssm)(\w+_)?(heads?|query_groups)"
_NARROW = {_HIDDEN: 64, _HEADS: 2, r"(\w+_)?lora_rank|projection_dim|output_dim|hidden_size_per_layer_input": 64}
_HEAD_DIMS = {r"(global_|swa_|v_|attention_)?head_dim|d_kv|d_head|kv_channels|rotary_dim": 32}
_IMAGES = {r"image_size|img_size": 64}

# Sizes that some default configurations leave unset, though their models need them.
_UNSET: dict[str, Any] = {"head_dim": 32, "num_key_value_heads": 2, "num_experts_per_tok": 2, "n_routed_experts": 4}
_UNSET |= {"n_shared_experts": 1, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
_UNSET |= {"vocab_size": VOCABULARY, "prediction_length": 4, "vocabulary_map": {"<image>": VOCABULARY - 1}}

# Settings without which an architecture can't run small, or leaves out what is unusual in its attention.
_SHARED = {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 32, "indexer_budget": 8}
_FEATURES: dict[str, dict[str, Any]] = {
    "bailing_hybrid": {"n_group": 1, "topk_group": 1, "num_local_experts": 8},
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_head": 32, "mamba_chunk_size": 8},
    "diffusion_gemma": {"vision_config": {"model_type": "gemma4_vision", "num_hidden_layers": 1}},
    # At its full depth, random weights make it so chaotic that a change in their last bits decides the answer.
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 0},
    "falcon": {"alibi": True},
    "gemma4_text": _SHARED | {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "granitemoehybrid": {"layer_types": ["full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "qwen4_exp_text": _INDEXER | {"indexer_compress_ratio": 2},
}


class Recipe(NamedTuple):
    limits: dict[str, int]
    # A thorough recipe also fills in the sizes that are unset, and keeps sizes equal that were equal by default.
    thorough: bool


def class_of(kind: str) -> Any:
    """Returns a model class for an architecture, or None if it has none.

    It prefers a class that can generate, then the bare model, and then any other.
    """
    config = transformers.CONFIG_MAPPING[kind]
    tasks = ("IMAGE_TEXT_TO_TEXT", "SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM", "CAUSAL_LM")
    tables = [*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in tasks), "MODEL_MAPPING_NAMES"]
    names = [getattr(modeling_auto, table).get(kind) for table in tables]
    try:
        members = vars(importlib.import_module(config.__module__.replace(".configuration_", ".modeling_")))
    except ImportError:
        members = {}
    listed = [getattr(transformers, name, None) for name in names if isinstance(name, str)]
    models: list[Any] = [
        each
        for each in (*listed, *members.values())
        if isinstance(each, type) and transformers.PreTrainedModel in each.__mro__ and "PreTrained" not in each.__name__
    ]
    return next((model for model in models if model.config_class is config), None)


def small_configs(kind: str) -> Iterator[Callable[[], Any]]:
    """Yields makers of configurations to try, from the smallest to the least changed.

    Several are needed, since sizes depend on one another in ways that differ among models.
    """
    narrow = _COUNTS | _NARROW
    for limits in (
        _LAYERS | narrow | _HEAD_DIMS | _IMAGES,
        _LAYERS | narrow | _IMAGES,
        _LAYERS | _COUNTS | _IMAGES | {_HIDDEN: 256, _HEADS: 2},  # Some rotary embeddings expect heads of 128.
        _LAYERS | narrow | _HEAD_DIMS,
        narrow | _HEAD_DIMS | _IMAGES,
        _LAYERS | _COUNTS | _IMAGES,
        _LAYERS | _COUNTS,
        _COUNTS | _IMAGES,
    ):
        for thorough in (False, True):
            yield functools.partial(_small_config, kind, Recipe(limits, thorough))


def _small_config(kind: str, recipe: Recipe) -> Any:
    default = transformers.CONFIG_MAPPING[kind]()
    # The first call only records in `became` what each large hidden size is shrunk to.
    became: dict[int, int] = {}
    _shrunk(default, recipe, became)
    return type(default)(**_shrunk(default, recipe, became) | _FEATURES.get(kind, {}))


def _shrunk(config: Any, recipe: Recipe, became: dict[int, int]) -> dict[str, Any]:
    """Returns the settings that the recipe changes, with their new values."""
    settings = config.to_dict()
    changed: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(part := vars(config).get(name), transformers.PreTrainedConfig):
            kept = part.to_dict() if recipe.thorough else {"model_type": part.model_type}
            kept.pop("per_layer_config", None)  # It is derived from the number of layers.
            changed[name] = kept | _shrunk(part, recipe, became)
        elif type(value) is int and re.search(r"token_(id|index)$", name):
            changed |= {name: VOCABULARY - 1 - value % 53} if value >= VOCABULARY else {}
        elif type(value) is int:
            otherwise = became.get(value, value) if recipe.thorough else value
            most = next((most for pattern, most in recipe.limits.items() if re.fullmatch(pattern, name)), otherwise)
            changed |= {name: most} if most < value else {}
            became |= {value: most} if most < value and value >= 256 and re.fullmatch(_HIDDEN, name) else {}
        elif value is None and recipe.thorough and name in _UNSET:
            changed[name] = _UNSET[name]
    return changed | _fewer_layers(settings, changed)


def _fewer_layers(settings: dict[str, Any], changed: dict[str, Any]) -> dict[str, Any]:
    """Shortens the lists that describe every layer, keeping the first two layers and the first of each kind."""
    count = next((name for name in ("num_hidden_layers", "num_layers") if name in changed), "")
    lists = {name: each for name, each in settings.items() if type(each) is list and len(each) == settings.get(count)}
    if not lists:
        return {}
    kinds = lists.get("layer_types") or lists.get("layers_block_type") or [None]
    kept = sorted({0, 1, *(kinds.index(each) for each in kinds)})
    return {count: len(kept)} | {name: [each[layer] for layer in kept] for name, each in lists.items()}


def build(model_class: Any, config: Any, implementation: str | None, device: str) -> Any:
    """Builds a model whose random weights are the same for every implementation.

    No weight is left at zero, where it could hide the attention's result.
    """
    with torch.device("meta"):
        size = model_class._from_config(copy.deepcopy(config), attn_implementation=implementation).num_parameters()
    if size > MOST_PARAMETERS:
        raise MemoryError(f"{size:,} parameters")
    torch.manual_seed(0)
    model = model_class._from_config(copy.deepcopy(config), attn_implementation=implementation).float().eval()
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and weight.dim() > 1 and weight.numel():
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif weight.is_floating_point():
                weight.add_(torch.randn_like(weight), alpha=0.2)
    return model.to(device)
