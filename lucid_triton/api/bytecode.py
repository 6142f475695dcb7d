"""What `fuse` reads from a function's bytecode: the names that it uses, and the lines that no stand-in can follow."""

import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

Path = tuple[str, ...]  # a variable and the attributes that follow it: ("self", "cache") for `self.cache`

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS_VARIABLE = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")  # newer Pythons have longer names that contain these
_COMPARES = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")
_PLAIN_TYPES = ("tuple", "list", "dict", "int", "float", "bool", "str")
# The instructions of Python 3.11 to 3.14 that act only on the function's own values, or whose names `read` follows
_FOLLOWED = re.compile(
    r"""NOP | RESUME | EXTENDED_ARG | NOT_TAKEN | COPY | SWAP | PUSH_NULL | POP_TOP | POP_ITER | TO_BOOL
    | LOAD_(CONST | SMALL_INT | COMMON_CONSTANT | ASSERTION_ERROR | GLOBAL | ATTR | METHOD | DEREF | CLOSURE)
    | LOAD_FAST(_CHECK | _AND_CLEAR | _BORROW | _LOAD_FAST | _BORROW_LOAD_FAST_BORROW)?
    | STORE_(FAST(_LOAD_FAST | _STORE_FAST)? | DEREF | SUBSCR | SLICE) | DELETE_(FAST | DEREF | SUBSCR)
    | UNARY_(POSITIVE | NEGATIVE | NOT | INVERT) | BINARY_(OP | SUBSCR | SLICE) | (COMPARE | CONTAINS | IS)_OP
    | BUILD_(TUPLE | LIST | SET | MAP | CONST_KEY_MAP | SLICE | STRING) | UNPACK_(SEQUENCE | EX)
    | LIST_(APPEND | EXTEND | TO_TUPLE) | SET_(ADD | UPDATE) | MAP_ADD | DICT_(UPDATE | MERGE)
    | FORMAT_(VALUE | SIMPLE | WITH_SPEC) | CONVERT_VALUE
    | JUMP_(FORWARD | BACKWARD | IF_(TRUE | FALSE)_OR_POP)
    | POP_JUMP_(FORWARD_ | BACKWARD_)?IF_(TRUE | FALSE | NONE | NOT_NONE) | GET_ITER | FOR_ITER | END_FOR
    | PRECALL | KW_NAMES | CALL(_KW | _FUNCTION_EX | _INTRINSIC_1)?
    | MAKE_(FUNCTION | CELL) | SET_FUNCTION_ATTRIBUTE | COPY_FREE_VARS
    | RETURN_(VALUE | CONST | GENERATOR) | YIELD_VALUE | RAISE_VARARGS | RERAISE""",
    re.VERBOSE,
)


class Hazard(NamedTuple):
    """An expression that asks for an object's type or identity, or may change one in place, with the paths in it."""

    kind: Literal["type", "identity", "write"]
    paths: tuple[Path, ...]


class Reading(NamedTuple):
    paths: tuple[Path, ...]
    global_paths: tuple[Path, ...]  # those that start at a global or a built-in
    attributes: frozenset[str]  # of anything but a path
    reaches_out: bool  # it may act beyond its own values: it imports, sets a global, or has an unknown instruction
    hazards: dict[int, Hazard]  # by the offset of an instruction
    methods: frozenset[str]  # the name of each attribute that it reads, and so of each method that it may call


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
    attributes, in_path = set(), False
    reaches_out = not all(_FOLLOWED.fullmatch(each.opname) for each in instructions)
    for each in instructions:
        if each.opname in _LOADS_ATTRIBUTE and in_path and not each.is_jump_target:
            loads[-1] = loads[-1][0], (*loads[-1][1], each.argval)
        elif in_path := any(name in each.opname for name in _LOADS_VARIABLE):
            loads += [(each, (name,)) for name in (each.argval if type(each.argval) is tuple else [each.argval])]
        elif each.opname in _LOADS_ATTRIBUTE:
            attributes.add(each.argval)
        elif each.opname.endswith("_DEREF") and each.argval in code.co_freevars:
            reaches_out = True
    return Reading(
        tuple(path for _, path in loads),
        tuple(path for load, path in loads if load.opname == "LOAD_GLOBAL"),
        frozenset(attributes),
        reaches_out,
        dict(_hazards(code, instructions, loads)),
        frozenset(attributes.union(*[path[1:] for _, path in loads])),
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
            call = next((call for call in calls if _span(call)[0] <= start), each)
            if not _compares_with_plain_types(instructions[instructions.index(call) + 1 :]):
                yield each.offset, Hazard("type", paths_in(start, _span(call)[1]))
        elif each.opname in _LOADS_ATTRIBUTE and each.argval == "__class__":
            yield each.offset, Hazard("type", paths_in(start, end))
        elif each.opname == "IS_OP" and instructions[place - 1].opname != "LOAD_CONST":
            yield each.offset, Hazard("identity", paths_in(start, end))
        elif each.opcode in dis.hasname and each.argval in ("is_", "is_not"):
            yield each.offset, Hazard("identity", paths_in(*lines))
        elif _may_write(code, each):
            yield each.offset, Hazard("write", paths_in(*lines))


def _compares_with_plain_types(after: list[dis.Instruction]) -> bool:
    """As in `type(x) is tuple` or `type(x) in (list, dict)`, where a stand-in gets the answer that a tensor would."""

    def lists_types(each: dis.Instruction) -> bool:
        is_type = each.opname == "LOAD_GLOBAL" and each.argval in _PLAIN_TYPES
        return is_type or each.opname in ("BUILD_TUPLE", "BUILD_LIST")

    count = len(list(itertools.takewhile(lists_types, after)))
    return after[0].opname == "LOAD_GLOBAL" and after[count].opname in _COMPARES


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
