#!/usr/bin/env python3
"""Runs a whole vLLM engine on one layer of a model's shape, and adds up the time that a backend takes over all steps.

Every backend gets the same requests at the same steps, so its scheduler makes the same batches. Writing the cache is
left out. The metadata is built once in a step, so it counts once for all the layers that the real model has.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

_ONE_LAYER = {"num_hidden_layers": 1, "vocab_size": 1024, "intermediate_size": 256, "max_position_embeddings": 16384}
# Each model has its type, its number of layers, and the sizes that differ from those of transformers' default.
MODELS: dict[str, tuple[str, int, dict[str, int]]] = {
    "Llama 3 8B": ("llama", 32, {"num_key_value_heads": 8}),
    "DeepSeek V3": ("deepseek_v3", 61, {}),
    "DeepSeek V3, one of 8 GPUs": ("deepseek_v3", 61, {"num_attention_heads": 16, "num_key_value_heads": 16}),
}
_REQUESTS = 200
_ARRIVALS_PER_STEP = 0.4
# The GPU waits for this many cycles before each timed call, so that the call's launches are queued when it starts.
_HEAD_START = 3_000_000


class Clock:
    def __init__(self) -> None:
        self.host: Counter[str] = Counter()
        self._events: list[tuple[str, Any, Any]] = []

    def watch(self, owner: Any, method: str, part: str) -> None:
        import torch

        call: Callable[..., Any] = getattr(owner, method)

        def timed(*arguments: Any, **options: Any) -> Any:
            before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(_HEAD_START)
            before.record()
            start = time.perf_counter_ns()
            result = call(*arguments, **options)
            self.host[part] += time.perf_counter_ns() - start
            after.record()
            self._events.append((part, before, after))
            return result

        setattr(owner, method, timed)

    def take(self, layers: int) -> dict[str, float]:
        """Returns the milliseconds of all layers since the last call."""
        weights = {"metadata": 1, "attention": layers}
        self._events[-1][2].synchronize()
        gpu = sum(weights[part] * before.elapsed_time(after) for part, before, after in self._events)
        host = sum(weights[part] * taken / 1e6 for part, taken in self.host.items())
        self._events.clear()
        self.host.clear()
        return {"host": host, "gpu": gpu}


def _serve(llm: Any, seed: int, requests: int) -> int:
    """Prompts are log-normal around 1,000 tokens, and a third of them start with the same 512. It returns the steps."""
    from vllm import SamplingParams

    draw, engine, sent, steps = random.Random(seed), llm.llm_engine, 0, 0
    shared = draw.choices(range(1024), k=512)
    while sent < requests or engine.has_unfinished_requests():
        if sent < requests and draw.random() < _ARRIVALS_PER_STEP:
            own = draw.choices(range(1024), k=min(round(draw.lognormvariate(6.9, 1)) + 1, 12000))
            sampling = SamplingParams(
                temperature=0, max_tokens=draw.randint(50, 300), ignore_eos=True, detokenize=False
            )
            engine.add_request(f"{seed} {sent}", {"prompt_token_ids": shared * (sent % 3 == 0) + own}, sampling)
            sent += 1
        if engine.has_unfinished_requests():
            engine.step()
            steps += 1
    return steps


def _watch(worker: Any, clock: Clock) -> None:
    runner = worker.model_runner
    (layer,) = (each for each in runner.compilation_config.static_forward_context.values() if hasattr(each, "impl"))
    for method in ("forward_mqa", "forward_mha") if hasattr(layer.impl, "forward_mqa") else ("forward",):
        clock.watch(layer.impl, method, "attention")
    clock.watch(runner.attn_groups[0][0].get_metadata_builder(), "build", "metadata")


def measure(model: str, backend: str) -> dict[str, float]:
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    from transformers import AutoConfig
    from vllm import LLM

    kind, layers, sizes = MODELS[model]
    architecture = {"llama": "LlamaForCausalLM", "deepseek_v3": "DeepseekV3ForCausalLM"}[kind]
    with tempfile.TemporaryDirectory() as folder:
        AutoConfig.for_model(kind, architectures=[architecture], **_ONE_LAYER, **sizes).save_pretrained(folder)
        options: dict[str, Any] = {"load_format": "dummy", "skip_tokenizer_init": True, "dtype": "bfloat16"}
        options |= {"enforce_eager": True, "async_scheduling": False, "distributed_executor_backend": "uni"}
        options |= {"kv_cache_memory_bytes": 2**31, "gpu_memory_utilization": 0.05}
        llm = LLM(folder, attention_backend=backend, max_num_batched_tokens=8192, max_num_seqs=256, **options)
    clock = Clock()
    llm.collective_rpc(_watch, args=(clock,))
    _serve(llm, 0, 10)
    clock.take(layers)
    return {"steps": _serve(llm, 1, _REQUESTS), **clock.take(layers)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("backend", help="such as ATTNJIT, FLASH_ATTN, ATTNJIT_MLA or FLASHMLA")
    print(json.dumps(measure(**vars(parser.parse_args()))))
