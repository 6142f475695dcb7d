"""What `fuse` reads from a function's bytecode: the names that it uses, and where it could get past a stand-in."""

import builtins
import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

from ..ops import OPS
from .stand_in import FACTS
from .torch_calls import CALLS, LIKE_ANOTHER

Path = tuple[str, ...]  # a variable and the attributes that follow it: ("self", "cache") for `self.cache`
Span = tuple[tuple[int, int], tuple[int, int]]  # the line and column at which an expression starts, and ends

OF_TENSORS = frozenset({*CALLS, *LIKE_ANOTHER, *OPS, *FACTS, "T", "mT"})  # attributes that stand-ins answer
_ON_NUMBERS = (abs, bool, divmod, float, int, max, min, range, round, slice, sum)
_ON_SEQUENCES = (all, any, enumerate, len, list, reversed, tuple, zip)
_ERRORS = [kind for name, kind in vars(builtins).items() if name.endswith("Error")]
# These treat a stand-in as they treat a tensor.
BUILT_IN: tuple[Any, ...] = (isinstance, *_ON_NUMBERS, *_ON_SEQUENCES, *_ERRORS)

_BUILT_IN_NAMES = frozenset(each.__name__ for each in BUILT_IN)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS_VARIABLE = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")  # newer Pythons have longer names that contain these
_TAKE_SIZES = ("view", "reshape", "expand", "size")  # methods whose first argument is often a variable
_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv)__|numpy")  # arrays change in many ways
_MODULES = ("torch", "F", "math", "random")  # by their usual names; their functions call nothing that they are given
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


class Site(NamedTuple):
    """An instruction that may ask for an object's type or identity, or change one in place. Any call may ask."""

    kind: Literal["call", "identity", "write"]
    paths: tuple[Path, ...]  # in its expression
    target: tuple[Path, ...] = ()  # those that lead to what it calls, or changes
    passed: tuple[Path, ...] = ()  # those among its arguments, outside other calls
    is_computed: bool = False  # what it calls is an item or a result, and not the end of a path
    takes_paths: bool = False  # each of its arguments is the end of a path


class Reading(NamedTuple):
    paths: tuple[Path, ...]
    global_paths: tuple[Path, ...]  # those that start at a global or a built-in
    attributes: frozenset[str]  # of anything but a path
    reaches_out: bool  # it may act beyond its own values: it imports, sets a global, or has an unknown instruction
    sites: dict[int, Site]  # by the offset of an instruction
    last_sites: dict[int, int]  # the offset of the last on each line
    methods: frozenset[str]  # the name of each attribute that it uses, and so of each method that it may call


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
        if each.opname == "COPY" and each.arg == 1 and not each.is_jump_target:  # as in `self.count += 1`
            continue
        if each.opname in _LOADS_ATTRIBUTE and in_path and not each.is_jump_target:
            loads[-1] = loads[-1][0], (*loads[-1][1], each.argval)
        elif in_path := any(name in each.opname for name in _LOADS_VARIABLE):
            loads += [(each, (name,)) for name in _names(each)]
        elif each.opname in (*_LOADS_ATTRIBUTE, "STORE_ATTR"):
            attributes.add(each.argval)
        elif each.opname.endswith("_DEREF") and each.argval in code.co_freevars:
            reaches_out = True
    sites = dict(_sites(code, instructions, loads))
    return Reading(
        tuple(path for _, path in loads),
        tuple(path for load, path in loads if load.opname == "LOAD_GLOBAL"),
        frozenset(attributes),
        reaches_out,
        sites,
        {_span(each)[0][0]: each.offset for each in instructions if each.offset in sites},
        frozenset(attributes.union(*[path[1:] for _, path in loads])),
    )


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """Of the variables that it loads or stores. Newer Pythons take two at once."""
    return instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)


def _sites(
    code: CodeType, instructions: list[dis.Instruction], loads: list[tuple[dis.Instruction, Path]]
) -> Iterator[tuple[int, Site]]:
    for place, each in enumerate(instructions):
        start, end = _span(each)
        if each.opname in _CALLS:
            if site := _call(place, instructions, loads):
                yield each.offset, site
        elif each.opname == "IS_OP" and instructions[place - 1].opname != "LOAD_CONST":
            yield each.offset, Site("identity", _paths_in((start, end), loads))
        elif _may_write(code, each):  # these instructions do not span their operands
            target = tuple(path for load, path in loads if _span(load)[0] == start and each.opcode not in dis.hasconst)
            yield each.offset, Site("write", _paths_in(((start[0], 0), (end[0] + 1, -1)), loads), target)


