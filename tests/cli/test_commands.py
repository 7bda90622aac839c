"""The command line on the simulator."""

import json
import math
import random
import re
import resource
import shutil

from harness import ProgramTest, decode, encode, with_header

SHAPE = [1, 3, 2, 32]
PLAIN = {"q": (SHAPE, 0), "k": (SHAPE, 1), "v": (SHAPE, 1)}
LOWEST = -float.fromhex("0x1.fffffep127")
RUN = "run in.safetensors -o out.safetensors --device sim:sm_90a"


class Run(ProgramTest):
    def write(self, contents):
        (self.folder / "in.safetensors").write_bytes(contents)

    def outputs(self, flags=""):
        self.attnjit(f"{RUN} {flags}")
        return decode((self.folder / "out.safetensors").read_bytes())

    def test_equal_scores_give_the_running_mean(self):
        self.write(encode(PLAIN | {"v": (SHAPE, [value for value in (2, 4, 9) for _ in range(64)])}))
        outputs = self.outputs("--causal")
        self.assertEqual(outputs["o"], (SHAPE, [mean for mean in (2, 3, 5) for _ in range(64)]))
        self.assertEqual(outputs["lse"][0], [1, 2, 3])
        for got, keys in zip(outputs["lse"][1], [1, 2, 3] * 2, strict=True):
            self.assertAlmostEqual(got, math.log(keys), 5)

    def test_descales_of_tokens_follow_the_layout(self):
        heads_first = [1, 2, 3, 32]
        tensors = {"q": (heads_first, 0), "k": (heads_first, 1), "v": (heads_first, 1)}
        self.write(encode(tensors | {"v_token_descale": ([1, 2, 3], [2, 4, 9, 1, 1, 4])}, "F32"))
        for got, wanted in zip(self.outputs("--causal --layout bhsd")["o"][1][::32], [2, 3, 5, 1, 1, 2], strict=True):
            self.assertAlmostEqual(got, wanted, 5)

    def test_do_asks_for_gradients(self):
        self.write(encode(PLAIN | {"do": (SHAPE, 6)}))
        outputs = self.outputs("--causal --deterministic")
        self.assertEqual(sorted(outputs), ["dk", "dq", "dv", "lse", "o"])
        for got, wanted in zip(outputs["dv"][1][::64], [6 + 3 + 2, 3 + 2, 2], strict=True):
            self.assertAlmostEqual(got, wanted, 2)

    def test_rows_of_the_lowest_bias_have_gradients_in_one_run_or_in_two(self):
        inputs = PLAIN | {"bias": ([3, 1], [0, LOWEST, LOWEST])}
        self.write(encode(inputs, "F32"))
        first = self.outputs()
        self.assertAlmostEqual(first["lse_residual"][1][1], math.log(3), 5)
        inputs["do"] = (SHAPE, 6)
        for given in ({}, first):
            self.write(encode(inputs | given, "F32"))
            for got in self.outputs()["dv"][1]:
                self.assertAlmostEqual(got, 6, 4)
        self.write(encode(inputs | {"o": first["o"], "lse": first["lse"]}, "F32"))
        self.assertIn("add the lse_residual", self.attnjit(RUN)[1])

    def test_check_judges_the_gradients_of_huge_scores(self):
        shape = [1, 40, 2, 32]
        self.write(encode(dict.fromkeys("qkv", (shape, 0)) | {"bias": ([40, 1], [LOWEST, 0] * 20)}, "F32"))
        self.attnjit("check --like in.safetensors --pass backward --causal --device sim:sm_80")
        self.attnjit("check --keys 40 --head-dim 32 --scale 1e6 --pass backward --device sim:sm_90a")

    def test_heads_may_come_before_rows(self):
        self.write(encode(PLAIN | {"v": (SHAPE, [value for value in (2, 4) for _ in range(32)] * 3)}))
        outputs = self.outputs("--causal --layout BHSD")
        self.assertEqual(outputs["o"], (SHAPE, [mean for mean in (2, 3) for _ in range(32)] * 3))
        self.assertEqual(outputs["lse"][0], [1, 3, 2])

    def test_a_window_and_a_bias_for_each_key(self):
        values = [value for value in (2, 4, 9) for _ in range(64)]
        self.write(encode(PLAIN | {"v": (SHAPE, values), "bias": ([3], [0, 0, -math.inf])}))
        self.assertEqual(self.outputs("--window 1,0")["o"][1][::64], [2, 3, 4])
        self.assertIn("bias is read by single elements", self.attnjit("explain --like in.safetensors --target H100")[0])

    def test_each_query_sees_the_keys_that_it_lists(self):
        values = [value for value in (2, 4, 9) for _ in range(64)]
        lists = {"key_indices": ([1, 3, 1, 1], [1, 0, -1], "I32")}
        self.write(encode(PLAIN | {"v": (SHAPE, values)} | lists))
        self.assertEqual(self.outputs()["o"][1][::64], [4, 2, 0])
        self.assertEqual(self.outputs("--index-block 2")["o"][1][::64], [9, 3, 0])
        self.write(encode(dict.fromkeys("qkv", ([1, 3, 1, 512], 0)) | lists))
        self.assertIn("cooperative, 16 rows", self.attnjit("explain --like in.safetensors --target H100")[0])

    def test_functions_index_the_files_tensors(self):
        values = [value for value in (2, 4, 9) for _ in range(64)]
        self.write(encode(PLAIN | {"v": (SHAPE, values), "do": (SHAPE, 1), "w": ([3], [0, 0, -math.inf])}))
        outputs = self.outputs("--mask kv>=q-1 --score score+w[kv] --gradient w")
        self.assertEqual(outputs["o"][1][::64], [3, 3, 4])
        self.assertEqual(outputs["dw"], ([3], [-64, 64, 0]))
        self.refused(f"{RUN} --mask kv<=q&&x[kv]", "column 8: no tensor named 'x'")
        self.refused(f"{RUN} --score v[kv]", "has a meaning of its own")
        self.refused(f"{RUN} --gradient w", "no function indexes")
        self.refused(f"{RUN} --score w[kv] --gradient w --deterministic", "can't be deterministic")

    def test_a_functions_tensor_keeps_a_name_that_became_built_in(self):
        values = [value for value in (2, 4, 9) for _ in range(64)]
        self.write(encode(PLAIN | {"v": (SHAPE, values), "do": (SHAPE, 1), "lse_residual": ([3], [0, 0, -math.inf])}))
        outputs = self.outputs("--mask kv>=q-1 --score score+lse_residual[kv] --gradient lse_residual")
        self.assertEqual(sorted(outputs), ["dk", "dlse_residual", "dq", "dv", "lse", "o"])
        self.assertEqual(outputs["dlse_residual"], ([3], [-64, 64, 0]))

    def test_an_output_is_written_through_a_link_and_keeps_its_permissions(self):
        self.write(encode(PLAIN))
        real = self.folder / "real.safetensors"
        real.touch(0o640)
        (self.folder / "out.safetensors").symlink_to(real)
        self.assertEqual(self.outputs(), decode(real.read_bytes()))
        self.assertEqual(real.stat().st_mode & 0o777, 0o640)

    def test_a_comparison_that_python_would_make_last_is_warned_of(self):
        self.write(encode(PLAIN))
        self.assertEqual(self.attnjit(f"{RUN} --mask kv&1==0")[1].count("column 3: as in C, the comparison"), 1)
        for mask in ("(kv&1)==0", "kv<=q&q<2&h==0"):
            self.assertNotIn("warning", self.attnjit(f"{RUN} --mask {mask}")[1])

    def test_bad_files_are_named_and_the_old_output_is_kept(self):
        good = encode(PLAIN)
        output = self.folder / "out.safetensors"
        output.write_text("precious")
        for contents, message in [
            (b"", "too few for a safetensors file"),
            (b"some text and so on", "not a safetensors file"),
            (good[:-1], "cut short"),
            (with_header(b"[" * 100000), "not a JSON object"),
            (with_header(b'{"q": {"dtype": "F16", "shape": [-1], "data_offsets": [0, 0]}}'), "needs a dtype, a shape"),
            (with_header(b'{"q": {"shape": [' + b"1," * 10**6 + b"1]}}"), "shape of tensor 'q' has more than 64"),
            (with_header(b'{"__metadata__": ' + b"[" * 10**6), "nested more than 8 deep"),
            (with_header(b'{"q": 5}'), "needs a dtype, a shape"),
            (good.replace(b'"k"', b'"q"'), "holds the tensor 'q' twice"),
            (good.replace(b"[1, 3, 2, 32]", b"[1, 4, 2, 32]", 1), "can't take 384 bytes"),
            (encode({"q": PLAIN["q"], "key": PLAIN["k"]}), "no tensor is named 'k'; it has: key, q"),
            (good.replace(b"F16", b"U16"), "tensor 'q' is U16; attnjit reads"),
            (encode(PLAIN | {"q": ([3, 64], 0)}), "it needs 4 axes"),
            (encode(PLAIN | {"v": ([1, 2, 2, 32], 0)}), "it must be [1, 3, 2, 32]"),
            (encode(PLAIN | {"k_descale": ([1], 0)}), "k_descale is f16"),
            (encode(PLAIN | {"bias": ([2], 0)}), "it must broadcast to [1, 2, 3, 3]"),
            (encode(PLAIN | {"mask": ([3], 0)}), "mask is f16; it must be bool"),
            (encode(PLAIN | {"seqlens_k": ([1], 0)}), "seqlens_k is f16; it must be i32 or i64"),
            (encode(PLAIN | {"page_table": ([1, 1], 0)}), "page_table is f16"),
            (encode(PLAIN | {"bias": ([1] * 5, 0)}), "more than 4 axes"),
            (encode(PLAIN | {"sinks": ([2], 0)}), "sinks is f16; it must be f32"),
            (encode(PLAIN | {"cu_seqlens_q": ([2], 0)}), "with cu_seqlens_q it needs 3 axes"),
            (encode(PLAIN | {"dlse": ([1, 2, 3], 0)}), "dlse but no do"),
            (encode(PLAIN | {"do": ([1, 3, 1, 32], 0)}), "do has shape [1, 3, 1, 32]"),
            (encode(PLAIN | {"do": (SHAPE, 0), "o": (SHAPE, 0)}), "no tensor is named 'lse'"),
        ]:
            with self.subTest(message):
                self.write(contents)
                self.refused(RUN, message)
                self.assertEqual(output.read_text(), "precious")

    def test_a_header_of_many_tensors_is_read_quickly(self):
        self.write(encode(PLAIN | {f"unused{n}": ([0], 0) for n in range(60_000)}))
        start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        self.assertEqual(self.outputs()["o"], (SHAPE, [1] * 192))
        self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start, 8)

    def test_check_fails_if_it_could_not_check_an_output(self):
        shape = [1, 4500, 1, 32]
        self.write(encode(dict.fromkeys("qkv", (shape, 0)) | {"bias": ([4500], 0)}))
        output = self.attnjit("check --like in.safetensors --pass backward --window 4,0 --device sim:sm_80", 1)[0]
        self.assertIn("dbias not checked", output)
        self.assertNotIn("WRONG", output)

    def test_a_damaged_header_never_crashes(self):
        generator = random.Random(1)
        for _ in range(100):
            contents = bytearray(encode(PLAIN))
            contents[generator.randrange(260)] = generator.choice(b'0123456789-[]{}",e\xff')
            self.write(contents)
            process = self.start(RUN)
            errors = process.communicate()[1]
            self.assertIn(process.returncode, (0, 2), errors)

    def test_bad_paths_are_named(self):
        self.refused(RUN, "in.safetensors: No such file")
        self.write(encode(PLAIN))
        self.refused("run in.safetensors -o missing/out.safetensors", "can't write missing/out.safetensors")
        self.refused("run in.safetensors -o ./in.safetensors", "would overwrite the input")
        self.refused("run in.safetensors -o out.npz", "the output is a safetensors file")
        self.refused("run in.safetensors -o /dev/full --device sim", "No space left")

    def test_like_takes_the_type_and_shapes_from_a_file(self):
        self.write(encode(PLAIN))
        output = self.attnjit("check --like in.safetensors --device sim:sm_80")[0]
        self.assertIn("f16, head_dim 32, batch 1, 2/2 heads, 3 queries", output)
        self.refused("check --like in.safetensors --heads 8", "excludes")


