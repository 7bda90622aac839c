"""The CUDA runtime and the disk cache, on a stand-in for NVIDIA's driver."""

import ctypes.util

from harness import BUILD, ProgramTest, encode

WARM = "cache warm --device cuda:0 --head-dim 32"


class NoDriver(ProgramTest):
    def test_a_gpu_is_an_error_and_the_default_is_the_simulator(self):
        if ctypes.util.find_library("cuda"):
            self.skipTest("this machine has a CUDA driver")
        self.refused("check --device cuda:0", "no CUDA driver", status=1)
        self.assertIn("using the simulator, sim:sm_90a", self.attnjit("check --keys 16")[1])


class StandIn(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment |= {"LD_LIBRARY_PATH": str(BUILD / "tests" / "stand-in"), "ATTNJIT_LOG": "1"}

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

    def test_a_driver_too_old_for_a_kernel_is_named_before_compiling(self):
        message = "needs a driver for CUDA 12.1, and the one installed is for 12.0"
        self.refused(f"{WARM} --pass backward", message, status=1, STAND_IN_VERSION="12000")
        self.attnjit(f"{WARM} --pass backward --deterministic", STAND_IN_VERSION="12000")

    def test_the_target_follows_the_gpu_and_the_driver(self):
        for capability, version, target in [(90, 12000, "sm_90a"), (103, 13000, "sm_100"), (100, 12040, "sm_89")]:
            output = self.attnjit("devices", STAND_IN_CAPABILITY=str(capability), STAND_IN_VERSION=str(version))[0]
            self.assertRegex(output, rf"cuda:0 +{target} ")
        self.assertIn("cooperative", self.attnjit(f"{WARM} --target sm_80")[0])
        self.refused(f"{WARM} --target sm_120", "use one of sm_80, sm_86, sm_89, sm_90a")
        self.refused(WARM, "needs 8.0 or later", status=1, STAND_IN_CAPABILITY="75")
        self.refused("check --device cuda:3", "there is no cuda:3")
        old = {"STAND_IN_CAPABILITY": "120", "STAND_IN_VERSION": "12040"}
        self.refused(f"{WARM} --target sm_120", "(CUDA 12.8 or later) can't run on Stand-in GPU with a driver", **old)
