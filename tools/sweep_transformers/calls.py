"""Guessing, from a model's signatures and configuration, the calls that it may accept."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

TOKENS, PADDING = 12, 3
Inputs = dict[str, Any]


class Call(NamedTuple):
    method: str
    inputs: Inputs

    def results(self, model: Any) -> list[Tensor]:
        """Runs the call, and returns every tensor of floats in its result. Rows of padding are left out."""
        torch.manual_seed(0)
        copies = {name: each.to(model.device, copy=True) for name, each in self.inputs.items() if torch.is_tensor(each)}
        with torch.no_grad():
            tensors = [each.cpu() for each in _floats_in(getattr(model, self.method)(**self.inputs | copies))]
        real = self.inputs.get("attention_mask", torch.ones(0)).bool()
        return [each[real] if real.dim() == 2 and each.shape[:2] == real.shape else each for each in tensors]


def _floats_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and value.is_floating_point():
        yield value
    elif isinstance(value, dict):
        # A few models return the attention weights unasked, if they have them.
        yield from _floats_in([each for name, each in value.items() if "attentions" not in name])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _floats_in(each)


def guesses(model: Any) -> dict[str, Iterator[Call]]:
    """Returns, for each use of a model, the calls to try in turn until one works."""
    uses = {"plain": _forward(model, False), "padded": _forward(model, True)}
    if model.can_generate():
        uses["generate"] = _generate(model)
    for method, media in (("get_image_features", _images), ("get_audio_features", _sounds)):
        if hasattr(model, method):
            uses[method] = _calls(model, method, media(model.config, True))
    return uses


def _calls(model: Any, method: str, candidates: Any, options: Inputs | None = None) -> Iterator[Call]:
    """Yields a call for each candidate, with only the inputs that the method has parameters for.

    A candidate is skipped if the method has no parameter for the first input of one of its parts.
    """
    names = inspect.signature(getattr(model, "forward" if method == "generate" else method)).parameters
    seen = []
    for parts in candidates:
        parts = [part for part in (parts if isinstance(parts, tuple) else (parts,)) if part]
        if parts and all(next(iter(part)) in names for part in parts):
            inputs = {name: value for part in parts for name, value in part.items() if name in names}
            if (shapes := {name: getattr(value, "shape", value) for name, value in inputs.items()}) not in seen:
                seen.append(shapes)
                yield Call(method, inputs | (options or {}))


def _forward(model: Any, padded: bool) -> Iterator[Call]:
    config = model.config
    media = [*_images(config, padded), *_sounds(config, padded), *_series(config), {}]
    decoder: list[Inputs] = [{}]
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        decoder.insert(0, {"decoder_input_ids": _tokens(2, 7)})
    calls = _calls(model, "forward", itertools.product(decoder, [*_texts(config, padded), {}], media))
    return (call for call in calls if not padded or any("mask" in name for name in call.inputs))


def _generate(model: Any) -> Iterator[Call]:
    text = {"input_ids": _tokens(2, TOKENS), "attention_mask": _real(TOKENS).flip(1)}
    options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    candidates = [text, *_sounds(model.config, True), *_images(model.config, False)]
    return _calls(model, "generate", candidates, options | {"pad_token_id": 0, "num_beams": 1})


def _tokens(*shape: int) -> Tensor:
    return torch.randint(3, 24, shape)


def _real(length: int) -> Tensor:
    return (torch.arange(length) < torch.tensor([[length], [length - length * PADDING // TOKENS]])).long()


def _setting(config: Any, part: str, names: str, default: int) -> int:
    """Returns the first of the named settings that the configuration's part has, or else that the whole has."""
    parts = [each for name, each in vars(config).items() if any(word in name for word in part.split())]
    for each, name in itertools.product([*parts, config], names.split()):
        value = getattr(each, name, None)
        value = value[-1] if isinstance(value, list | tuple) and value else value
        if isinstance(value, int):
            return value
    return default


