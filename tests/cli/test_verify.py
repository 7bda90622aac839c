"""The verify command, and the defaults that depend on it. The stand-in driver computes nothing, which is wrong."""

import json
import shutil

from harness import BUILD, ROOT, ProgramTest

VERIFY = "verify --device cuda:0 --pass forward"
WARM = "cache warm --device cuda:0 --head-dim 64"


class OnBlackwell(ProgramTest):
    def setUp(self):
        super().setUp()
        self.file = self.folder / "verification.json"
        self.environment |= {"LD_LIBRARY_PATH": str(BUILD / "tests" / "stand-in"), "STAND_IN_CAPABILITY": "100"}

    def record(self, **changes):
        entry = {"model": "Stand-in GPU", "target": "sm_100a", "version": self.attnjit("--version")[0].strip()}
        entry |= {"pass": "forward", "kind": "tensor-memory", "passed": True, "speedup": 2.0, **changes}
        self.file.write_text(
            json.dumps({"format": "attnjit verification file", "version": 1, "verifications": [entry]})
        )

    def test_it_survives_a_wrong_result_a_fault_a_crash_and_a_hang(self):
        for variable, limit, message in [
            ("STAND_IN_NOTHING", 100, "o differs from float64"),
            ("STAND_IN_FAULT", 100, "a planted error"),
            ("STAND_IN_CRASH", 100, "died of signal 6"),
            ("STAND_IN_HANG_SECONDS", 2, "no answer within 2 s"),
        ]:
            self.record()
            output = self.attnjit(f"{VERIFY} --time-limit {limit}", 1, **{variable: "1000"})[0]
            self.assertRegex(output, f"FAILED: .*{message}")
            self.assertIn("the cooperative schedule stays the default", output)
            self.assertEqual([each["passed"] for each in json.loads(self.file.read_text())["verifications"]], [False])
            self.assertIn("cooperative", self.attnjit(WARM)[0])

    def test_the_new_schedule_is_the_default_only_where_it_has_passed_and_is_faster(self):
        output, errors = self.attnjit(WARM)
        self.assertIn("cooperative", output)
        self.assertRegex(errors, r"\A[^\n]*`attnjit verify`[^\n]*\n\Z")
        self.assertRegex(self.attnjit("explain --device cuda:0")[0], "(?s)cooperative.*`attnjit verify` has not chosen")
        self.assertIn("tensor-memory", self.attnjit(f"{WARM} --schedule tensor-memory")[0])
        self.record()
        self.assertIn("tensor-memory", self.attnjit(WARM)[0])
        self.assertIn("cooperative", self.attnjit(f"{WARM} --pass backward")[0])
        for change in ({"speedup": 0.9}, {"passed": False}, {"version": "0.0.1"}, {"model": "Another GPU"}):
            self.record(**change)
            self.assertIn("cooperative", self.attnjit(WARM)[0], change)

    def test_a_bundle_has_no_unproved_default_and_one_for_the_plain_target_still_serves(self):
        if not shutil.which("ptxas"):
            self.skipTest("ptxas is not installed")
        (self.folder / "list.txt").write_text("--head-dim 64\n")
        for target in ("sm_100", "sm_100a"):
            self.attnjit(f"bundle create list.txt --target {target} -o plans")
            self.assertIn("cooperative", self.attnjit(WARM, ATTNJIT_BUNDLE="plans", ATTNJIT_NO_COMPILE="1")[0])

    def test_a_damaged_record_is_refused_and_kept(self):
        self.file.write_text('{"format": "attnjit verification file", "version": 1, "verifications": [{}]}')
        self.refused(VERIFY, "verification.json is damaged")
        self.refused(WARM, "verification.json is damaged")

    def test_the_first_format_is_read_and_its_entries_are_kept(self):
        sample = ROOT / "tests" / "compatibility" / "verification-1.json"
        shutil.copy(sample, self.file)
        self.attnjit(VERIFY, 1, STAND_IN_FAULT="1")
        old, new = (json.loads(each.read_text())["verifications"] for each in (sample, self.file))
        self.assertEqual(new[:-1], old)


class OnTheSimulator(ProgramTest):
    def test_the_new_schedules_pass_and_nothing_is_recorded(self):
        output = self.attnjit("verify --device sim:sm_100a")[0]
        self.assertRegex(output, "(?s)tensor-memory forward passed.*tensor-memory backward passed")
        self.assertNotIn("left out", output)
        self.assertFalse((self.folder / "verification.json").exists())

    def test_what_cant_be_tested_is_said(self):
        self.assertIn("no schedule for sm_80 awaits a test", self.attnjit("verify --device sim:sm_80")[0])
        self.assertIn("sm_80 has no wgmma", self.attnjit("verify --device sim:sm_80 --schedule specialised", 2)[1])
        self.refused("verify --time-limit 0", "at least 1 second")
