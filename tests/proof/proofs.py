"""Has SentryWard, a verifier of PTX that knows nothing of attnjit, prove the kernels for sm_100a.

Run it to try other sizes: proofs.py DESCRIBE_LAUNCH PASS [--head-dim N] [--causal] [--queries N] [--keys N]
"""

import argparse
import json
import math
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from sentryward import verify

# Each tensor gets an address of its own, from which a parameter's object can be told.
TENSORS = ("q", "k", "v", "o", "do", "dk", "dv", "workspace")
SPACING = 1 << 32
REFERENCE = """def reference(q, k, v):
    weights = (q.float() @ k.float().T).exp2()
    if {causal}:
        import torch
        keys, queries = (torch.arange(len(each), device=q.device) for each in (k, q))
        weights = weights * (keys[None, :] <= queries[:, None] + len(k) - len(q))
    return (weights @ v.float()) / weights.sum(-1, keepdim=True)
"""


class Case(NamedTuple):
    direction: str = "forward"
    head_dim: int = 64
    causal: bool = False
    queries: int = 128
    keys: int = 256
    schedule: str = ""

    def rows(self, tensor):
        return self.keys if tensor[-1] in "kv" else self.queries

    def element_bytes(self, tensor):
        return 4 if tensor == "o" and self.direction == "forward" else 2


def describe(program, case):
    """A scale of ln 2 makes the kernel's exponentials powers of two, as those of the reference are."""
    inputs = {"multiprocessors": 1, "scale": struct.unpack("i", struct.pack("f", math.log(2)))[0]}
    inputs["workspace"] = len(TENSORS) * SPACING
    for place, name in enumerate(TENSORS[:-1], 1):
        size = case.element_bytes(name)
        inputs |= {f"{name}.data": place * SPACING, f"{name}.stride.1": case.head_dim * size, f"{name}.stride.3": size}
        inputs |= {f"{name}.shape.{n}": length for n, length in enumerate((1, case.rows(name), 1, case.head_dim))}
    command = [program, case.direction, str(case.head_dim), str(int(case.causal)), case.schedule]
    return json.loads(subprocess.check_output([*command, *(f"{name}={value}" for name, value in inputs.items())]))


def launch_of(entry, kernel):
    launch = {"grid_dim": [kernel["blocks"], 1, 1], "block_dim": [kernel["threads"], 1, 1]}
    launch["cluster_dim"] = [kernel["cluster"], 1, 1]
    declarations, arguments, maps = [], [], []
    for index, parameter in enumerate(kernel["parameters"]):
        value, kind, own = parameter["value"], parameter["type"], {"parameter": index}
        if "map" in parameter:
            sizes, strides, box = (parameter["map"][key] for key in ("sizes", "strides", "box"))
            declarations.append(own | {"type": "tensor_map"})
            own |= {"object": TENSORS[value // SPACING - 1], "element_type": "bf16", "global_shape": sizes}
            own |= {"coordinate_strides_bytes": [2, *(each or 16 for each in strides)], "box_shape": box}
            own |= {"element_strides": [1] * 4, "swizzle": f"{2 * box[0]}B", "interleave": "none", "oob_fill": "zero"}
            maps.append(own)
        elif kind == "u64" and value >= SPACING:
            declarations.append(
                own | {"type": "pointer", "space": "global", "object": parameter["name"].split("_d")[0]}
            )
        else:
            number = struct.unpack("f", struct.pack("i", value))[0] if kind == "f32" else value % 2 ** int(kind[1:])
            arguments.append(own | {"type": kind, "value": number})
    return {
        "schema": "spverify.kernel-input/v1",
        "entry": entry,
        "launch": launch | {"dynamic_shared_bytes": kernel["shared_bytes"]},
        "declarations": declarations,
        "arguments": arguments,
        "tma_descriptors": maps,
    }


def binding_of(case):
    """Says which of the kernel's objects is which of the reference's tensors."""
    ids = {name: f"6:global1:{name}" for name in "qkvo"}
    row = [2 * case.head_dim, 2]
    layout = {"source_offset": 0, "target_offset": 0, "element_bytes": 2}
    layout |= {"source_strides_bytes": row, "target_strides_bytes": row}
    inputs = {"allocations": {ids[name]: name for name in "qkv"}, "parameters": {}}
    inputs["layouts"] = {ids[name]: layout | {"shape": [case.rows(name), case.head_dim]} for name in "qkv"}
    outputs = {"kind": "dense_tensor", "element_bytes": 4, "shape": [case.queries, case.head_dim]}
    for side in ("left", "right"):
        outputs |= {f"{side}_allocation": ids["o"], f"{side}_offset": 0, f"{side}_strides_bytes": [2 * n for n in row]}
    return {
        "schema": "spverify.equivalence-mapping.v1",
        "output_value_semantics": "ideal_real",
        "left_inputs": inputs,
        "right_inputs": inputs,
        "outputs": outputs,
        "reference": {"arguments": [{"name": name, "dtype": "bfloat16", "allocation": ids[name]} for name in "qkv"]},
    }


def within_reach(ptx):
    """Works round two limits of SentryWard 0.1.1, and changes nothing else.

    It keeps a float parameter symbolic, so the factor of 1 is written in. And it has no atomics on global memory, so
    the additions to dQ become stores, which are held to a stricter rule.
    """
    ptx = re.sub(r"ld.param.f32 (%f\d+), \[log2_factor\]", r"mov.f32 \1, 0f3F800000", ptx)
    return ptx.replace("red.global.add", "st.global")


def decisions(ptx):
    """Settles the branches that depend on the data: the references move at every step, and none is huge or missing."""
    lines = ptx.splitlines()
    return [
        {"line": at + 1, "taken": not moves}
        for at, line in enumerate(lines)
        if re.search(r"@!%p\d+ bra.uni skip", line)
        and ((moves := re.search("move the references|Rescale", lines[at + 2])) or "vote.sync" in lines[at - 1])
    ]


def prove(program, case, change=lambda ptx: ptx, races_only=False, seconds=1500):
    """Returns SentryWard's result for the pass's main kernel, after `change` has had its way with the PTX."""
    described = describe(program, case)
    entry = "attnjit_forward" if case.direction == "forward" else "attnjit_backward_keys"
    ptx = change(within_reach(described["ptx"]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.ptx").write_text(ptx)
        launch = launch_of(entry, described["kernels"][entry])
        if case.direction == "forward":
            launch["branch_decisions"] = decisions(ptx)
        else:
            launch["assumptions"] = {"representative_branches": True}
        (folder / "input.json").write_text(json.dumps(launch))
        (folder / "reference_binding.json").write_text(json.dumps(binding_of(case)))
        (folder / "reference.py").write_text(REFERENCE.format(causal=case.causal))
        reference = None if races_only or case.direction == "backward" else folder / "reference.py"
        return verify(folder / "kernel.ptx", input=folder / "input.json", reference=reference, timeout_seconds=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("direction", choices=("forward", "backward"))
    parser.add_argument("--causal", action="store_true")
    for field in ("head_dim", "queries", "keys", "schedule"):
        default = Case._field_defaults[field]
        parser.add_argument("--" + field.replace("_", "-"), type=type(default), default=default)
    options = vars(parser.parse_args())
    result = prove(options.pop("program"), Case(**options))
    print(result["result"], *(json.dumps(each) for each in result.get("diagnostics", [])[:3]), sep="\n")
