"""The installed library, as an outside project sees it."""

import subprocess

from harness import BUILD, ROOT, ProgramTest


class Install(ProgramTest):
    def output_of(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_find_package_builds_the_example(self):
        prefix = self.folder / "prefix"
        self.output_of("cmake", "--install", BUILD, "--prefix", prefix)
        self.output_of("cmake", "-S", ROOT / "examples", "-B", "outside", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.output_of("cmake", "--build", "outside")
        self.assertIn("is 99.5", self.output_of("outside/example_forward"))
        self.assertIn("sim:sm_80", self.output_of(prefix / "bin" / "attnjit", "devices"))
