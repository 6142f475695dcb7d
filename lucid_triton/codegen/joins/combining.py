"""Several kernels as one, in which each has a range of the blocks.

Kernels with the same source share one body, and a tree of branches picks its arguments by the block's number.
"""

import ast
import functools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..branches import branch, picking
from ..device_functions import CONSTANTS, FUNCTIONS
from ..expr import Expr, lift
from ..program import Kernel, Parameter, grid_of

ARGUMENT_BYTES = 4000  # of the 4,096 that every CUDA driver takes; Triton adds some pointers of its own
_SLOTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 128)  # a body has room for so many, so a growing list compiles few kernels
_FEW = 4  # kernels, whose arguments cost the host too little to be worth another compile


class _Body(NamedTuple):
    """A kernel's source and signature, with room for the arguments of `slots` launches."""

    name: str
    source: str
    parameters: tuple[str, ...]
    shared: tuple[str, ...]  # the parameters that are the same in every slot
    slots: int


def combined(kernels: Sequence[Kernel]) -> list[Kernel]:
    """One kernel, unless the arguments need more. All of `kernels` have the same number of warps."""
    groups: dict[tuple[object, ...], list[Kernel]] = {}
    for kernel in kernels:
        groups.setdefault((kernel.source, *((p.type, p.divisor) for p in kernel.parameters)), []).append(kernel)
    launches, room = list[list[list[Kernel]]](), 0
    for _, group in sorted(groups.items()):
        while group:
            count = _fitting(group)
            if (needed := _bytes(group[:count])) > room:
                launches.append([])
                room = ARGUMENT_BYTES
            launches[-1].append(group[:count])
            room, group = room - needed, group[count:]
    return [groups[0][0] if len(groups) == len(groups[0]) == 1 else _launch(groups) for groups in launches]


def _fitting(group: list[Kernel]) -> int:
    """How many of these, from the first on, one launch has room for."""
    counts = [min(len(group), slots) for slots in reversed(_SLOTS)]
    return next((count for count in counts if _bytes(group[:count]) <= ARGUMENT_BYTES), 1)


def _slots(count: int) -> int:
    return next(slots for slots in _SLOTS if slots >= count)


def _bytes(group: list[Kernel]) -> int:
    """Of their arguments in one launch."""
    shared, slots = _shared(group), _slots(len(group))
    sizes = {p.name: 8 if p.type[0] == "*" or p.type.endswith("64") else 4 for p in group[0].parameters}
    own = 4 + 4 * _has_rows(group[0].source)
    return own * slots + sum(size * (1 if name in shared else slots) for name, size in sizes.items())


def _launch(groups: list[list[Kernel]]) -> Kernel:
    bodies, parameters, blocks, slot = [], [Parameter("zero", "i32", 0, 16)], 0, 0
    buffers: list[str] = []
    for group in groups:
        first, count = group[0], _slots(len(group))
        shared = _shared(group)
        bodies.append(_Body(first.name, first.source, tuple(p.name for p in first.parameters), shared, count))
        for index in range(count):
            kernel = group[min(index, len(group) - 1)]
            own = [p for p in kernel.parameters if index == 0 or p.name not in shared]
            buffers += [
                name
                for p, name in zip(kernel.parameters, kernel.pointers, strict=False)
                if index == 0 or p.name not in shared
            ]
            own += [Parameter("first_block", "i32", blocks)] if slot else []
            own += [Parameter("block_columns", "i32", kernel.grid[0])] if _has_rows(first.source) else []
            parameters += [Parameter(f"{p.name}_{slot}", *p[1:]) for p in own]
            blocks, slot = blocks + (kernel.grid[0] * kernel.grid[1] if index < len(group) else 0), slot + 1
    parameters.sort(key=lambda p: p.type[0] != "*")
    source = _module(tuple(bodies), tuple(p.name for p in parameters))
    warps, registers = groups[0][0].warps, max(group[0].registers for group in groups)
    return Kernel(
        "joined", source, tuple(parameters), grid_of(blocks), warps, registers=registers, buffers=tuple(buffers)
    )


