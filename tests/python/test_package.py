"""The package with no framework, as a process imports it, and as the README shows it."""

import os
import re
import shlex
import shutil
from pathlib import Path

import attnjit
import numpy as np
import pytest
from reference import ROOT, run

BUILD = Path(attnjit.__file__).parents[2]
MEAN = """
def mean():
    import numpy, attnjit
    v = numpy.arange(3 * 32, dtype="f").reshape(1, 3, 1, 32)
    o = numpy.empty_like(v)
    attnjit.forward(attnjit.Config(), {"q": 0 * v, "k": v, "v": v, "o": o})
    return round(o[0, 0, 0, 0])
"""


@pytest.fixture
def stand_in():
    """The folder of a stand-in for the CUDA driver."""
    folder = BUILD / "tests" / "stand-in"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the stand-in for the driver has not been built")
    return str(folder)


def test_numpy_arrays_run_on_the_simulator_with_their_own_strides():
    v = np.arange(3 * 32, dtype=np.float32).reshape(1, 3, 1, 32)[:, ::-1]
    o = np.empty(v.shape, np.float32)
    attnjit.forward(attnjit.Config(causal=True), {"q": 0 * v, "k": v, "v": v, "o": o})
    np.testing.assert_allclose(o[0, :, 0, 0], [64, 48, 32], rtol=1e-5)


def test_bad_arguments_are_named():
    x = np.zeros((1, 3, 1, 32), np.float32)
    good = {"q": x, "k": x, "v": x, "o": x.copy()}
    locked = x.copy()
    locked.flags.writeable = False
    for change, message in [
        ({"sink": x}, "no tensor named 'sink'"),
        ({"k": x.astype("d")}, "k has a type of 64 bits"),
        ({"v": [1]}, "v is no tensor"),
        ({"q": None}, "named q"),
        ({"o": locked}, "o is read-only"),
    ]:
        with pytest.raises(attnjit.UsageError, match=message):
            attnjit.forward(attnjit.Config(), good | change)
    with pytest.raises(ValueError, match="block_q"):
        attnjit.Config(schedule="block_q=64")


def test_importing_loads_neither_a_driver_nor_torch_and_a_forked_child_works():
    script = """
import attnjit, os
assert not any(name in open("/proc/self/maps").read() for name in ("libcuda.so", "libtorch", "libamdhip"))
assert mean() == 32
if os.fork() == 0:
    os._exit(mean())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run("python", "-c", MEAN + script, LD_LIBRARY_PATH=str(BUILD / "tests" / "stand-in")) == "32\n"


@pytest.mark.parametrize(("capability", "supported"), [("70", False), ("75", True)])
def test_a_gpu_before_turing_is_known_to_be_unsupported(capability, supported, stand_in):
    script = "import attnjit; print(attnjit._native.can_open('cuda:0'))"
    assert run("python", "-c", script, LD_LIBRARY_PATH=stand_in, STAND_IN_CAPABILITY=capability) == f"{supported}\n"


@pytest.mark.parametrize(("architecture", "supported"), [("gfx1030", False), ("gfx1100", True)])
def test_rdna_2_is_known_to_be_unsupported(architecture, supported, stand_in):
    if not list(Path(attnjit.__file__).parent.glob("libattnjit_llvm*")):
        pytest.skip("the AMD back end has not been built")
    script = "import attnjit; print(attnjit._native.can_open('hip:0'))"
    assert run("python", "-c", script, LD_LIBRARY_PATH=stand_in, STAND_IN_ARCHITECTURE=architecture) == f"{supported}\n"


def test_a_pytorch_without_the_exchange_api_is_asked_for_its_stream(stand_in):
    script = """
import attnjit, ctypes, numpy, sys, types

class Tensor:
    def __init__(self):
        self.array = numpy.zeros((1, 3, 1, 32), "f")
    def is_neg(self):
        return False
    def __dlpack__(self, **options):
        capsule, pointer = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype = ctypes.c_void_p
        ctypes.c_int32.from_address(pointer(ctypes.py_object(capsule), b"dltensor") + 8).value = 2  # It is on CUDA.
        return capsule

def current_stream(device):
    print("asked about", device)
    return types.SimpleNamespace(cuda_stream=64)

sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(current_stream=current_stream))
for stream in (None, 128):
    attnjit.forward(attnjit.Config(), {name: Tensor() for name in "qkvo"}, stream=stream)
"""
    assert run("python", "-c", script, LD_LIBRARY_PATH=stand_in) == "asked about 0\n"


def test_a_config_that_outlives_the_interpreter_is_not_complained_of():
    script = """
