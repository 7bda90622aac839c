"""SentryWard's proofs of the tensor-memory kernels. It says no more than "not proven" of much that is wrong."""

import os

import pytest

pytest.importorskip("sentryward")

from proofs import Case, prove

PROGRAM = os.environ["DESCRIBE_LAUNCH"]
FORWARD = Case(keys=256, schedule="block_m=128")


def test_forward_equals_attention():
    assert prove(PROGRAM, FORWARD)["result"] == "verified"


def test_a_wrong_descriptor_spoils_the_proof():
    def with_half_the_stride(ptx):
        assert f", {0x40004040}}}" in ptx
        return ptx.replace(f", {0x40004040}}}", f", {0x40004020}}}", 1)

    assert prove(PROGRAM, FORWARD, with_half_the_stride)["result"] == "equivalence_not_proven"


def test_causal_forward_has_no_race():
    assert prove(PROGRAM, FORWARD._replace(causal=True), races_only=True)["result"] == "race_free"


def test_a_pair_of_blocks_has_no_race():
    assert prove(PROGRAM, Case(queries=512, schedule="paired-blocks=on"), races_only=True)["result"] == "race_free"


def test_backward_has_no_race():
    assert prove(PROGRAM, Case("backward", queries=256, keys=128))["result"] == "race_free"
