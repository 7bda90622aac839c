"""Runs the built programs in a folder of their own, and makes and reads their files."""

import json
import math
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build"))
_CODES = {"I32": "i", "F16": "e", "F32": "f", "F64": "d"}


def encode(tensors, dtype="F16"):
    """Returns a safetensors file, from names and (shape, values) pairs. A single value fills its whole tensor.

    A third item gives that tensor a type of its own.
    """
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (shape, values, *own) in tensors.items():
        kind = own[0] if own else dtype
        values = values if isinstance(values, list) else [values] * math.prod(shape)
        raw = struct.pack(f"<{len(values)}{_CODES[kind]}", *values)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    return with_header(json.dumps(header).encode()) + data


def with_header(text):
    return struct.pack("<Q", len(text)) + text


def decode(raw):
    start = 8 + struct.unpack_from("<Q", raw)[0]
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        layout = f"<{math.prod(entry['shape'])}{_CODES[entry['dtype']]}"
        tensors[name] = (entry["shape"], list(struct.unpack_from(layout, raw, start + entry["data_offsets"][0])))
    return tensors


class ProgramTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = os.environ | {
            "ATTNJIT_CACHE_DIR": str(self.folder / "cache"),
            "ATTNJIT_TUNING_FILE": str(self.folder / "tuning.json"),
            "ATTNJIT_VERIFICATION_FILE": str(self.folder / "verification.json"),
        }

    def start(self, arguments, **environment):
        return subprocess.Popen(
            [BUILD / "bin" / "attnjit", *arguments.split()],
            cwd=self.folder,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )

    def attnjit(self, arguments, status=0, **environment):
        """Returns standard output and standard error."""
        process = self.start(arguments, **environment)
        output, errors = process.communicate()
        self.assertEqual(process.returncode, status, f"{arguments}: {errors}")
        return output, errors

    def refused(self, arguments, message, status=2, **environment):
        before = sorted(self.folder.glob("*.*"))
        output, errors = self.attnjit(arguments, status, **environment)
        self.assertIn(message, errors)
        self.assertEqual(output, "")
        self.assertEqual(sorted(self.folder.glob("*.*")), before)
