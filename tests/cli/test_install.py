"""The installed library, as an outside project sees it."""

import re
import subprocess

from harness import BUILD, ROOT, ProgramTest


class Install(ProgramTest):
    def output_of(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_pkg_config_builds_the_c_example_and_only_our_functions_are_exported(self):
        self.output_of("cmake", "--install", BUILD, "--prefix", "prefix")
        (library,) = self.folder.glob("prefix/**/libattnjit_c.so")
        self.environment |= {
            "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"),
            "LD_LIBRARY_PATH": str(library.parent),
        }
        flags = self.output_of("pkg-config", "--cflags", "--libs", "attnjit").split()
        self.output_of("cc", "-std=c99", "-pedantic-errors", ROOT / "examples" / "forward.c", *flags)
        self.assertIn("is 99.5", self.output_of("./a.out"))
        exported = self.output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
        declared = re.findall(r"^\w.* (attnjit_\w+)\(", (ROOT / "include/attnjit/attnjit.h").read_text(), re.MULTILINE)
        self.assertEqual(sorted(exported), sorted(declared))

    def test_find_package_builds_the_example(self):
        prefix = self.folder / "prefix"
        self.output_of("cmake", "--install", BUILD, "--prefix", prefix)
        self.output_of("cmake", "-S", ROOT / "examples", "-B", "outside", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.output_of("cmake", "--build", "outside")
        self.assertIn("is 99.5", self.output_of("outside/example_forward"))
        self.assertIn("is 99.5", self.output_of("outside/example_c"))
        self.assertIn("sim:sm_80", self.output_of(prefix / "bin" / "attnjit", "devices"))
