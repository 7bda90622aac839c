"""Attention in plain PyTorch and float64, and the comparison with it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import attnjit.torch
import torch

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = {torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}


def inputs(device, queries=40, keys=40, heads=4, kv_heads=2, head_dim=32, batch=2, dtype=torch.float16):
    shapes = [(queries, heads), (keys, kv_heads), (keys, kv_heads)]
    return [torch.randn(batch, *shape, head_dim, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def exact(q, k, v, score=None, mask=None, scale=None):
    """Gives o and lse. `score` and `mask` are functions as attnjit takes them."""
    q, k, v = (x.double().repeat_interleave(q.shape[2] // x.shape[2], 2).transpose(1, 2) for x in (q, k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    b, h, row, kv = torch.meshgrid(*(torch.arange(n, device=q.device) for n in scores.shape), indexing="ij")
    position = row + k.shape[2] - q.shape[2]
    if score:
        scores = score(scores, b, h, position, kv)
    if mask:
        scores = scores.masked_fill(~mask(b, h, position, kv), -torch.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2), scores.logsumexp(-1)


def causal(b, h, q, kv):
    return kv <= q


def assert_near(got, wanted, tolerance=None):
    """Compares the whole, and each row by its own norm, so that large rows can't hide a small one that is wrong."""
    assert got.shape == wanted.shape
    tolerance = tolerance or TOLERANCE[got.dtype]
    errors, norms = ((x.detach().double()).norm(dim=-1) for x in (got.double() - wanted.double(), wanted))
    assert errors.norm() <= tolerance * norms.norm()
    # The worst row is further off than the mean. One whose terms cancel still has their rounding errors.
    allowed = 5 * tolerance * (norms + norms.square().mean().sqrt() / 4)
    assert (errors <= allowed).all(), f"a row is {(errors / allowed).max():.2f} times as far off as it may be"


def assert_same_function(got, wanted, leaves):
    """Compares two outputs, and also the gradients that they send to the leaves."""
    assert_near(got, wanted)
    direction = torch.randn_like(got)
    pairs = (torch.autograd.grad(output, leaves, direction.to(output.dtype)) for output in (got, wanted))
    for ours, theirs in zip(*pairs, strict=True):
        assert_near(ours, theirs, TOLERANCE[got.dtype])


@contextmanager
def counting(**wanted):
    before = attnjit.torch.counters()
    yield
    counted = {name: count - before[name] for name, count in attnjit.torch.counters().items()}
    assert counted == dict.fromkeys(counted, 0) | wanted


def run(*command, cwd=None, **environment):
    command = [sys.executable if word == "python" else str(word) for word in command]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
