"""What users of a release stored and typed. The files in tests/compatibility are added to, and never changed."""

import json
import re
import shutil

from harness import BUILD, ROOT, ProgramTest

SAMPLES = ROOT / "tests" / "compatibility"
STAND_IN = {"LD_LIBRARY_PATH": str(BUILD / "tests" / "stand-in")}
BUNDLE = {"ATTNJIT_BUNDLE": str(SAMPLES / "bundle-1.attnjit"), "ATTNJIT_NO_COMPILE": "1"}


def configurations():
    return [line for line in (SAMPLES / "list-1.txt").read_text().splitlines() if not line.startswith("#")]


class Stored(ProgramTest):
    def test_each_entry_of_a_tuning_file_is_used_and_kept(self):
        file = shutil.copy(SAMPLES / "tuning-1.json", self.folder / "tuning.json")
        for flags in [*configurations(), "--head-dim 32 --keys 40"]:
            self.assertRegex(self.attnjit(f"explain {flags} --device sim:sm_80")[0], r"(?s)3 stage.*tuned, in")
        self.attnjit("tune --head-dim 16 --keys 20 --max-trials 1 --device sim")
        old, new = (json.loads(each.read_text())["tunings"] for each in (SAMPLES / "tuning-1.json", file))
        self.assertEqual(new[:-1], old)

    def test_each_plan_of_a_bundle_is_found_and_launches_as_it_did(self):
        launches = []
        for flags in configurations():
            process = self.start(f"check {flags} --device cuda:0", STAND_IN_TRACE="1", **STAND_IN, **BUNDLE)
            launches += re.findall("launch.*", process.communicate()[1])
        self.assertEqual(launches, (SAMPLES / "launches-1.txt").read_text().splitlines())

    def test_a_call_with_few_queries_is_served_by_the_entries_of_its_undivided_class(self):
        flags = "--head-dim 32 --causal --queries 20 --keys 600"
        process = self.start(f"check {flags} --device cuda:0", ATTNJIT_LOG="1", **STAND_IN, **BUNDLE)
        self.assertIn("from a bundle", process.communicate()[1])
        shutil.copy(SAMPLES / "tuning-1.json", self.folder / "tuning.json")
        self.assertRegex(self.attnjit(f"explain {flags} --device sim:sm_80")[0], r"(?s)3 stage.*tuned, in")

    def test_a_bundle_gives_right_results_on_hopper(self):
        if not re.search(r"cuda:0 +sm_90a", self.attnjit("devices")[0]):
            self.skipTest("there is no Hopper GPU")
        for flags in configurations():
            self.assertIn("from a bundle", self.attnjit(f"check {flags}", ATTNJIT_LOG="1", **BUNDLE)[1])


class Typed(ProgramTest):
    def test_each_command_still_has_its_flags(self):
        for line in (SAMPLES / "flags-1.txt").read_text().splitlines():
            command, flags = line.split(":")
            self.assertLessEqual(
                set(flags.split()), set(re.findall(r"--?[a-z-]+", self.attnjit(f"{command} --help")[0]))
            )

    def test_each_schedule_still_has_its_switches(self):
        for line in (SAMPLES / "switches-1.txt").read_text().splitlines():
            flags, switches = line.split(":")
            chosen = " ".join(f"--switch {name}=off" for name in switches.split())
            header = self.attnjit(f"dump --emit ir --head-dim 32 {flags} {chosen}")[0].splitlines()[0]
            self.assertIn(flags.split()[-1], header)
