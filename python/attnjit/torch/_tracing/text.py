"""Writing a traced graph as text."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from attnjit.torch._kernels import run_while_compiling

# A node is a template with a `{}` for each operand, and the numbers of the earlier nodes that are its operands.
Node = tuple[str, tuple[int, ...]]

# Tuning files and bundles know a function by its text, so a function within these sizes must stay one expression.
_LONGEST_EXPRESSION = 4096
_DEEPEST_EXPRESSION = 64


@run_while_compiling
def text_of(nodes: tuple[Node, ...], result: int) -> str:
    return _remembered_text(nodes[: result + 1])


@lru_cache(maxsize=256)
def _remembered_text(nodes: tuple[Node, ...]) -> str:
    """Returns the text of the last node. If that is long, each term that is used twice or lies deep gets a name."""
    uses = Counter([len(nodes) - 1])
    for number in reversed(range(len(nodes))):
        if uses[number]:
            uses.update(nodes[number][1])
    shares = not _fits_one_expression(nodes)
    definitions: list[str] = []
    texts: dict[int, str] = {}
    depths: dict[int, int] = {}
    for number in sorted(uses):
        template, operands = nodes[number]
        text, depth = template.format(*(texts[n] for n in operands)), _depth(template, [depths[n] for n in operands])
        if shares and operands and (uses[number] > 1 or depth > _DEEPEST_EXPRESSION // 2):
            definitions.append(f"t{len(definitions)} = {text}; ")
            text, depth = f"t{len(definitions) - 1}", 0
        texts[number], depths[number] = text, depth
    return "".join(definitions) + texts[len(nodes) - 1]


def _fits_one_expression(nodes: tuple[Node, ...]) -> bool:
    lengths: list[int] = []
    depths: list[int] = []
    for template, operands in nodes:
        lengths.append(len(template) + sum(lengths[n] - len("{}") for n in operands))
        depths.append(_depth(template, [depths[n] for n in operands]))
    return lengths[-1] <= _LONGEST_EXPRESSION and depths[-1] <= _DEEPEST_EXPRESSION


def _depth(template: str, of_operands: list[int]) -> int:
    """Counts the levels of nesting as the parser does, for which a prefix operator in brackets makes two."""
    if template.startswith(("(-", "(!", "(~")):
        return max(of_operands, default=0) + 2
    return max(of_operands, default=-1) + 1
