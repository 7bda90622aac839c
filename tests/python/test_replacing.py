"""Libraries that import flash_attn run unedited after `replace_flash_attn`."""

import importlib.util

import pytest
from reference import ROOT, run

IMPORTS = """
import importlib.metadata, importlib.util
import attnjit

assert importlib.util.find_spec("flash_attn") is None
attnjit.replace_flash_attn()
attnjit.replace_flash_attn()
import flash_attn.cute, flash_attn_interface, flash_mla
from flash_attn.bert_padding import unpad_input
from flash_attn.layers.rotary import apply_rotary_emb
from flash_attn_3 import flash_attn_interface as version_3

assert flash_attn is attnjit.flash_attn and flash_mla is attnjit.flash_mla
assert version_3 is flash_attn_interface is attnjit.flash_attn_interface
assert importlib.util.find_spec("flash_attn.models") is None
modules = {"flash_attn": flash_attn, "flash_attn_3": version_3, "flash-attn-4": flash_attn.cute, "flash_mla": flash_mla}
for name, module in modules.items():
    assert importlib.metadata.version(name) == module.__version__
print("flash-attn" in importlib.metadata.packages_distributions()["flash_attn"])
"""

TOO_LATE = """
import sys, attnjit
sys.modules["flash_attn"] = sys
try:
    attnjit.replace_flash_attn()
except attnjit.UsageError as error:
    print(error)
"""


def test_the_imports_and_their_versions_are_ours():
    assert run("python", "-c", IMPORTS) == "True\n"


def test_it_is_refused_once_the_original_is_in_use():
    assert "already been imported" in run("python", "-c", TOO_LATE)


@pytest.mark.skipif(importlib.util.find_spec("ring_flash_attn") is None, reason="ring-flash-attn is not installed")
def test_ring_flash_attn_runs_on_two_ranks():
    launch = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    assert run("python", *launch, ROOT / "tests/python/ring_ranks.py").count("agrees") == 6