def _shared(group: list[Kernel]) -> tuple[str, ...]:
    """Pointers to one tensor, and the sizes if the kernels differ only in offsets. Finer cases would compile more."""
    first = group[0]
    taken = zip(first.parameters, zip(*(kernel.pointers for kernel in group), strict=True), strict=False)
    sizes = [i for i, p in enumerate(first.parameters) if p.type[0] != "*" and "offset" not in p.name]
    uniform = len(group) > _FEW and all(kernel.parameters[i] == first.parameters[i] for kernel in group for i in sizes)
    pointers = [p.name for p, names in taken if len(set(names)) == 1]
    return (*pointers, *(first.parameters[i].name for i in sizes if uniform))


def _has_rows(source: str) -> bool:
    """Whether the kernel's grid has a second axis."""
    return "tl.program_id(1)" in source


@functools.lru_cache(maxsize=256)
def _module(bodies: tuple[_Body, ...], parameters: tuple[str, ...]) -> str:
    definitions: dict[str, None] = {}  # imports, constants and device functions, each once
    for number, body in enumerate(bodies):
        definitions |= dict.fromkeys(_definitions(body, f"{body.name}_{number}"))
    definitions |= dict.fromkeys(
        ["import torch", f"HAS_PTX = {CONSTANTS['HAS_PTX']}", f"@triton.jit{FUNCTIONS['opaque']}".strip()]
    )
    heads = sorted((text for text in definitions if not text.startswith("@")), key=str.swapcase)
    signature = textwrap.fill(", ".join(parameters) + ",", 116, initial_indent="    ", subsequent_indent="    ")
    entry = [
        f"@triton.jit\ndef joined(\n{signature}\n):",
        '    """Moves several pieces. Each has the arguments with its number, and blocks from `first_block` on.',
        "",
        "    `zero` and `opaque` keep the branches apart, or every thread would fetch every piece's arguments.",
        '    """',
        "    block = tl.program_id(0)",
        *(f"    {line}" for line in _by_body(bodies, range(len(bodies)))),
    ]
    functions = [text for text in definitions if text.startswith("@")]
    return "\n\n\n".join(["\n".join(heads), *functions, "\n".join(entry)]) + "\n"


def _definitions(body: _Body, name: str) -> Iterator[str]:
    """The statements of a kernel's module, with its entry point as a function that is told its block."""
    lines = body.source.splitlines()
    for node in ast.parse(body.source).body:
        begin = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        if isinstance(node, ast.FunctionDef) and node.name == body.name:
            statements = "\n".join(lines[node.body[0].lineno - 1 : node.end_lineno])
            statements = statements.replace("tl.program_id(0)", "own_block").replace("tl.program_id(1)", "own_row")
            names = ["own_block", *["own_row"] * _has_rows(body.source), *body.parameters]
            yield f"@triton.jit\ndef {name}({', '.join(names)}):\n{statements}"
        else:
            yield "\n".join(lines[begin - 1 : node.end_lineno])


def _comes_before(slot: int) -> Expr:
    return lift("block") < lift(f"first_block_{slot}")


def _by_body(bodies: tuple[_Body, ...], numbers: range) -> list[str]:
    half = len(numbers) // 2
    first = sum(body.slots for body in bodies[: numbers[half]])
    if half:
        return branch(_comes_before(first), _by_body(bodies, numbers[:half]), _by_body(bodies, numbers[half:]))
    body, tag = bodies[numbers[0]], f"_of_{numbers[0]}"
    extras = ["block_columns", "block"] if _has_rows(body.source) else ["block"]

    def argument(name: str, slot: int) -> str:
        return f"{name}_{slot}" if name != "block" else f"(block - first_block_{slot})" if slot else "block"

    picked = [name for name in (*body.parameters, *extras) if name not in body.shared and body.slots > 1]
    given = {name: f"{name}{tag}" if name in picked else argument(name, first) for name in (*body.parameters, *extras)}
    own = [f"{given['block']} {op} {given['block_columns']}" for op in ("%", "//")] if extras[1:] else [given["block"]]
    call = f"{body.name}_{numbers[0]}({', '.join([*own, *(given[name] for name in body.parameters)])})"
    if not picked:
        return [call]
    slots = range(first, first + body.slots)
    return [*picking(slots, _comes_before, lambda slot: {given[name]: argument(name, slot) for name in picked}), call]
