"""Sets up the environment before an engine is imported, for this process and for those that it starts."""

import importlib.metadata
import os
import sys
import tempfile
import tomllib
from pathlib import Path

import torch

HERE = Path(__file__).parent
FOLDER = tempfile.TemporaryDirectory()

# The engines must report to nobody, and talk only to their own processes.
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1"}
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
os.environ |= {"ATTNJIT_CACHE_DIR": f"{FOLDER.name}/cache", "ATTNJIT_TUNING_FILE": f"{FOLDER.name}/tuning.json"}
os.environ["VLLM_CACHE_ROOT"] = f"{FOLDER.name}/vllm"

# A build tree isn't installed, so it lacks the entry points that the wheel declares.
ENTRY_POINTS = {}
if not importlib.metadata.entry_points(group="vllm.general_plugins", name="attnjit"):
    ENTRY_POINTS = tomllib.loads((HERE / "../../pyproject.toml").read_text())["project"]["entry-points"]
if not torch.cuda.is_available():
    ENTRY_POINTS["vllm.platform_plugins"] = {"simulated": "simulated_platform:choose"}
    os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    os.environ |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}

METADATA = Path(FOLDER.name, "engine_tests-1.dist-info")
METADATA.mkdir()
(METADATA / "METADATA").write_text("Name: engine_tests\nVersion: 1\n")
with (METADATA / "entry_points.txt").open("w") as file:
    for group, points in ENTRY_POINTS.items():
        print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)

sys.path += [FOLDER.name, str(HERE.parent / "python")]
os.environ["PYTHONPATH"] = os.pathsep.join([*filter(None, [os.getenv("PYTHONPATH")]), FOLDER.name, str(HERE)])


def pytest_unconfigure():
    FOLDER.cleanup()
