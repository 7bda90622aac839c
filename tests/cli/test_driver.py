"""The CUDA runtime and the disk cache, on a stand-in for NVIDIA's driver."""

import ctypes.util
import itertools
import os
import shutil

from harness import BUILD, ProgramTest, encode

WARM = "cache warm --device cuda:0 --head-dim 32"
STAND_IN = BUILD / "tests" / "stand-in"
# Each of these uses instructions from after CUDA 12.0 if it can.
NEWER_INSTRUCTIONS = """
--pass backward
--pass backward --head-dim 32 --schedule cooperative
--dtype e4m3
--dtype e4m3 --queries 1
--kv-dtype e4m3 --queries 1
"""


class NoDriver(ProgramTest):
    def test_a_gpu_is_an_error_and_the_default_is_the_simulator(self):
        if ctypes.util.find_library("cuda"):
            self.skipTest("this machine has a CUDA driver")
        self.refused("check --device cuda:0", "no CUDA driver", status=1)
        self.assertIn("using the simulator, sim:sm_90a", self.attnjit("check --keys 16")[1])


class StandIn(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment |= {"LD_LIBRARY_PATH": str(STAND_IN), "ATTNJIT_LOG": "1"}

    def test_the_second_process_finds_the_kernel_on_disk(self):
        self.assertIn("compiled in", self.attnjit(WARM)[1])
        self.assertIn("disk cache hit", self.attnjit(WARM)[1])
        self.assertIn("compiled in", self.attnjit(WARM, STAND_IN_VERSION="13010")[1])
        self.assertEqual(self.attnjit("cache list")[0].count("forward sm_90a bf16 head_dim=32"), 2)
        self.assertIn("removed 2 entries", self.attnjit("cache clear")[0])

    def test_eight_processes_leave_one_entry(self):
        for process in [self.start(WARM) for _ in range(8)]:
            errors = process.communicate()[1]
            self.assertEqual(process.returncode, 0, errors)
        self.assertEqual([path.suffix for path in (self.folder / "cache").iterdir()], [".kernel"])

    def test_a_cache_that_cant_be_written_costs_one_warning(self):
        (self.folder / "in.safetensors").write_bytes(encode(dict.fromkeys("qkv", ([1, 17, 1, 32], 0))))
        for environment in ({"ATTNJIT_CACHE_DIR": "in.safetensors/cache"}, {"ATTNJIT_CACHE_DIR": "", "HOME": ""}):
            errors = self.attnjit("run in.safetensors -o out.safetensors", XDG_CACHE_HOME="", **environment)[1]
            self.assertEqual(errors.count("warning"), 1)

    def test_check_notices_a_kernel_that_writes_nothing(self):
        self.assertIn("WRONG", self.attnjit("check --keys 16", status=1)[0])

    def test_a_failure_of_any_call_is_reported_and_writes_no_file(self):
        (self.folder / "in.safetensors").write_bytes(encode(dict.fromkeys("qkv", ([1, 17, 1, 32], 0))))
        for function in (
            *("nvPTXCompilerCompile", "cuInit", "cuDeviceGetName", "cuDevicePrimaryCtxRetain", "cuMemAlloc_v2"),
            *("cuMemcpyAsync", "cuLibraryLoadData", "cuKernelSetAttribute", "cuTensorMapEncodeTiled"),
            *("cuLaunchKernelEx", "cuStreamSynchronize"),
        ):
            with self.subTest(function):
                command = "run in.safetensors -o out.safetensors --device cuda:0"
                self.refused(command, "a planted error", status=1, STAND_IN_FAIL=function)

    def test_a_driver_that_is_broken_is_warned_of_and_one_with_no_gpu_is_not(self):
        check = "check --keys 16 --head-dim 32"
        # The stand-in for HIP stays behind, so that the simulator is next in line.
        shutil.copy(STAND_IN / "libcuda.so.1", self.folder)
        self.environment["LD_LIBRARY_PATH"] = str(self.folder)
        self.assertNotIn("warning", self.attnjit(check, STAND_IN_NO_GPU="1")[1])
        self.assertRegex(self.attnjit(check, STAND_IN_FAIL="cuDeviceGetCount")[1], "warning: .*a planted error")
        (self.folder / "libcuda.so.1").write_text("not a library")
        errors = self.attnjit(check)[1]
        self.assertEqual(errors.count("driver is installed but can't be used"), 1)

    def test_another_compiler_library_under_the_same_driver_misses_the_cache(self):
        self.attnjit(WARM)
        shutil.copy(STAND_IN / "libcuda.so.1", self.folder / "libnvidia-ptxjitcompiler.so.1")
        for outcome in ("compiled in", "disk cache hit"):
            self.assertIn(outcome, self.attnjit(WARM, LD_LIBRARY_PATH=f"{self.folder}:{STAND_IN}")[1])

    def test_old_drivers_and_old_compilers_get_code_that_they_can_compile(self):
        (self.folder / "list.txt").write_text(NEWER_INSTRUCTIONS)
        for variable in ("STAND_IN_VERSION", "STAND_IN_COMPILER_VERSION"):
            for version, capability in [("12000", "90"), ("12020", "90"), ("12020", "89")]:
                self.attnjit("cache warm --list list.txt", STAND_IN_CAPABILITY=capability, **{variable: version})
        decode = "dump --device cuda:0 --dtype e4m3 --queries 1 --head-dim 32"
        self.assertIn("e4m3.e4m3", self.attnjit(decode)[0])
        self.assertNotIn("e4m3.e4m3", self.attnjit(decode, STAND_IN_VERSION="12020")[0])

    def test_a_real_compiler_library_takes_the_code_that_is_made_for_it(self):
        folders = os.environ.get("ATTNJIT_TEST_COMPILERS")
        if not folders:
            self.skipTest("ATTNJIT_TEST_COMPILERS names no folder with a libnvidia-ptxjitcompiler.so.1")
        (self.folder / "list.txt").write_text(NEWER_INSTRUCTIONS)
        for folder, capability in itertools.product(folders.split(":"), ("89", "90")):
            where = {"LD_LIBRARY_PATH": f"{folder}:{STAND_IN}", "STAND_IN_CAPABILITY": capability}
            self.attnjit("cache warm --list list.txt", **where)
        for entry in (self.folder / "cache").iterdir():
            self.assertIn(b"\n\x7fELF", entry.read_bytes())

    def test_a_driver_that_refuses_the_tensor_maps_gets_the_cooperative_schedule(self):
        (self.folder / "in.safetensors").write_bytes(encode(dict.fromkeys("qkv", ([2, 17, 2, 32], 0))))
        self.environment["STAND_IN_NESTED_STRIDES"] = "1"
        errors = self.attnjit("run in.safetensors -o out.safetensors")[1]
        self.assertEqual(errors.count("refuses the tensor maps"), 1)
        self.assertIn("cooperative", self.attnjit(f"{WARM} --pass backward")[0])
        self.assertIn("cooperative: the driver refuses", self.attnjit("explain --device cuda:0 --head-dim 32")[0])
        self.refused(f"{WARM} --schedule specialised", "impossible: the driver refuses")

    def test_a_margin_leaves_multiprocessors_without_a_block(self):
        (self.folder / "in.safetensors").write_bytes(encode(dict.fromkeys("qkv", ([1, 65, 200, 32], 0))))
        run = "run in.safetensors -o out.safetensors"
        self.environment["STAND_IN_TRACE"] = "1"
        self.assertIn("launch 132 x", self.attnjit(run)[1])
        self.environment["ATTNJIT_MULTIPROCESSOR_MARGIN"] = "12"
        self.assertIn("launch 120 x", self.attnjit(run)[1])
        self.assertIn("launch 130 x", self.attnjit(f"{run} --multiprocessor-margin 2")[1])
        self.attnjit("check --keys 16 --head-dim 32 --device sim")
        self.refused(run, "ATTNJIT_MULTIPROCESSOR_MARGIN is 132", ATTNJIT_MULTIPROCESSOR_MARGIN="132")
        self.refused(run, "a whole number of multiprocessors", ATTNJIT_MULTIPROCESSOR_MARGIN="10%")

    def test_the_target_follows_the_gpu_and_the_driver(self):
        for capability, version, target in [(90, 12000, "sm_90a"), (103, 12080, "sm_100"), (100, 12040, "sm_89")]:
            output = self.attnjit("devices", STAND_IN_CAPABILITY=str(capability), STAND_IN_VERSION=str(version))[0]
            self.assertRegex(output, rf"cuda:0 +{target} ")
        self.assertIn("cooperative", self.attnjit(f"{WARM} --target sm_80")[0])
        self.refused(f"{WARM} --target sm_120", "use one of sm_75, sm_80, sm_86, sm_89, sm_90a")
        self.refused(WARM, "needs 7.5 or later", status=1, STAND_IN_CAPABILITY="70")
        self.refused("check --device cuda:3", "there is no cuda:3")
        old = {"STAND_IN_CAPABILITY": "120", "STAND_IN_VERSION": "12040"}
        self.refused(f"{WARM} --target sm_120", "(CUDA 12.8 or later) can't run on Stand-in GPU with a driver", **old)
