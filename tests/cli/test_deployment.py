"""Tuning files, lists of configurations and bundles."""

import json
import random
import shutil

from harness import BUILD, ROOT, ProgramTest

SAMPLES = ROOT / "tests" / "compatibility"
SMALL = "--head-dim 32 --heads 1 --keys 40"
LIST = "# two passes\n--head-dim 32 --causal\n--head-dim 32 --pass backward --mask 'kv < 9 || kv == q'  # sparse\n"


class Tuning(ProgramTest):
    def test_later_runs_use_the_winner_for_that_problem_and_device_alone(self):
        result = json.loads(self.attnjit(f"tune {SMALL} --device sim:sm_80 --block-n 48 --max-trials 4 --json")[0])
        self.assertEqual(len(result["trials"]), 4)
        self.assertIn("block_n=48", result["schedule"])
        self.assertIn("x 48 keys", self.attnjit(f"check {SMALL} --device sim:sm_80")[0])
        self.assertIn("tuned, in", self.attnjit(f"explain {SMALL} --device sim:sm_80")[0])
        for other in ("sim:sm_86", "sim:sm_80 --causal", "sim:sm_80 --stages 1"):
            self.assertNotIn("x 48 keys", self.attnjit(f"check {SMALL} --device {other}")[0])

    def test_a_tuning_that_says_nothing_of_v_serves_one_that_is_a_view_of_k(self):
        latent = "--head-dim 576 --head-dim-v 512 --heads 1 --queries 1 --keys 40 --device sim:sm_90a"
        self.assertIn("latent, ", self.attnjit(f"check {latent} --values-in-keys --q-rope")[0])
        self.attnjit(f"tune {latent} --block-n 16 --max-trials 1")
        self.assertIn("x 16 keys", self.attnjit(f"check {latent} --values-in-keys")[0])

    def test_a_file_that_is_damaged_or_newer_is_named_and_kept(self):
        file, good = self.folder / "tuning.json", (SAMPLES / "tuning-1.json").read_text()
        for text, message in [
            (good[:-9], "tuning.json is damaged"),
            (good.replace('"version": 1', '"version": 2'), "upgrade attnjit"),
            (good.replace('"version": 1', '"version": "1"'), "not a positive whole number"),
            (json.dumps(dict.fromkeys(range(100_000), 0)), "more than 256 fields"),
            ("[" * 100_000, "nested more than 16 deep"),
            ("{}", "not an attnjit tuning file"),
        ]:
            file.write_text(text)
            self.refused(f"tune {SMALL} --device sim", message)
            self.refused(f"check {SMALL} --device sim", message)
            self.assertEqual(file.read_text(), text)

    def test_a_file_from_windows_is_read_and_a_schedule_that_is_gone_costs_a_warning(self):
        text = (SAMPLES / "tuning-1.json").read_text().replace("query-in-registers", "no-such-switch")
        (self.folder / "tuning.json").write_text(text, "utf-8-sig", newline="\r\n")
        self.assertIn("so the default is used", self.attnjit(f"check {SMALL} --device sim:sm_80")[1])


class Lists(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests" / "stand-in")
        self.list = self.folder / "list.txt"

    def test_a_list_means_the_same_however_it_was_saved(self):
        endings = [LIST.replace("\n", ending) for ending in ("\n", "\r\n", "\r", "\n \t\n\n")]
        for text in (*endings, "\ufeff" + LIST, LIST.strip()):
            self.list.write_bytes(text.encode())
            self.assertIn("2 configuration(s)", self.attnjit("cache warm --list list.txt")[0])
            self.assertIn("2 entries", self.attnjit("cache list")[0])

    def test_a_bad_list_is_refused_with_its_line(self):
        for contents, message in [
            (LIST.encode("utf-16"), "save it as UTF-8"),
            (b"\n--causal\n--casual\n", "list.txt, line 3"),
            (b"--head-dim 999", "line 1: head_dim is 999"),
            (b"--target sm_80", "line 1"),
            (b"# nothing\n", "lists no configuration"),
            (b" " * 2**21, "a list can have 1048576"),
        ]:
            self.list.write_bytes(contents)
            self.refused("cache warm --list list.txt", message)
        self.refused("cache warm --list list.txt --causal", "excludes")

    def test_a_damaged_list_never_crashes(self):
        generator = random.Random(1)
        for _ in range(100):
            contents = bytearray(LIST.encode())
            for _ in range(2):
                contents[generator.randrange(len(contents))] = generator.choice(b"09-'\"`\\ =\n\r#\xff")
            self.list.write_bytes(contents)
            process = self.start("cache warm --list list.txt")
            errors = process.communicate()[1]
            self.assertIn(process.returncode, (0, 2), errors)

    def test_a_bundle_serves_with_compiling_forbidden_and_a_miss_is_named(self):
        if not shutil.which("ptxas"):
            self.skipTest("there is no ptxas")
        self.list.write_text(LIST)
        self.assertIn(
            "4 plan(s)", self.attnjit("bundle create list.txt -o a.bundle --target H100,sm_80", LD_LIBRARY_PATH="")[0]
        )
        self.assertEqual(self.attnjit("bundle list a.bundle")[0].count("mask={kv < 9 || kv == q}"), 2)
        self.environment |= {"ATTNJIT_BUNDLE": "a.bundle", "ATTNJIT_NO_COMPILE": "1", "ATTNJIT_LOG": "1"}
        for device in ("cuda:0", "cuda:1"):
            log = self.attnjit(f"cache warm --list list.txt --device {device}", STAND_IN_FAIL="nvPTXCompilerCompile")[1]
            self.assertEqual((log.count("from a bundle"), log.count("generated")), (2, 0))
        self.attnjit(f"check {SMALL} --causal --device sim:sm_80")
        for device in ("cuda:0", "sim:sm_90a"):
            self.refused(
                f"check {SMALL} --device {device}", 'no bundle has "forward bf16 head_dim=32 short-rows" for sm_90a'
            )
        self.refused(f"tune {SMALL} --causal --device sim:sm_80", "compiling is forbidden")

    def test_a_bundle_is_written_whole_or_not_at_all_and_damage_is_named(self):
        good = (SAMPLES / "bundle-1.attnjit").read_bytes()
        file = self.folder / "a.bundle"
        file.write_bytes(good)
        self.list.write_text("--schedule specialised")
        self.refused("bundle create list.txt -o a.bundle --target sm_80", "for sm_80: the specialised schedule")
        self.refused("bundle create list.txt -o a.bundle --target H100 --tuned-for X", "nothing is tuned for 'X'")
        self.refused("bundle create list.txt -o list.txt --target H100", "would overwrite the input")
        self.assertEqual(file.read_bytes(), good)
        for contents, message in [
            (good[:-1], "checksum is wrong"),
            (good[:99], "cut short"),
            (b"", "not an attnjit bundle"),
            (good.replace(b'"version":1', b'"version":2'), "upgrade attnjit"),
        ]:
            file.write_bytes(contents)
            self.refused("cache warm", message, ATTNJIT_BUNDLE="a.bundle")