class Commands(ProgramTest):
    def test_help_lists_every_switch_that_explain_shows(self):
        listed = self.attnjit("explain --help")[0]
        self.assertIn("ping-pong (specialised forward)", listed)
        shown = [line for line in self.attnjit("explain --target H100")[0].splitlines() if line.startswith("switch")]
        self.assertTrue(shown)
        for line in shown:
            self.assertIn(f"  {line.split()[1].partition('=')[0]} (", listed)

    def test_check_passes_with_a_chosen_schedule(self):
        schedule = "--block-m 64 --block-n 48 --stages 3 --switch overlap-tiles=off"
        output = self.attnjit(f"check --device sim:H100 --dtype half --keys 200 --kv-heads 2 --causal {schedule}")[0]
        self.assertIn("specialised, 64 queries x 48 keys, 4 warps, 3 stage(s)", output)
        self.assertIn("on all 800 rows: ok", output)

    def test_backward_reaches_every_command(self):
        flags = "--pass backward --device sim:sm_90a --keys 100 --head-dim 64"
        self.assertIn("dv   error", self.attnjit(f"check {flags}")[0])
        self.assertIn("TFLOP/s", self.attnjit(f"bench {flags}")[0])
        self.assertIn("attnjit_backward_queries", self.attnjit(f"explain {flags} --switch split=on")[0])
        self.assertIn("ordered-sums=on", self.attnjit(f"explain {flags} --deterministic")[0])
        self.assertEqual(self.attnjit(f"dump {flags}")[0].count(".entry"), 3)
        self.refused(f"dump {flags} --deterministic --switch split=off --switch ordered-sums=off", "needs split=on")

    def test_dump_writes_the_same_to_a_file(self):
        printed = self.attnjit("dump --target sm_86 --head-dim 64")[0]
        self.attnjit("dump --target sm_86 --head-dim 64 -o kernel.ptx")
        self.assertIn("mma.sync", printed)
        self.assertEqual((self.folder / "kernel.ptx").read_text(), printed)
        self.assertIn("kernel attnjit_forward", self.attnjit("dump --target sm_90a --emit IR")[0])

    def test_dump_prints_sass(self):
        if not (shutil.which("ptxas") and shutil.which("nvdisasm")):
            self.skipTest("ptxas and nvdisasm are not both on PATH")
        self.assertIn("HGMMA", self.attnjit("dump --target sm_90a --emit isa")[0])

    def test_explain_says_why(self):
        output = self.attnjit("explain --target sm_86 --head-dim 256 --stages 2")[0]
        self.assertIn("sm_86 has no wgmma", output)
        self.assertIn("sm_86 has 99 KiB", output)
        self.assertIn("shared memory  98304 bytes", output)
        self.assertIn("TMA can't load v:", self.attnjit("explain --target sm_90a --head-dim-v 33")[0])

    def test_explain_draws_the_masks_blocks(self):
        output = self.attnjit("explain --target sm_90a --keys 512 --mask kv<=q&&kv/128!=1")[0]
        self.assertEqual(re.findall(r"^ +([#+. ]+)$", output, re.M), ["+ . . .", "# . . .", "# . + .", "# . # +"])

    def test_bench_reports_json(self):
        result = json.loads(self.attnjit("bench --device sim:sm_80 --keys 64 --json")[0])
        self.assertTrue(result["simulated"])
        self.assertAlmostEqual(result["teraflops"] * result["run_seconds"] * 1e12 / (4 * 4 * 64 * 64 * 128), 1)

    def test_bad_usage_says_what_would_work(self):
        for arguments, message in [
            ("", "Subcommands"),
            ("dump --target gfx1030 -o kernel.ptx", "use one of sm_75"),
            ("dump --target sm_90a --head-dim 256 --block-n 256 -o kernel.ptx", "Try --block-n"),
            ("dump --target sm_80 --emit llvm", "use one of ir, ptx"),
            ("dump --target sm_80 --switch ping-pong", "NAME=on"),
            ("dump --target sm_80 --scale 1e99", "finite"),
            ("check --heads 6 --kv-heads 4", "must divide"),
            ("check --keys -1", "can't be negative"),
            ("check --device sim --keys 1000000000 --heads 1000", "this machine has"),
            ("check --window 3", "write LEFT,RIGHT"),
            ("check --seed 3", "add --dropout"),
            ("check --dropout 0.1 --seed -1", "from 0 to 2^64"),
            ("check --softcap 1e-60", "finite float32"),
            ("dump --seed 3", "not expected"),
            ("cache warm --device sim:sm_80", "nothing to cache"),
        ]:
            with self.subTest(arguments):
                self.refused(arguments, message)
