"""Several kernels as one, in which each has a range of the blocks.

Kernels with the same body share one copy of it, and a tree of branches picks its arguments by the block's number.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...base.caches import cached
from ..body import Body, constants_of, device_function, imports_for, wrapped
from ..branches import branch, picking
from ..expr import Expr, lift
from ..program import Kernel, Parameter, grid_of

ARGUMENT_BYTES = 4000  # of the 4,096 that every CUDA driver takes; Triton adds some pointers of its own
_SLOTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 128)  # a body has room for so many, so a growing list compiles few kernels
_FIRST_BLOCK_BYTES = 4  # each slot has the number of its first block among its arguments
_FEW = 4  # kernels, whose arguments cost the host too little to be worth another compile


class _Branch(NamedTuple):
    """A kernel's body, with room for the arguments of `slots` launches."""

    body: Body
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
    return _FIRST_BLOCK_BYTES * slots + sum(size * (1 if name in shared else slots) for name, size in sizes.items())


def _launch(groups: list[list[Kernel]]) -> Kernel:
    branches, parameters, blocks, slot = [], [Parameter("zero", "i32", 0, 16)], 0, 0
    buffers: list[str] = []
    for group in groups:
        first, count = group[0], _slots(len(group))
        shared = _shared(group)
        assert isinstance(first.body, Body)
        branches.append(_Branch(first.body, shared, count))
        for index in range(count):
            kernel = group[min(index, len(group) - 1)]
            own = [p for p in kernel.parameters if index == 0 or p.name not in shared]
            buffers += [
                name
                for p, name in zip(kernel.parameters, kernel.pointers, strict=False)
                if index == 0 or p.name not in shared
            ]
            own += [Parameter("first_block", "i32", blocks)] if slot else []
            parameters += [Parameter(f"{p.name}_{slot}", *p[1:]) for p in own]
            blocks, slot = blocks + (kernel.grid[0] if index < len(group) else 0), slot + 1
    parameters.sort(key=lambda p: p.type[0] != "*")
    body = _joined(tuple(branches), tuple(p.name for p in parameters))
    warps, registers = groups[0][0].warps, max(group[0].registers for group in groups)
    return Kernel(body, tuple(parameters), grid_of(blocks), warps, registers=registers, buffers=tuple(buffers))


def _shared(group: list[Kernel]) -> tuple[str, ...]:
    """Pointers to one tensor, and the sizes if the kernels differ only in offsets. Finer cases would compile more."""
    first = group[0]
    taken = zip(first.parameters, zip(*(kernel.pointers for kernel in group), strict=True), strict=False)
    sizes = [i for i, p in enumerate(first.parameters) if p.type[0] != "*" and "offset" not in p.name]
    uniform = len(group) > _FEW and all(kernel.parameters[i] == first.parameters[i] for kernel in group for i in sizes)
    pointers = [p.name for p, names in taken if len(set(names)) == 1]
    return (*pointers, *(first.parameters[i].name for i in sizes if uniform))


@dataclass(frozen=True)
class _Joined:
    branches: tuple[_Branch, ...]
    parameters: tuple[str, ...]
    name: str = "joined"

    @cached
    def source(self) -> str:
        functions: list[str] = []
        for number, (body, _, _) in enumerate(self.branches):
            functions += [*map(device_function, body.calls), body.as_function(_function_name(body, number))]
        functions.append(device_function("opaque"))
        constants = constants_of(["opaque", *(name for each in self.branches for name in each.body.calls)])
        entry = [
            f"@triton.jit\ndef {self.name}(\n{wrapped(', '.join(self.parameters) + ',')}\n):",
            '    """Moves several pieces. Each has the arguments with its number, and blocks from `first_block` on.',
            "",
            "    `zero` and `opaque` keep the branches apart, or every thread would fetch every piece's arguments.",
            '    """',
            "    block = tl.program_id(0)",
            *(f"    {line}" for line in _calls(self.branches, range(len(self.branches)))),
        ]
        head = "\n".join([*imports_for(constants), *constants])
        return "\n\n\n".join([head, *dict.fromkeys(functions), "\n".join(entry)]) + "\n"


_joined = functools.lru_cache(maxsize=256)(_Joined)  # so that new sizes do not print the source again


def _function_name(body: Body, number: int) -> str:
    """Unlike every parameter's, which ends in an underscore and its slot."""
    return f"{body.name}_body{number}"


def _comes_before(slot: int) -> Expr:
    return lift("block") < lift(f"first_block_{slot}")


def _calls(branches: tuple[_Branch, ...], numbers: range) -> list[str]:
    """Statements that find the block's branch among those of `numbers`, pick its arguments and call its body."""
    half = len(numbers) // 2
    first = sum(each.slots for each in branches[: numbers[half]])
    if half:
        return branch(_comes_before(first), _calls(branches, numbers[:half]), _calls(branches, numbers[half:]))
    (body, shared, slots), tag = branches[numbers[0]], f"_of_{numbers[0]}"

    def argument(name: str, slot: int) -> str:
        return f"{name}_{slot}" if name != "block" else f"(block - first_block_{slot})" if slot else "block"

    picked = [name for name in (*body.parameters, "block") if name not in shared and slots > 1]
    given = {name: f"{name}{tag}" if name in picked else argument(name, first) for name in ("block", *body.parameters)}
    call = f"{_function_name(body, numbers[0])}({', '.join(given.values())})"
    if not picked:
        return [call]
    own = range(first, first + slots)
    return [*picking(own, _comes_before, lambda slot: {given[name]: argument(name, slot) for name in picked}), call]
