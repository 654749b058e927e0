"""What a compiled step launches, and the bytes that each launch reads and writes, from its HLO text."""

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

INSTRUCTION = re.compile(r"\s+(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}
PARTIAL_READS = {"slice", "dynamic-slice", "gather"}


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", self.shape)
        return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides))) for bits, sides in arrays)

    def attribute(self, key: str) -> str:
        found = re.search(rf'\b{key}="?([^",]*)', self.attributes)
        return found[1] if found else ""


Computation = dict[str, Instruction]


class Launch(NamedTuple):
    instruction: Instruction
    moved: int  # bytes


def launches(text: str) -> list[Launch]:
    """A loop's body counts once, and so does each branch. No cache is assumed."""
    computations: dict[str, Computation] = {}
    for header, body in re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        rows = (INSTRUCTION.match(line).groups() for line in body.splitlines())
        computations[header] = {
            name: Instruction(name, shape, opcode, re.findall(r"%[\w.-]+", operands), attributes)
            for name, shape, opcode, operands, attributes in rows
        }

    def walk(computation: Computation) -> Iterator[Launch]:
        for each in computation.values():
            if each.opcode in ("while", "call"):
                yield from walk(computations[each.attribute("body") or each.attribute("to_apply")])
            elif each.opcode == "conditional":
                for branch in re.findall(r"%[\w.-]+", each.attributes):
                    yield from walk(computations.get(branch, {}))
            elif each.opcode == "fusion":
                fused = computations[each.attribute("calls")]
                yield Launch(_as_convolution(each, fused), each.size + _read(fused))
            elif each.opcode not in FREE:
                yield Launch(each, each.size + sum(computation[name].size for name in each.operands))

    return list(walk(computations[re.search(r"^ENTRY (%\S+)", text, re.MULTILINE)[1]]))


def part_of(instruction: Instruction) -> str:
    """A fusion without a convolution counts where its last operation belongs."""
    origin = instruction.attribute("op_name")
    if scope := next((scope for scope in ("augment", "loss", "optimizer") if scope in origin), None):
        return scope
    is_product = instruction.opcode in ("custom-call", "convolution", "dot") or instruction.name.startswith("%gemm")
    return "convolutions" if is_product or re.search("(conv_general_dilated|dot_general)$", origin) else "between them"


def _as_convolution(fusion: Instruction, fused: Computation) -> Instruction:
    """A fusion that holds a convolution counts as that, with all that XLA has joined to it."""
    inner = next((each for each in fused.values() if each.opcode == "convolution"), None)
    return fusion._replace(opcode=inner.opcode, shape=inner.shape) if inner else fusion


def _read(fused: Computation) -> int:
    """The bytes of a fusion's inputs, less what its slices and gathers leave out."""
    whole, pieces, total = collections.defaultdict(float), collections.defaultdict(float), 0.0
    for position, each in enumerate(reversed(fused.values())):
        share = min(whole[each.name] + pieces[each.name], 1) if position else 1
        total += share * each.size if each.opcode == "parameter" else 0
        for index, name in enumerate(each.operands):
            if each.opcode in PARTIAL_READS and index == 0:
                pieces[name] += share * each.size / fused[name].size
            else:
                whole[name] = max(whole[name], share)
    return round(total)
