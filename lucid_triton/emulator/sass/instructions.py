"""One SASS instruction: what it reads and writes, what it waits for, and which unit runs it."""

import functools
import itertools
import re
from typing import NamedTuple

NO_SCOREBOARD = 7
_ATOMICS = {"RED", "REDG"}  # those that return nothing, which count as stores
GLOBAL = frozenset({"LDG", "STG", *_ATOMICS})
SHARED = frozenset({"LDS", "STS", "LDSM", "STSM"})
STORES = frozenset({"STG", "STS", "STSM", "STL", *_ATOMICS})
JUMPS = frozenset({"BRA", "EXIT"})
THROUGH_L1 = GLOBAL | SHARED | {"SHFL", "LDL", "STL"}
_CONTROL = JUMPS | {"BAR", "BSSY", "BSYNC", "BREAK", "DEPBAR", "ENDCOLLECTIVE", "MEMBAR", "NOP", "WARPSYNC", "YIELD"}
# Which pipe takes VIADD is not published, so it gets the benefit of the doubt.
_MULTIPLIER = {"IMAD", "VIADD", "FADD", "FMUL", "FFMA", "HADD2", "HFMA2"}
_NOT_ON_ALU = THROUGH_L1 | _CONTROL | _MULTIPLIER | {"LDC", "S2R", "S2UR", "REDUX", "R2UR"}
_SIZES = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
_STATEMENT = re.compile(r"(?:@(\S+)\s+)?([\w.]+)\s*(.*)")
_PREDICATE = re.compile(r"!?U?P[T\d]")


class SassInstruction(NamedTuple):
    text: str
    guard: str | None
    name: str
    modifiers: tuple[str, ...]
    targets: tuple[str, ...]  # every register that it writes, a wide result's included
    sources: tuple[str, ...]
    size: int  # bytes that a thread moves, for an access to memory
    stall: int  # cycles before its warp's next instruction
    releases: int  # the scoreboard that its result releases
    waits_for: int  # a bit for each scoreboard

    @property
    def on_alu(self) -> bool:
        return self.name not in _NOT_ON_ALU and not self.name.startswith("U")


def parse(text: str, control: int) -> SassInstruction:
    """`control` is the scheduling bits of the instruction's word."""
    return SassInstruction(text, *_fields(text), max(1, control & 15), control >> 5 & 7, control >> 11 & 63)


@functools.lru_cache(maxsize=1 << 14)
def _fields(text: str) -> tuple[str | None, str, tuple[str, ...], tuple[str, ...], tuple[str, ...], int]:
    statement = _STATEMENT.fullmatch(text.replace(".reuse", ""))
    assert statement
    name, *modifiers = statement[2].split(".")
    operands = [operand.strip() for operand in statement[3].split(",") if operand]
    size = next((_SIZES[modifier] for modifier in modifiers if modifier in _SIZES), 4)
    count = _target_count(name, operands)
    targets, words = operands[:count], size // 4
    if name in ("LDSM", "STSM"):
        size, words = 16, matrices(tuple(modifiers))
    elif _gives_two_words(name, modifiers):
        words = 2
    if name == "R2P":
        targets = [f"P{i}" for i in range(7) if int(operands[2], 0) >> i & 1]
    elif targets:
        targets[1:1] = registers_from(targets[0], words)[1:]
    return statement[1], name, tuple(modifiers), tuple(targets), tuple(operands[count:]), size


def _gives_two_words(name: str, modifiers: list[str]) -> bool:
    if name in ("F2F", "I2F"):
        return modifiers[:1] == ["F64"]
    return "WIDE" in modifiers or name in ("DADD", "DMUL") or (name == "CS2R" and "32" not in modifiers)


def _target_count(name: str, operands: list[str]) -> int:
    if name in STORES or name in _CONTROL or not operands:
        return 0
    if name.startswith("VOTE"):
        return len(operands) - 1
    if is_predicate(operands[0]):
        return 2
    return 1 + len(list(itertools.takewhile(is_predicate, operands[1:])))  # a result and its carries


def is_predicate(operand: str) -> bool:
    return _PREDICATE.fullmatch(operand) is not None


def matrices(modifiers: tuple[str, ...]) -> int:
    """How many 8x8 matrices an LDSM or STSM moves."""
    return {"2": 2, "4": 4}.get(modifiers[-1], 1)


@functools.cache
def registers_from(first: str, count: int) -> tuple[str, ...]:
    """The registers that hold a value of `count` words."""
    bank = first.rstrip("0123456789")
    return (first,) * count if bank == first else tuple(f"{bank}{int(first[len(bank) :]) + i}" for i in range(count))
