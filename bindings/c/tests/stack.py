"""The most stack that any path through Thumb-2 code can use, read from its disassembly."""

import functools
import re
from dataclasses import dataclass, field


@dataclass
class Function:
    name: str
    frame: int = 0
    calls: set[int] = field(default_factory=set)
    jumps: set[int] = field(default_factory=set)


def deepest(disassembly: str) -> int:
    """Fails on recursion, a call through a pointer, or a frame of no fixed size."""
    functions = parse(disassembly)

    @functools.cache
    def depth(address: int) -> int:
        it = functions[address]
        # A function gives its frame up before it jumps to another.
        return max([it.frame + max(map(depth, it.calls), default=0), *map(depth, it.jumps)])

    return max(map(depth, functions))


def parse(disassembly: str) -> dict[int, Function]:
    functions: dict[int, Function] = {}
    for start, name, body in re.findall(r"^(\w+) <(.*)>:\n((?:.+\n)*)", disassembly, re.MULTILINE):
        it = functions[int(start, 16)] = Function(name)
        for op, operands in re.findall(r"^ *\w+:\t([a-z]+)\S*\t([^@;\n]*)", body, re.MULTILINE):
            assert not op.startswith("blx"), f"{name} calls through a pointer"
            assert op != "bx" or operands == "lr", f"{name} jumps through a pointer"
            target = re.fullmatch(r"(\w+) <([^+]*)>", operands)
            is_call = re.fullmatch(r"bl(..)?", op)
            if op.startswith("b") and target and target[2] != name:
                (it.calls if is_call else it.jumps).add(int(target[1], 16))
            else:
                assert not is_call, f"{name} calls itself, or into another function"
                it.frame += growth(op, operands.strip())
    return functions


def growth(op: str, operands: str) -> int:
    if op.startswith("push") or (op.startswith("stmdb") and operands.startswith("sp!")):
        assert "-" not in operands
        return 4 * len(operands[operands.index("{") :].split(","))
    if found := re.search(r"\[sp, #-(\d+)\]!", operands):
        return int(found[1])
    if op.startswith("sub") and operands.startswith("sp,"):
        return int(operands.split("#")[1])
    assert not op.startswith("vpush") and (not operands.startswith("sp,") or op.startswith("add"))
    return 0