import attnjit, ctypes, os
os.dup2(1, 2)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(attnjit.Config()))
"""
    assert run("python", "-c", script) == ""


def test_a_child_forked_after_the_import_can_use_the_gpu(gpu):
    script = """
import os, torch, attnjit.torch
if os.fork() == 0:
    x = torch.ones(1, 20, 1, 32, device="cuda")
    os._exit(round(7 * attnjit.torch.attention(x, x, x).mean().item()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run("python", "-c", script) == "7\n"


def test_what_a_process_ran_can_be_tuned_bundled_and_run_with_compiling_forbidden(tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("there is no ptxas")
    setup = """
import numpy, attnjit, pytest
x, lse = numpy.ones((1, 20, 1, 32), "f"), numpy.zeros((1, 1, 20), "f")
tensors = {"q": x, "k": x, "v": x, "o": x.copy()}
def work():
    attnjit.forward(attnjit.Config(), tensors)
    attnjit.merge({"o_a": x, "lse_a": lse, "o_b": x, "lse_b": lse, "o": x.copy()})
"""
    first = """
assert "stages=3" in attnjit.tune(attnjit.Config(schedule="stages=3"), tensors, max_trials=2)
work()
attnjit.write_bundle("a.bundle", ["H100"], tuned_for="simulator on the CPU")
"""
    second = """
attnjit.allow_compiling(False)
pytest.raises(attnjit.UsageError, work).match("none is loaded")
attnjit.load_bundle("a.bundle")
work()
"""
    for script in (first, second):
        run("python", "-c", setup + script, cwd=tmp_path, ATTNJIT_TUNING_FILE="tuning.json")
    assert re.search(r"(?s)stages=3.*merge", run("python", "-m", "attnjit", "bundle", "list", tmp_path / "a.bundle"))


def test_the_package_holds_the_command_line():
    assert run("python", "-m", "attnjit", "--version").strip() == attnjit.__version__


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def test_the_readme_in_python():
    assert run("python", "-c", first_block("python") + "print(q.grad.isfinite().all().item())") == "True\n"


def test_the_readme_on_the_command_line():
    for line in first_block("sh").splitlines():
        assert run("python", "-m", *shlex.split(line, comments=True))


@pytest.mark.parametrize("page", ["getting-started", "deployment"])
def test_the_commands_of_the_manual(page, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL))
    if "bundle create" in script and not shutil.which("ptxas"):
        pytest.skip("there is no ptxas")
    path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
    assert run("bash", "-ec", script, cwd=tmp_path, PATH=path, ATTNJIT_TUNING_FILE="tuning.json")


def test_the_readme_in_cpp(tmp_path):
    (tmp_path / "main.cpp").write_text(f"""#include <attnjit/attnjit.hpp>
int main() {{
  const auto memory = attnjit::Device::open().allocate(1 << 16);
  const auto part = [&](int n) {{
    char* data = static_cast<char*>(memory.data()) + 8192 * n;
    return attnjit::Tensor::contiguous(data, attnjit::DType::bf16, {{1, 20, 1, 128}});
  }};
  const auto q = part(0), k = part(1), v = part(2), o = part(3);
  attnjit::Stream stream = nullptr;
{first_block("cpp")}  device.synchronize();
}}""")
    run("c++", "-std=c++20", f"-I{ROOT}/include", "main.cpp", f"-L{BUILD}/lib", "-lattnjit", "-lfmt", cwd=tmp_path)
    run("./a.out", cwd=tmp_path)


@pytest.mark.skipif(not os.environ.get("ATTNJIT_TEST_EXHAUSTIVE"), reason="it builds everything again")
def test_a_wheel_made_from_git_works_outside_the_checkout(tmp_path):
    run("python", "-m", "venv", tmp_path / "env")
    programs, outside = tmp_path / "env" / "bin", {"cwd": tmp_path, "PYTHONPATH": ""}
    run(programs / "pip", "wheel", f"git+file://{ROOT}", **outside)
    run(programs / "pip", "install", "numpy", *tmp_path.glob("attnjit-*.whl"), **outside)
    assert run(programs / "python", "-c", MEAN + "print(mean())", **outside) == "32\n"
    assert ".entry attnjit_forward" in run(programs / "attnjit", "dump", "--target", "H100", **outside)
    (package,) = tmp_path.glob("env/lib/*/site-packages/attnjit")
    assert (package / "py.typed").exists()
    assert not re.search("torch|fmt", run("ldd", *package.glob("_native*.so")))
