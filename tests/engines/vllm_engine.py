"""Serves random requests with a whole vLLM engine and a small random model, and checks each token against transformers.

test_vllm.py runs this in a process for each case. It prints what happened as JSON.
"""

import json
import random
import sys
import tempfile
from collections import Counter
from typing import NamedTuple

import attnjit
import torch
import transformers

SIZES = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 512, "initializer_range": 0.08}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 64}
LATENT = SIZES | {"num_key_value_heads": 4, "q_lora_rank": 64, "first_k_dense_replace": 2}
GEMMA = GROUPED | {"sliding_window": 24, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16}
ALIBI = {"vocab_size": 256, "hidden_size": 128, "n_layer": 2, "n_head": 4, "initializer_range": 0.08}
TWO_RANKS = {"tensor_parallel_size": 2, "decode_context_parallel_size": 2, "distributed_executor_backend": "mp"}


class Case(NamedTuple):
    model: str
    sizes: dict
    engine: dict = {}  # noqa: RUF012
    requests: int = 5
    tolerance: float = 0.02
    longest_prompt: int = 90


CASES = {
    "busy": Case("llama", GROUPED, {"num_gpu_blocks_override": 18}, requests=36),
    "float32": Case("llama", GROUPED, {"dtype": "float32"}, tolerance=1e-3),
    "speculative": Case("llama", GROUPED, {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}}),
    "window and softcap": Case("gemma2", GEMMA, {"dtype": "bfloat16"}, tolerance=0.15),
    "alibi": Case("bloom", ALIBI),
    "fp8": Case("llama", GROUPED, {"kv_cache_dtype": "fp8"}, tolerance=0.5),
    "int8": Case("llama", GROUPED, {"kv_cache_dtype": "int8_per_token_head"}, tolerance=0.15),
    "latent": Case(
        "deepseek_v3",
        LATENT,
        {"attention_backend": "ATTNJIT_MLA", "max_num_batched_tokens": 160, "max_model_len": 512},
        longest_prompt=400,
    ),
    "two ranks": Case("llama", GROUPED | {"num_key_value_heads": 1}, TWO_RANKS),
    "latent on two ranks": Case("deepseek_v3", LATENT, TWO_RANKS | {"attention_backend": "ATTNJIT_MLA"}),
}


def start(case, folder):
    from vllm import LLM

    options = {"attention_backend": "ATTNJIT", "dtype": "float16", "skip_tokenizer_init": True, "block_size": 16}
    options |= {"max_model_len": 160, "max_num_batched_tokens": 48, "max_num_seqs": 6, "disable_log_stats": False}
    options |= {"kv_cache_memory_bytes": 2**25, "gpu_memory_utilization": 0.05, "enable_prefix_caching": True}
    options |= {"distributed_executor_backend": "uni", "worker_extension_cls": "vllm_engine.Worker"}
    options["kernel_config"] = {"ir_op_priority": {"rms_norm": ["native"], "fused_add_rms_norm": ["native"]}}
    options["compilation_config"] = {"mode": 0, "custom_ops": ["none"]}
    if torch.cuda.is_available():
        options["compilation_config"] |= {"cudagraph_mode": "FULL", "cudagraph_capture_sizes": [1, 4, 8, 24, 48]}
    else:
        options["enforce_eager"] = True
    return LLM(folder, **options | case.engine)


class Worker:
    def stop_compiling(self):
        attnjit.allow_compiling(False)

    def launches(self):
        return attnjit.torch.counters()["forward"]


def serve(llm, case):
    """Returns the finished requests, and counts of what the scheduler did."""
    from vllm import SamplingParams

    draw, engine, finished, counts = random.Random(0), llm.llm_engine, [], Counter()
    prefixes = [[draw.randrange(256) for _ in range(length)] for length in (0, 35, 50)]
    sent = 0
    while len(finished) < case.requests:
        if sent < case.requests and draw.random() < 0.25:
            # Few different tokens make the repeats that speculation by n-grams needs.
            own = [draw.randrange(4) for _ in range(draw.randint(1, case.longest_prompt - 50))]
            length = draw.randint(4, 50 if case.requests > 10 else 12)
            sampling = SamplingParams(temperature=0, max_tokens=length, logprobs=3, ignore_eos=True, detokenize=False)
            engine.add_request(str(sent), {"prompt_token_ids": draw.choice(prefixes) + own}, sampling)
            sent += 1
        if engine.has_unfinished_requests():
            finished += [output for output in engine.step() if output.finished]
            counts["steps"] += 1
    for metric in llm.get_metrics():
        if metric.name in ("vllm:num_preemptions", "vllm:prefix_cache_hits", "vllm:spec_decode_num_draft_tokens"):
            counts[metric.name.removeprefix("vllm:")] = metric.value
    return finished, counts


@torch.no_grad()
def compare(model, finished, counts):
    """Returns the largest error of a log-probability, and counts the tokens that transformers would not choose."""
    worst = 0.0
    for request in finished:
        (output,) = request.outputs
        tokens = torch.tensor([[*request.prompt_token_ids, *output.token_ids[:-1]]])
        rows = model(tokens).logits[0, -len(output.token_ids) :].log_softmax(-1)
        for wanted, token, found in zip(rows, output.token_ids, output.logprobs, strict=True):
            worst = max(worst, *(abs(each.logprob - wanted[n].item()) for n, each in found.items()))
            counts.update(tokens=1, other_tokens=int(token != wanted.argmax()))
    return worst


def main(name):
    case = CASES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(case.model, **case.sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        llm = start(case, folder)
        llm.collective_rpc("stop_compiling")
        before = llm.collective_rpc("launches")[0]
        finished, counts = serve(llm, case)
        counts["launches"] = llm.collective_rpc("launches")[0] - before
    error = compare(model, finished, counts)
    print("RESULT", json.dumps({"error": error, "tolerance": case.tolerance, **counts}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
