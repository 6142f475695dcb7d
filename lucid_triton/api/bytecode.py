"""What `fuse` reads from a function's bytecode: the names that it uses, and the lines that no stand-in can follow."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

Path = tuple[str, ...]  # a variable and the attributes that follow it: ("self", "cache") for `self.cache`

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS_VARIABLE = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")  # newer Pythons have longer names that contain these


class Hazard(NamedTuple):
    """An expression that asks for an object's type or identity, or may change one in place, with the paths in it."""

    kind: Literal["type", "identity", "write"]
    paths: tuple[Path, ...]


class Reading(NamedTuple):
    paths: tuple[Path, ...]
    global_paths: tuple[Path, ...]  # those that start at a global or a built-in
    attributes: frozenset[str]  # of anything but a path
    reaches_out: bool  # it imports, or sets a global, an attribute or a variable of an enclosing function
    hazards: dict[int, Hazard]  # by the offset of an instruction


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the comprehensions and functions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@functools.lru_cache(4096)
def read(code: CodeType) -> Reading:
    instructions = list(dis.get_instructions(code))
    loads: list[tuple[dis.Instruction, Path]] = []
    attributes, reaches_out, in_path = set(), False, False
    for each in instructions:
        if each.opname in _LOADS_ATTRIBUTE and in_path and not each.is_jump_target:
            loads[-1] = loads[-1][0], (*loads[-1][1], each.argval)
        elif in_path := any(name in each.opname for name in _LOADS_VARIABLE):
            loads += [(each, (name,)) for name in (each.argval if type(each.argval) is tuple else [each.argval])]
        elif each.opname in _LOADS_ATTRIBUTE:
            attributes.add(each.argval)
        elif each.opcode in dis.hasname or (each.opname.endswith("_DEREF") and each.argval in code.co_freevars):
            reaches_out = True
    return Reading(
        tuple(path for _, path in loads),
        tuple(path for load, path in loads if load.opname == "LOAD_GLOBAL"),
        frozenset(attributes),
        reaches_out,
        dict(_hazards(code, instructions, loads)),
    )


def _hazards(
    code: CodeType, instructions: list[dis.Instruction], loads: list[tuple[dis.Instruction, Path]]
) -> Iterator[tuple[int, Hazard]]:
    def paths_in(start: tuple[int, ...], end: tuple[int, ...]) -> tuple[Path, ...]:
        return tuple(path for load, path in loads if start <= _span(load)[0] <= end)

    for place, each in enumerate(instructions):
        start, end = _span(each)
        lines = (start[0],), (end[0] + 1,)  # for what does not span its operands
        if each.opname == "LOAD_GLOBAL" and each.argval in ("type", "id"):
            calls = [call for call in instructions[place:] if call.opname == "CALL" and _span(call)[1] > end]
            end = next((_span(call)[1] for call in calls if _span(call)[0] <= start), end)
            yield each.offset, Hazard("type", paths_in(start, end))
        elif each.opname in _LOADS_ATTRIBUTE and each.argval == "__class__":
            yield each.offset, Hazard("type", paths_in(start, end))
        elif each.opname == "IS_OP" and instructions[place - 1].opname != "LOAD_CONST":
            yield each.offset, Hazard("identity", paths_in(start, end))
        elif each.opcode in dis.hasname and each.argval in ("is_", "is_not"):
            yield each.offset, Hazard("identity", paths_in(*lines))
        elif _may_write(code, each):
            yield each.offset, Hazard("write", paths_in(*lines))


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """The line and column at which its expression starts, and those at which it ends."""
    line, last_line, column, last_column = (number or 0 for number in instruction.positions or dis.Positions())
    return (line, column), (last_line, last_column)


def _may_write(code: CodeType, instruction: dis.Instruction) -> bool:
    if instruction.opname in _LOADS_ATTRIBUTE:
        return instruction.argval.endswith("_")
    if instruction.opcode in dis.hasconst:  # the names of a call's keywords
        names = code.co_consts[instruction.arg or 0]
        return type(names) is tuple and ("out" in names or "inplace" in names)
    is_augmented = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    return is_augmented or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_ATTR")