def _call(place: int, instructions: list[dis.Instruction], loads: list[tuple[dis.Instruction, Path]]) -> Site | None:
    """None for a call that a stand-in takes as a tensor would."""
    start, end = span = _span(instructions[place])
    inner = [(each, at) for each in instructions[:place] if start <= (at := _span(each))[0] and at[1] < end]
    heads = [(each, at) for each, at in inner if at[0] == start and each.opname != "PUSH_NULL"]
    head, head_span = heads[-1] if heads else (instructions[place], span)  # the last step to what it calls
    path = _path_ending_at(head, instructions, loads)
    steps = [each for each, _ in inner if each.offset > head.offset and each.opname != "PUSH_NULL"]  # to its arguments
    if _is_known(head, path, steps) or (path == ("type",) and _compares_with_plain_types(instructions[place + 1 :])):
        return None
    nested = [head_span, *[at for each, at in inner if each.opname in _CALLS]]
    passed = [(load, path) for load, path in loads if not any(_is_in(load, each) for each in nested)]
    is_computed = path is None and head.opname not in _LOADS_ATTRIBUTE
    starts = {at[0] for each, at in inner if each.opname in _CALLS}  # what `type(items)(x)` calls is not `type`
    heading = [(load, path) for load, path in loads if path != ("type",) or _span(load)[0] not in starts]
    target = (path,) if path else _paths_in(head_span, heading) if is_computed else ()
    takes_paths = instructions[place].opname == "CALL" and all(map(_is_on_path, steps))
    return Site("call", _paths_in(span, loads), target, _paths_in(span, passed), is_computed, takes_paths)


def _is_known(head: dis.Instruction, path: Path | None, steps: list[dis.Instruction]) -> bool:
    """Whether it calls a built-in, or a tensor's method. In `layer.pad(x)` it could be another object's."""
    if head.opname not in _LOADS_ATTRIBUTE:
        return head.opname == "LOAD_GLOBAL" and head.argval in _BUILT_IN_NAMES
    if path and len(path) == 2 and path[0] in _MODULES:
        return True
    if head.argval not in OF_TENSORS or path is None or path[0] == "torch":
        return head.argval in OF_TENSORS
    may_take_tensor = bool(steps) and _is_on_path(steps[0]) and head.argval not in _TAKE_SIZES
    return len(path) == 2 and path[0] not in ("self", "cls") and not may_take_tensor


def _is_on_path(instruction: dis.Instruction) -> bool:
    return instruction.opname in _LOADS_ATTRIBUTE or any(name in instruction.opname for name in _LOADS_VARIABLE)


def _path_ending_at(
    last: dis.Instruction, instructions: list[dis.Instruction], loads: list[tuple[dis.Instruction, Path]]
) -> Path | None:
    before = [(load, path) for load, path in loads if load.offset <= last.offset]
    if not before:
        return None
    load, path = before[-1]
    steps = [each for each in instructions if load.offset < each.offset <= last.offset]
    steps = [each for each in steps if each.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    return path if len(steps) == len(path) - 1 and all(each.opname in _LOADS_ATTRIBUTE for each in steps) else None


def _is_in(load: dis.Instruction, span: Span) -> bool:
    return span[0] <= _span(load)[0] <= span[1]


def _paths_in(span: Span, loads: list[tuple[dis.Instruction, Path]]) -> tuple[Path, ...]:
    return tuple(path for load, path in loads if _is_in(load, span))


def _compares_with_plain_types(after: list[dis.Instruction]) -> bool:
    """As in `type(x) is tuple` or `type(x) in (list, dict)`, where a stand-in gets the answer that a tensor would."""

    def lists_types(each: dis.Instruction) -> bool:
        is_type = each.opname == "LOAD_GLOBAL" and each.argval in _PLAIN_TYPES
        return is_type or each.opname in ("BUILD_TUPLE", "BUILD_LIST")

    count = len(list(itertools.takewhile(lists_types, after)))
    return after[0].opname == "LOAD_GLOBAL" and after[count].opname in _COMPARES


def _span(instruction: dis.Instruction) -> Span:
    line, last_line, column, last_column = (number or 0 for number in instruction.positions or dis.Positions())
    return (line, column), (last_line, last_column)


def _may_write(code: CodeType, instruction: dis.Instruction) -> bool:
    if instruction.opname in _LOADS_ATTRIBUTE:
        return bool(_IN_PLACE.fullmatch(instruction.argval))
    if instruction.opcode in dis.hasconst:  # the names of a call's keywords
        names = code.co_consts[instruction.arg or 0]
        return type(names) is tuple and ("out" in names or "inplace" in names)
    is_augmented = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    sets_values = instruction.opname == "STORE_ATTR" and instruction.argval in ("data", "real", "imag")
    return is_augmented or sets_values or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
