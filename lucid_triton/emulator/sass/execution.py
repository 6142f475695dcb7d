"""Runs some blocks of a kernel's SASS in lock step, with their data or only far enough to know their addresses.

It stores nothing in global memory.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..memory import KernelFault
from . import arithmetic
from .cubins import Function
from .disassembly import listing
from .instructions import (
    GLOBAL,
    JUMPS,
    NO_SCOREBOARD,
    SHARED,
    STORES,
    THROUGH_L1,
    SassInstruction,
    is_predicate,
    matrices,
    registers_from,
)
from .registers import TRUE, WARP, SassRegisters
from .relevance import relevant
from .unknowns import Unknowns, UnknownValues

_RESERVED_SHARED = 2048  # bytes: a block's own shared memory starts after what the driver keeps
_SIDE_EFFECTS = ("LD", "ST", "ATOM", "CALL", "RET", "BRX", "JM", "BPT", "UTMA", "UBLK", "SYNCS")
_KNOWN_ACCESSES = GLOBAL | SHARED | {"LDC", "LDL", "STL"}


class Start(NamedTuple):
    """A launch."""

    kernel: Function
    grid: tuple[int, ...]
    block: tuple[int, ...]  # threads along three axes
    dynamic_shared_bytes: int
    arguments: bytes  # as they lie in the constant bank

    @property
    def warps(self) -> int:
        return -(-math.prod(self.block) // WARP)

    @property
    def shared_bytes(self) -> int:
        return self.kernel.shared_bytes + self.dynamic_shared_bytes


class Memory(Protocol):
    """What a run needs of `GlobalMemory`. `window` may raise `UnknownValues`."""

    def window(self, addresses: np.ndarray, size: int) -> tuple[memoryview, np.ndarray]: ...

    def misalignment(self, used: np.ndarray, addresses: np.ndarray, size: int) -> np.ndarray: ...


class SassStretch(NamedTuple):
    """Instructions that are entered only at the top and left only at the bottom."""

    start: int
    instructions: list[SassInstruction]
    executed: list[tuple[int, SassInstruction, bool]]  # place in `instructions`; whether its result is needed
    timed: list[tuple[int, int]]  # the places that wait or are waited for, and the end; the cycles since the last
    alu_instructions: int
    shuffles: int


class Access(NamedTuple):
    """Both arrays have a row of lanes for each warp: of every block, or of one if the blocks are all alike."""

    lanes: np.ndarray
    addresses: np.ndarray


class Visit(NamedTuple):
    stretch: SassStretch
    warps: np.ndarray | None  # those that issued it; None is all
    accesses: dict[int, Access]  # by place in the stretch


class Code(NamedTuple):
    stretches: dict[int, SassStretch]
    arguments_at: int


@functools.lru_cache(maxsize=256)
def load(kernel: Function, with_data: bool) -> Code:
    found = listing(kernel)
    code = found.instructions
    needed = [bool(op.targets) or op.name in STORES for op in code] if with_data else relevant(code)
    edges = {0, len(code), *(at + 1 for at, op in enumerate(code) if op.name in JUMPS)}
    edges |= {int(op.sources[-1]) for op in code if op.name == "BRA"}
    stretches = {}
    for start, end in itertools.pairwise(sorted(edges)):
        stretches[start] = _stretch(start, code[start:end], needed[start:end])
    return Code(stretches, found.arguments_at)


def _stretch(start: int, code: list[SassInstruction], needed: list[bool]) -> SassStretch:
    executed = [
        (place, op, needed[place])
        for place, op in enumerate(code)
        if needed[place] or op.name in GLOBAL or op.name in SHARED or _is_unknown(op)
    ]
    places = [
        i for i, op in enumerate(code) if op.waits_for or op.releases != NO_SCOREBOARD or op.name in ("BAR", "LDG")
    ]
    timed = [(end, sum(op.stall for op in code[last:end])) for last, end in itertools.pairwise([0, *places, len(code)])]
    alu_instructions, shuffles = sum(op.on_alu for op in code), sum(op.name == "SHFL" for op in code)
    return SassStretch(start, code, executed, timed, alu_instructions, shuffles)


def _is_unknown(op: SassInstruction) -> bool:
    """Whether it may access memory or jump in a way that is not modelled."""
    return f"{op.name}.".startswith(_SIDE_EFFECTS) and op.name not in _KNOWN_ACCESSES


class SassBlocks:
    """`with_data` runs every instruction. `with_floats` allows for addresses that floating-point arithmetic decides."""

    def __init__(
        self, start: Start, blocks: np.ndarray, memory: Memory, with_data: bool = False, with_floats: bool = False
    ) -> None:
        code = load(start.kernel, with_data)
        sizes = np.array([*start.block, *start.grid], np.uint32).tobytes()
        constants = sizes.ljust(code.arguments_at, b"\0") + start.arguments
        self.memory, self.registers = memory, SassRegisters(blocks, start.grid, start.block, constants)
        self._stretches, self._with_floats = code.stretches, with_data or with_floats
        stride = -(-start.shared_bytes // 16) * 16 + _RESERVED_SHARED
        self._shared, self._homes = np.zeros(len(blocks) * stride, np.uint8), np.arange(len(blocks))[:, None] * stride
        self._local: dict[int, np.ndarray] = {}
        self._unknowns = Unknowns()

    def visits(self) -> Iterator[Visit]:
        """Raises `NotImplementedError` at an instruction that is not modelled, and `KernelFault` at a bad access."""
        r = self.registers
        waiting = {0: r.exists}
        while waiting:
            stretch = self._stretches[min(waiting)]  # lowest first, so that diverged threads meet again
            active, accesses = _simplified(waiting.pop(stretch.start)), {}
            for place, op, needed in stretch.executed:
                try:
                    mask = active & r[op.guard] if op.guard else active
                    self._unknowns.check(op, active, mask)
                    if needed and self._unknowns.follow(op, active, mask) and op.name not in THROUGH_L1:
                        continue
                    if (mask is active or mask.any()) and (access := self._execute(op, mask, needed)):
                        accesses[place] = access
                except KernelFault as fault:
                    raise KernelFault(f"{fault}: {op.text}") from None
                except NotImplementedError:
                    raise NotImplementedError(f"not modelled: {op.text}") from None
            yield Visit(stretch, None if active is TRUE else r.by_warp(active, r.shape[0]).max(axis=1), accesses)
            for target, threads in self._successors(stretch, active):
                if threads.any():
                    waiting[target] = waiting[target] | threads if target in waiting else threads

    def stored(self, op: SassInstruction, lanes: np.ndarray, addresses: np.ndarray) -> None:
        """Called for each store to global memory, with the lanes that make it and their addresses."""

    def _successors(self, stretch: SassStretch, active: np.ndarray) -> list[tuple[int, np.ndarray]]:
        op, end = stretch.instructions[-1], stretch.start + len(stretch.instructions)
        if op.name not in JUMPS or "DIV" in op.modifiers:  # in lock step, no warp is left diverged
            return [(end, active)]
        self._unknowns.check(op, active, active)
        taken = active
        for condition in filter(is_predicate, (op.guard or "", *op.sources)):
            taken = taken & self.registers[condition]
        return [(end, active & ~taken), *([(int(op.sources[-1]), taken)] if op.name == "BRA" else [])]

    def _execute(self, op: SassInstruction, mask: np.ndarray, needed: bool) -> Access | None:
        r, access = self.registers, None
        values: Sequence[np.ndarray] = ()
        if op.name in GLOBAL:
            access, values = self._global(op, mask, needed)
        elif op.name in SHARED:
            addresses = r.address(op.sources[0])
            values = self._shared_words(op, mask, addresses) if needed else ()
            blocks = max(len(mask), len(addresses))
            access = Access(r.by_warp(mask, blocks), r.by_warp(addresses, blocks))
            if op.name in ("LDSM", "STSM"):  # only the first lanes give addresses
                access = access._replace(addresses=access.addresses[:, np.arange(WARP) % (8 * matrices(op.modifiers))])
        elif op.name in ("LDL", "STL"):
            values = self._local_words(op, mask)
        elif op.name in ("VOTE", "VOTEU"):
            values = self._vote(op, mask)
        elif _is_unknown(op):
            raise NotImplementedError
        else:
            values = arithmetic.compute(op, r, self._with_floats)
        for target, value in zip(op.targets, values, strict=False):
            r.write(target, value, mask)
        return access

    def _global(self, op: SassInstruction, mask: np.ndarray, needed: bool) -> tuple[Access | None, list[np.ndarray]]:
        r, blocks = self.registers, self.registers.shape[0]
        if op.name == "LDG" and len(op.sources) > 1:  # a second guard
            mask = mask & r[op.sources[1]]
        lanes, addresses = r.by_warp(mask, blocks), r.by_warp(r.address(op.sources[0]), blocks)
        if not (used := addresses.ravel() if mask is TRUE else addresses[lanes]).size:
            return None, []
        values = []
        if op.name == "STG":
            self.stored(op, lanes, used)
        elif needed:
            try:
                values = self._loaded(op, lanes, used)
            except UnknownValues:
                self._unknowns.add(op, mask)
        return Access(lanes, addresses - self.memory.misalignment(used, addresses, op.size)), values

    def _loaded(self, op: SassInstruction, lanes: np.ndarray, addresses: np.ndarray) -> list[np.ndarray]:
        window, cells = self.memory.window(addresses, op.size)
        rows = np.frombuffer(window, f"u{min(4, op.size)}").reshape(-1, len(op.targets)).take(cells, axis=0)
        values = [np.zeros(self.registers.shape, np.uint32) for _ in op.targets]
        for value, column in zip(values, rows.T, strict=True):
            value.reshape(-1, WARP)[lanes] = arithmetic.extended(op, column)
        return values

    def _shared_words(self, op: SassInstruction, mask: np.ndarray, addresses: np.ndarray) -> list[np.ndarray]:
        r = self.registers
        first = np.broadcast_to(self._homes + addresses, r.shape)
        if op.name in ("LDSM", "STSM"):  # a register holds two halves of a row, or of a column if it transposes
            lane, rows = np.arange(WARP)[:, None], first.reshape(-1, WARP)
            row, column = np.broadcast_arrays(lane // 4, lane % 4 * 2 + np.arange(2))
            row, column = (column, row) if "MT88" in op.modifiers else (row, column)
            memory, count = self._shared.view(np.uint16), matrices(op.modifiers)
            cells = [(rows[:, 8 * i + row] // 2 + column).reshape(*r.shape, 2) for i in range(count)]
        else:
            memory = self._shared.view(f"u{min(4, op.size)}")
            cells = [first[..., None] // memory.itemsize + i for i in range(max(1, op.size // 4))]
        word = np.dtype(f"u{min(4, op.size)}")
        if op.name not in STORES:
            return [arithmetic.extended(op, memory.take(each, mode="clip").view(word)[..., 0]) for each in cells]
        lanes = np.broadcast_to(mask, r.shape)
        for each, source in zip(cells, registers_from(op.sources[1], len(cells)), strict=True):
            values = np.broadcast_to(r[source], r.shape)[lanes].astype(word)
            memory.put(each[lanes], values.view(memory.dtype), mode="clip")
        return []

    def _local_words(self, op: SassInstruction, mask: np.ndarray) -> list[np.ndarray]:
        """Spills, which every thread keeps at one place."""
        r = self.registers
        addresses = r.address(op.sources[0])
        first = int(addresses.flat[0])
        if op.size < 4 or (addresses != first).any():
            raise NotImplementedError
        places = range(first, first + op.size, 4)
        if op.name == "LDL":
            return [self._local.get(place, r["RZ"]) for place in places]
        for place, source in zip(places, registers_from(op.sources[1], len(places)), strict=True):
            self._local[place] = np.where(mask, r[source], self._local.get(place, r["RZ"]))
        return []

    def _vote(self, op: SassInstruction, mask: np.ndarray) -> list[np.ndarray]:
        r = self.registers
        everyone, ayes = (
            np.packbits(r.by_warp(lanes, r.shape[0]), axis=1, bitorder="little").view(np.uint32)
            for lanes in (mask, mask & r[op.sources[0]])
        )
        outcome = {"ANY": ayes != 0, "ALL": ayes == everyone}.get(op.modifiers[0], (ayes == 0) | (ayes == everyone))
        return [each.repeat(WARP).reshape(r.shape) for each in (ayes, outcome)[-len(op.targets) :]]


def _simplified(mask: np.ndarray) -> np.ndarray:
    """`TRUE` for all threads, and one column if it is the same throughout each block."""
    if mask.all():
        return TRUE
    return mask[:, :1] if (mask == mask[:, :1]).all() else mask
