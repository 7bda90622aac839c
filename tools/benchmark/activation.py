"""The suite for programs that only call `attnjit.torch.activate()`: a small call, and models' training steps."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import attnjit.torch
import torch
from report import Settings, Table
from torch.nn.functional import scaled_dot_product_attention as sdpa

_ROUNDS = 9

Work = Callable[[], object]


def _seconds(work: Work, calls: int) -> dict[str, float]:
    """Returns the median time of a call by the wall clock, with and without attnjit."""
    samples: dict[str, list[float]] = {"attnjit": [], "stock": []}
    for turn in range(_ROUNDS):
        for name in sorted(samples, reverse=turn % 2 == 0):
            with attnjit.torch.activate() if name == "attnjit" else contextlib.nullcontext():
                launched = attnjit.torch.counters()["forward"]
                work()
                if (attnjit.torch.counters()["forward"] > launched) != (name == "attnjit"):
                    raise RuntimeError(f"the wrong kernels ran for {name}")
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(calls):
                    work()
                torch.cuda.synchronize()
                samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in samples.items()}


def _small_calls() -> Iterator[tuple[str, Work]]:
    for label, (length, heads, head_dim, causal) in {
        "ViT-B": (197, 12, 64, False),
        "Llama": (128, 32, 128, True),
    }.items():
        plain = [
            torch.randn(1, length, heads, head_dim, device="cuda", dtype=torch.bfloat16).transpose(1, 2) for _ in "qkvo"
        ]
        leaves = [each.detach().requires_grad_() for each in plain[:3]]
        recorded = partial(sdpa, *leaves, is_causal=causal)

        def both(
            forward: Work = recorded, inputs: list[torch.Tensor] = leaves, gradient: torch.Tensor = plain[3]
        ) -> None:
            torch.autograd.grad(forward(), inputs, gradient)

        yield f"{label}, forward", partial(sdpa, *plain[:3], is_causal=causal)
        yield f"{label}, forward with gradients", recorded
        yield f"{label}, both passes", both


def _image_model(name: str, batch: int) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    import timm

    # Unless it is told otherwise, timm's Swin doesn't call scaled_dot_product_attention.
    timm.layers.set_fused_attn(True, experimental=True)
    model, images = timm.create_model(name), torch.randn(batch, 3, 224, 224)
    return model, lambda: model(images)


def _dit() -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    from diffusers import DiTTransformer2DModel

    model, latents, labels = DiTTransformer2DModel(), torch.randn(32, 4, 32, 32), torch.randint(1000, (32,))
    return model, lambda: model(latents, labels, labels).sample


def _llama() -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    from transformers import LlamaConfig, LlamaModel

    config = LlamaConfig(
        intermediate_size=14336, num_hidden_layers=4, num_key_value_heads=8, attn_implementation="sdpa"
    )
    model, tokens = LlamaModel(config), torch.randint(config.vocab_size, (4, 2048))
    return model, lambda: model(tokens, use_cache=False).last_hidden_state


_MODELS: dict[str, Callable[[], tuple[torch.nn.Module, Callable[[], torch.Tensor]]]] = {
    "ViT-B/16, batch 128": partial(_image_model, "vit_base_patch16_224", 128),
    "DiT-XL/2, batch 32": _dit,
    "Swin-T, batch 128": partial(_image_model, "swin_tiny_patch4_window7_224", 128),
    "Four layers of Llama 3 8B, 4 x 2k": _llama,
}


def _step(forward: Callable[[], torch.Tensor], optimiser: torch.optim.Optimizer) -> None:
    with torch.autocast("cuda", torch.bfloat16):
        loss = forward().square().mean()
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def activation(settings: Settings) -> Iterator[Table]:
    rows = {name: {each: 1e6 * taken for each, taken in _seconds(work, 200).items()} for name, work in _small_calls()}
    yield Table("activation-call", "microseconds at batch 1", [("attnjit", "stock")], charted=0, rows=rows)
    steps = Table("activation-step", "ms for a step of training", [("stock", "attnjit")], charted=0)
    for name, make in _MODELS.items():
        with torch.device("cuda"):
            model, forward = make()
        work = partial(_step, forward, torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True))
        steps.rows[name] = {each: 1e3 * taken for each, taken in _seconds(work, 2).items()}
    yield steps
