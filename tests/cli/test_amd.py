"""Code for AMD GPUs, and the HIP runtime on a stand-in for AMD's."""

import itertools
import os
import re
import struct
import sys
import unittest

from harness import BUILD, ProgramTest, encode

RUN = "run in.safetensors -o out.safetensors --device hip:1"

LDS_WAIT = r"s_waitcnt .*lgkmcnt\(0\)|s_wait_\w*dscnt 0x0\b"


def barriers_with_lds_in_flight(isa):
    """Lists the lines of the barriers that some path reaches from an access to LDS, with no full wait in between."""
    lines = [line.split(";")[0].strip() for line in isa.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    open_ends = [at for at, line in enumerate(lines) if re.match("ds_(load|store|read|write)", line)]
    reached = set()
    while open_ends:
        at = open_ends.pop()
        if at in reached or re.match(f"{LDS_WAIT}|s_endpgm", lines[at]):
            continue
        reached.add(at)
        if re.match("s_c?branch", lines[at]):
            open_ends.append(labels[lines[at].split()[-1]])
        if not lines[at].startswith("s_branch"):
            open_ends.append(at + 1)
    return sorted(at for at in reached if lines[at].startswith("s_barrier"))


def setUpModule():
    if not (BUILD / "lib" / "libattnjit_llvm.so").exists():
        print("SKIPPED: attnjit was built without LLVM 22", file=sys.stderr)
        raise unittest.SkipTest


class Code(ProgramTest):
    def test_dump_gives_each_form(self):
        self.assertIn("llvm.amdgcn.mfma.f32.16x16x16bf16.1k", self.attnjit("dump --target MI300X --head-dim 32")[0])
        isa = self.attnjit("dump --target gfx950 --head-dim 32 --emit isa")[0]
        self.assertIn("v_mfma_f32_16x16x32_bf16", isa)
        self.assertIn("ds_read_b64_tr_b16", isa)
        self.attnjit("dump --target gfx90a:sramecc+:xnack- --head-dim 32 --emit binary -o kernel.hsaco")
        shared_object, amdgpu = 3, 224
        self.assertEqual(
            struct.unpack_from("<HH", (self.folder / "kernel.hsaco").read_bytes(), 16), (shared_object, amdgpu)
        )
        self.refused("dump --target gfx942 --emit ptx", "use one of ir, llvm")

    def test_dq_is_added_by_the_hardware_and_not_in_a_loop(self):
        for target in ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"):
            isa = self.attnjit(f"dump --target {target} --pass backward --head-dim 32 --emit isa")[0]
            self.assertIn("global_atomic_add_f32", isa)
            self.assertNotIn("cmpswap", isa)

    def test_defaults_compile_and_at_the_usual_head_dims_are_lean(self):
        passes = ("--pass forward", "--pass backward", "--pass backward --deterministic")
        chosen = list(itertools.product(("gfx90a", "gfx942", "gfx950"), (64, 128, 256), passes, ["--causal"]))
        if os.environ.get("ATTNJIT_TEST_EXHAUSTIVE"):
            options = [f"--dtype {dtype} {mask}" for dtype in ("f16", "bf16") for mask in ("", "--causal")]
            chosen = itertools.product(("gfx90a", "gfx942", "gfx950"), (32, 64, 96, 128, 192, 256), passes, options)
        for target, head_dim, *flags in chosen:
            output = self.attnjit(f"explain --target {target} --head-dim {head_dim} {' '.join(flags)}")[0]
            self.assertRegex(output, r"occupancy +[1-8]")
            if head_dim not in (64, 128, 256):
                continue
            self.assertEqual(set(re.findall(r"spills +(\d+)", output)), {"0"}, output)
            loops = re.findall(r"loop +(\d+) matmuls.*\n +([\d.]+) vector.*; (\d+) matmuls run under", output)
            self.assertEqual(len(loops), 2 if "deterministic" in flags[0] else 1, output)
            for matmuls, vector, under_prefetch in loops:
                if head_dim < 256:
                    self.assertEqual(matmuls, under_prefetch, output)
                if target != "gfx90a" and head_dim == 128:
                    self.assertLessEqual(float(vector), 8, output)

    def test_rdna_has_no_spills_and_waits_for_lds_before_each_barrier(self):
        passes = ("forward", "backward", "backward --deterministic")
        for target, head_dim, flags in itertools.product(("gfx1100", "gfx1201"), (64, 128, 256), passes):
            isa = self.attnjit(f"dump --target {target} --head-dim {head_dim} --pass {flags} --causal --emit isa")[0]
            self.assertIn("v_wmma_f32_16x16x16_bf16", isa)
            self.assertEqual(set(re.findall(r"ScratchSize: (\d+)", isa)), {"0"}, (target, head_dim, flags))
            self.assertEqual(barriers_with_lds_in_flight(isa), [])
            self.assertNotEqual(barriers_with_lds_in_flight(re.sub(LDS_WAIT, "s_nop", isa)), [])

    def test_cdna_waits_for_lds_before_each_barrier(self):
        for target, flags in itertools.product(
            ("gfx942", "gfx950"), ("forward", "forward --switch stagger=on", "backward")
        ):
            isa = self.attnjit(f"dump --target {target} --head-dim 32 --pass {flags} --emit isa")[0]
            self.assertIn("s_barrier", isa)
            self.assertEqual(barriers_with_lds_in_flight(isa), [])

    def test_variants_and_functions_compile(self):
        shape = [1, 3, 2, 40]
        tensors = {"q": (shape, 0), "k": (shape, 0), "v": (shape, 0), "do": (shape, 0), "w": ([3], 0)}
        extras = {"bias": ([3, 3], 0), "sinks": ([2], 0), "alibi_slopes": ([2], 0)}
        (self.folder / "in.safetensors").write_bytes(encode(tensors | extras, "F32"))
        flags = "--like in.safetensors --dropout 0.1 --softcap 3 --chunk 9 --mask w[kv]>0 --score sqrt(w[q])*score"
        for target, more in (("gfx90a", "--pass forward --splits 2"), ("gfx950", "--gradient w")):
            isa = self.attnjit(f"dump --target {target} --emit isa {flags} {more}")[0]
            self.assertRegex(isa, "v_mfma_f32_16x16x4_?f32")

    def test_each_target_multiplies_only_its_own_fp8(self):
        for target, own in (("gfx90a", None), ("gfx942", "e4m3fnuz"), ("gfx950", "e4m3")):
            for dtype, queries in (("e4m3", 1), ("e4m3fnuz", 100)):
                isa = self.attnjit(
                    f"dump --target {target} --emit isa --dtype {dtype} --queries {queries} --head-dim 32"
                )[0]
                self.assertEqual("16x16x32_fp8_fp8" in isa, dtype == own)

    def test_switches_take_instructions_out_and_put_them_in(self):
        dump = "dump --target gfx950 --head-dim 32 --emit isa --pass backward"
        usual = self.attnjit(dump)[0]
        changed = self.attnjit(
            f"{dump} --switch transposing-reads=off --switch interleave=off --switch bf16-atomics=on"
        )[0]
        for mnemonic in ("ds_read_b64_tr_b16", "s_setprio", "global_atomic_add_f32"):
            self.assertEqual((mnemonic in usual, mnemonic in changed), (True, False), mnemonic)
        self.assertIn("global_atomic_pk_add_bf16", changed)

    def test_without_llvm_the_rest_still_works(self):
        missing = {"ATTNJIT_LLVM_LIBRARY": "missing.so"}
        self.refused("dump --target gfx942", "install llvm-22-dev", status=1, **missing)
        self.attnjit("check --device sim:gfx942 --keys 20", **missing)

    def test_nvidia_code_never_loads_llvm(self):
        self.assertNotIn("LLVM", self.attnjit("dump --target sm_90a", LD_DEBUG="files")[1])


class StandIn(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment |= {"LD_LIBRARY_PATH": str(BUILD / "tests" / "stand-in"), "ATTNJIT_LOG": "1"}
        tensors = {"q": ([3, 5, 4, 32], 0), "k": ([3, 7, 2, 32], 0), "v": ([3, 7, 2, 32], 0)}
        (self.folder / "in.safetensors").write_bytes(encode(tensors))

    def test_arguments_reach_the_right_device_in_the_order_that_the_kernel_declares(self):
        text = self.attnjit("dump --like in.safetensors --target gfx942")[0]
        names = re.findall(r"%(\w+)", re.search(r"@attnjit_forward\((.*)\)", text)[1])
        errors = self.attnjit(f"{RUN} --scale 2", STAND_IN_ARGUMENTS=str(len(names)))[1]
        values = re.search(r"launch on 1: 6 x 64: (.*)", errors)[1].split()
        got = dict(zip(names, map(int, values), strict=True))
        wanted = {"queries": 5, "keys": 7, "group": 2, "factor": 0x40000000, "q_stride1": 256, "k_stride0": 896}
        self.assertEqual({name: got[name] for name in wanted}, wanted)

    def test_the_second_process_finds_the_kernel_on_disk(self):
        self.assertIn("compiled in", self.attnjit(RUN)[1])
        self.assertIn("disk cache hit", self.attnjit(RUN)[1])
        self.assertIn("compiled in", self.attnjit(RUN, STAND_IN_ARCHITECTURE="gfx950")[1])

    def test_a_failure_of_any_call_is_reported_and_writes_no_file(self):
        for function in (
            *("hipInit", "hipGetDeviceCount", "hipGetDevicePropertiesR0600", "hipSetDevice", "hipMalloc"),
            *("hipMemcpyAsync", "hipModuleLoadData", "hipModuleGetFunction", "hipModuleLaunchKernel"),
        ):
            with self.subTest(function):
                self.refused(RUN, "a planted error", status=1, STAND_IN_FAIL=function)

    def test_a_gpu_or_target_that_wont_do_is_named(self):
        self.assertRegex(self.attnjit("devices")[0], r"hip:1 +gfx942 +304")
        self.refused(RUN, "is a gfx1030; attnjit needs CDNA 2", status=1, STAND_IN_ARCHITECTURE="gfx1030")
        self.refused(f"{RUN} --target gfx950", "runs only gfx942")
        self.refused("check --device hip:2", "there is no hip:2")
        self.refused("check --device cuda:0 --target gfx942", "not for NVIDIA GPUs")