def _texts(config: Any, padded: bool) -> Iterator[Inputs]:
    mask = {"attention_mask": _real(TOKENS)} if padded else {}
    yield {"input_ids": _tokens(2, TOKENS), **mask}
    yield {"input_ids": _tokens(2, TOKENS), "bbox": _tokens(2, TOKENS, 4).sort().values, **mask}
    yield {"input_ids": _tokens(2, TOKENS), "attention_mask": mask.get("attention_mask", torch.ones(2, TOKENS).long())}
    yield {"qformer_input_ids": _tokens(2, 5), "input_ids": _tokens(2, TOKENS), **mask}
    yield {"inputs_embeds": torch.randn(2, TOKENS, _setting(config, "text", "hidden_size", 64)), **mask}


def _images(config: Any, padded: bool) -> Iterator[Inputs]:
    def setting(names: str, default: int) -> int:
        return _setting(config, "vision backbone encoder", names, default)

    side, patch = setting("image_size img_size", 64), setting("patch_size", 16)
    channels, frames = setting("num_channels in_channels", 3), setting("num_frames frames_per_clip", 2)
    image = (channels, side, side)
    sizes = {"image_sizes": torch.tensor([[side, side]] * 2)}
    mask = {"pixel_mask": _real(side)[:, None].expand(2, side, side)} if padded else {}
    if side <= 512:
        yield {"pixel_values": torch.randn(2, *image), **sizes, **mask}
        for name in ("pixel_values", "pixel_values_videos"):
            yield {name: torch.randn(2, frames, *image), **sizes}
    # Some models take the patches of all images packed into one sequence.
    grid = torch.tensor([[1, 4, 4], [1, 2, 4]])
    for shape in ((channels * setting("temporal_patch_size", 1) * patch**2,), (channels, patch, patch)):
        for name in ("pixel_values", "hidden_states"):
            yield {name: torch.randn(24, *shape), "image_grid_thw": grid, "grid_thw": grid}
    patches = {"pixel_values": torch.randn(2, 16, channels * patch**2), "pixel_attention_mask": _real(16)}
    yield patches | {"spatial_shapes": torch.tensor([[4, 4], [3, 4]])}
    yield {"flattened_patches": torch.rand(2, 16, 2 + setting("patch_embed_hidden_size", 768)) * 4}
    places = torch.cartesian_prod(torch.arange(6), torch.arange(6)).expand(2, -1, -1)
    yield {
        "pixel_values": torch.rand(2, 36, channels * patch**2),
        "image_position_ids": places,
        "pixel_position_ids": places,
    }


def _sounds(config: Any, padded: bool) -> Iterator[Inputs]:
    def masks(length: int) -> Inputs:
        names = ("attention_mask", "input_features_mask", "feature_attention_mask", "padding_mask")
        return dict.fromkeys(names, _real(length)) if padded else {}

    names = "num_mel_bins feature_size input_feat_per_channel feature_projection_input_dim input_feat_size input_dim"
    bins = _setting(config, "audio encoder", names, 80)
    frames = 2 * _setting(config, "audio encoder", "max_source_positions", 32)
    yield {"input_values": torch.randn(2, 4800), **masks(4800)}
    yield {"input_values": torch.randn(2, 1, 7680), **masks(7680)}
    yield {"input_values": torch.randn(2, _setting(config, "audio", "max_length", 64), bins)}
    for width in (bins, 128, 320):
        yield {"input_features": torch.randn(2, 64, width), **masks(64)}
        yield {"input_features": torch.randn(2, width, frames), **masks(frames)}


def _series(config: Any) -> Iterator[Inputs]:
    length = _setting(config, "", "context_length", 32)
    yield {"past_values": torch.randn(2, length, _setting(config, "", "num_input_channels", 1))}
    yield {"past_values": torch.randn(2, length), "freq": torch.zeros(2, 1).long()}
