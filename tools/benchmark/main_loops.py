#!/usr/bin/env python3
"""Counts the instructions in the main loops of a Blackwell kernel, by the unit that runs them. It needs no GPU.

The input is nvdisasm's listing, as from `attnjit dump --emit isa`. Each kind of warp has a loop of its own. The count
follows a loop's usual path: the shortest that leaves out no matmul, copy or arrival, and that doesn't spin.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# The first pattern that matches an opcode gives its unit.
_UNITS = {
    "matmul": r"UTC.MMA",
    "tensor memory": r"LDTM|STTM",
    "special function": r"MUFU",
    "multiply-add": r"FFMA|FADD|FMUL|HFMA2|IMAD",
    "memory": r"LD[SGL]|ST[SGL]|RED|ATOM|SHFL|UTMA|UBLK",
    "control": r"BRA|SYNCS|BAR|UTCBAR|FENCE|MEMBAR|WARPSYNC|BSSY|BSYNC|NOP|YIELD|ELECT|DEPBAR|CCTL",
    "uniform": r"U|R2UR|S2UR|LDCU|VOTEU",
    "other arithmetic": r"",
}
_ESSENTIAL = re.compile(r"UTC.MMA|UTCBAR|UTMALDG|UBLK|SYNCS\.ARRIVE")
_LINE = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(@!?U?P\w+)?\s*(\S+)\s*(.*?)\s*;")
# Loops that only wait for a barrier are no longer than this.
_LONGEST_SPIN = 8


class Instruction(NamedTuple):
    opcode: str
    successors: list[int]


def parse(listing: str) -> list[Instruction]:
    lines: list[tuple[str, ...]] = []
    labels: dict[str, int] = {}
    for line in listing.splitlines():
        if line.endswith(":"):
            labels[line[:-1]] = len(lines)
        elif found := _LINE.search(line):
            lines.append(found.groups(""))
    code = []
    for at, (predicate, opcode, operands) in enumerate(lines):
        jumps = [labels[name] for name in re.findall(r"`\((\S+)\)", operands)] if opcode.startswith("BRA") else []
        ends = opcode.startswith(("BRA", "EXIT", "RET")) and not predicate and "," not in operands
        code.append(Instruction(opcode, jumps + ([] if ends else [at + 1])))
    return code


def usual_path(code: list[Instruction], first: int, last: int) -> list[str]:
    """Returns the opcodes from a loop's first instruction to its branch back, or none if there is no such path."""
    best: dict[int, tuple[int, int, int]] = {first: (0, 0, -1)}
    for at in range(first, last):
        if at in best:
            step = best[at][0] - bool(_ESSENTIAL.match(code[at].opcode)), best[at][1] + 1, at
            for later in (each for each in code[at].successors if at < each <= last):
                best[later] = min(best.get(later, step), step)
    path = [last] if last in best else []
    while path and path[-1] != first:
        path.append(best[path[-1]][2])
    return [code[at].opcode for at in path]


def loops(code: list[Instruction]) -> dict[tuple[int, int], list[str]]:
    """Returns the usual path of each loop, by the places of its first and last instructions."""
    ends = [(to, at) for at, each in enumerate(code) for to in each.successors if to < at - _LONGEST_SPIN]
    return {(first, last): path for first, last in ends if (path := usual_path(code, first, last))}


def by_unit(opcodes: list[str]) -> Counter[str]:
    return Counter(next(unit for unit, pattern in _UNITS.items() if re.match(pattern, each)) for each in opcodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("listing", type=Path)
    parser.add_argument("--opcodes", action="store_true", help="count each opcode instead of each unit")
    arguments = parser.parse_args()
    for (first, last), path in sorted(loops(parse(arguments.listing.read_text())).items()):
        counts = Counter(each.split(".")[0] for each in path) if arguments.opcodes else by_unit(path)
        print(f"{first} to {last}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))


if __name__ == "__main__":
    main()
