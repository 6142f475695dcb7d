"""Which instructions decide a kernel's addresses and branches. The others only move its data, and need not run."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .instructions import GLOBAL, JUMPS, SHARED, STORES, SassInstruction, matrices, registers_from

_REGISTER = re.compile(r"\b(U?[RP]\d+)(\.64)?")
_MEMORIES = {**dict.fromkeys(SHARED, "shared"), "LDL": "local", "STL": "local"}  # each counts as one register


class Names(NamedTuple):
    """The registers of one instruction."""

    deciding: list[str]  # its address, or the condition of its branch
    read: list[str]
    written: list[str]


class _Effects(NamedTuple):
    """Sets of registers, as bits."""

    always_read: int
    read: int  # for its result
    written: int
    replaced: int  # written in every thread


def relevant(code: Sequence[SassInstruction]) -> list[bool]:
    """For each instruction, whether its result may reach an address or a branch."""
    bits: dict[str, int] = defaultdict(lambda: 1 << len(bits))
    effects = [_effects(op, bits) for op in code]
    live, needed = [0] * (len(code) + 1), [False] * len(code)
    changed = True
    while changed:
        changed = False
        for at in reversed(range(len(code))):
            op, effect = code[at], effects[at]
            after = live[at + 1] if falls_through(op) else 0
            after |= live[int(op.sources[-1])] if op.name == "BRA" else 0
            needed[at] = bool(after & effect.written)
            before = after & ~effect.replaced | effect.always_read | (effect.read if needed[at] else 0)
            changed |= before != live[at]
            live[at] = before
    return needed


def falls_through(op: SassInstruction) -> bool:
    return op.name not in JUMPS or op.guard is not None or len(op.sources) > (op.name == "BRA")


def _effects(op: SassInstruction, bits: dict[str, int]) -> _Effects:
    def union(names: Iterable[str]) -> int:
        return sum({bits[name] for name in names})

    names = names_used(op)
    replaced = [] if op.guard or op.name in STORES else names.written
    return _Effects(union(names.deciding), union(names.read), union(names.written), union(replaced))


@functools.lru_cache(maxsize=1 << 14)
def names_used(op: SassInstruction) -> Names:
    def mentioned(*operands: str | None) -> list[str]:
        found = _REGISTER.findall(" ".join(filter(None, operands)))
        return [name for first, wide in found for name in registers_from(first, 2 if wide else 1)]

    read, written = mentioned(op.guard, *op.sources), [name for name in op.targets if name[-1] not in "ZT"]
    if op.name in STORES:
        read += registers_from(op.sources[1], matrices(op.modifiers) if op.name == "STSM" else max(1, op.size // 4))
    elif op.name.endswith("IMAD") and ("WIDE" in op.modifiers or "HI" in op.modifiers):
        read += mentioned(f"{op.sources[2]}.64")
    elif op.name == "P2R":
        read += registers_from("P0", 7)
    elif op.name == "UP2UR":
        read += registers_from("UP0", 7)
    if op.name in _MEMORIES:
        (written if op.name in STORES else read).append(_MEMORIES[op.name])
    always: list[str] = []
    if op.name in JUMPS:
        always = read
    elif op.name in GLOBAL or op.name in SHARED:
        always = mentioned(op.guard, op.sources[0].rpartition("[")[2], *op.sources[1 + (op.name in STORES) :])
    elif not op.targets or op.name.startswith("LD"):
        always = mentioned(op.guard)
    return Names(always, read, written)
