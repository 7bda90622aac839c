"""The suite for PyTorch's users: a model's training steps beside cuDNN's, and a call's host time beside SDPA's."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator

import attnjit.torch
import torch
from report import Settings, Table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

_STEPS = 50
_LENGTH = 8192
_VOCABULARY = 8192
_USED_TOKENS = 256
_CALLS = 200


class _Trainer:
    """Trains a model of four layers shaped as those of Llama 3 8B, in bf16 under autocast."""

    def __init__(self, implementation: str) -> None:
        from transformers import AutoModelForCausalLM, LlamaConfig

        config = LlamaConfig(
            vocab_size=_VOCABULARY,
            intermediate_size=14336,
            num_hidden_layers=4,
            num_key_value_heads=8,
            max_position_embeddings=_LENGTH,
        )
        torch.manual_seed(0)
        with torch.device("cuda"):
            self._model = AutoModelForCausalLM.from_config(config, attn_implementation=implementation)
        self._optimiser = torch.optim.AdamW(self._model.parameters(), lr=5e-5, fused=True)

    def step(self, tokens: torch.Tensor) -> tuple[float, float]:
        """Takes one step of training, and returns its loss and the seconds that it took."""
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            loss = self._model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        return loss.item(), time.perf_counter() - start


def _tokens() -> torch.Tensor:
    """Returns random tokens that a model can learn: each is 1 to 8 above the one before, in a small vocabulary."""
    return torch.randint(1, 9, (1, _LENGTH), device="cuda").cumsum(1) % _USED_TOKENS


def _attention_kernels(trainer: _Trainer) -> Table:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        trainer.step(_tokens())
    table = Table(
        "training-kernels",
        "every kernel of a step with attn, attention, flash, fmha, sdpa or cudnn in its name",
        charted=0,
    )
    for event in profile.key_averages():
        if any(word in event.key.lower() for word in ("attn", "attention", "flash", "fmha", "sdpa", "cudnn")):
            table.rows[event.key] = {"launches": event.count, "ms": event.device_time_total / 1e3}
    return table


def _steps() -> Iterator[Table]:
    import attnjit.transformers  # noqa: F401

    trainers = {"attnjit": _Trainer("attnjit"), "cuDNN": _Trainer("sdpa")}
    losses = Table("training-loss", "thousandths", [("attnjit", "cuDNN")], charted=0)
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    for step in range(1, _STEPS + 1):
        tokens = _tokens()
        row = losses.rows[f"step {step}"] = dict.fromkeys(trainers, 0.0)
        for name in list(trainers)[:: 1 if step % 2 else -1]:
            loss, taken = trainers[name].step(tokens)
            row[name] = 1e3 * loss
            seconds[name].append(taken)
    yield losses
    medians = {name: 1e3 * statistics.median(taken) for name, taken in seconds.items()}
    yield Table("training-step", "ms, the median", [("cuDNN", "attnjit")], rows={"step": medians})
    yield _attention_kernels(trainers["attnjit"])


def _host_microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(21):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_CALLS):
                call()
            samples[name].append(1e6 * (time.perf_counter() - start) / _CALLS)
    return {name: statistics.median(values) for name, values in samples.items()}


def _host_row(gradients: bool) -> dict[str, float]:
    q, k, v = (torch.randn(1, 256, 8, 128, device="cuda", dtype=torch.bfloat16, requires_grad=gradients) for _ in "qkv")
    heads_first = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    return _host_microseconds(
        {
            "attnjit": lambda: attnjit.torch.attention(q, k, v, causal=True),
            "SDPA": lambda: sdpa(*heads_first, is_causal=True),
        }
    )


def training(settings: Settings) -> Iterator[Table]:
    rows = {"no gradients": _host_row(False), "with gradients": _host_row(True)}
    yield Table("host-time", "microseconds a warm forward call", [("attnjit", "SDPA")], rows=rows)
    yield from _steps()
