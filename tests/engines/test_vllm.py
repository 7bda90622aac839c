"""A whole vLLM engine generates text through attnjit, and may compile nothing once it has started."""

import json
import subprocess
import sys

import pytest
import torch
import vllm_engine


def serve(case):
    done = subprocess.run([sys.executable, vllm_engine.__file__, case], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    result = json.loads(done.stdout.split("RESULT")[1].splitlines()[0])
    print(case, result)
    # On a GPU, every step replays a graph, unless it is a prefill of latent attention.
    assert (result["launches"] == 0) == (torch.cuda.is_available() and case != "latent")
    assert result["error"] < result["tolerance"]
    return result


def test_every_token_is_right_amid_arrivals_chunks_shared_prefixes_and_preemption():
    result = serve("busy")
    assert result["steps"] > 200
    assert result["num_preemptions"] > 0
    assert result["prefix_cache_hits"] > 0


def test_float32_gives_the_very_tokens_of_transformers():
    assert serve("float32")["other_tokens"] == 0


def test_drafts_are_checked_in_one_step():
    assert serve("speculative")["spec_decode_num_draft_tokens"] > 0


@pytest.mark.parametrize("case", ["window and softcap", "alibi", "fp8", "int8", "latent"])
def test_other_models_and_caches_agree_with_transformers(case):
    serve(case)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two ranks need two GPUs, or none")
@pytest.mark.parametrize("case", ["two ranks", "latent on two ranks"])
def test_decode_context_parallelism_agrees_with_transformers(case):
    serve(case)
