"""The registers of some blocks. A value has a row for each block and a column for each thread, or one for all."""

import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from .instructions import is_predicate, registers_from

WARP = 32
TRUE, ZERO = np.ones((1, 1), bool), np.zeros((1, 1), np.uint32)
_CONSTANT = re.compile(r"c\[0x0\](\[.*\])")
_REGISTER = re.compile(r"U?R(\d+|Z)|SRZ|SR_CgaCtaId")


class SassRegisters(dict[str, np.ndarray]):
    """Indexing gives the value of any 32-bit operand or predicate. Arrays in here are replaced and never changed."""

    def __init__(self, blocks: np.ndarray, grid: Sequence[int], block: Sequence[int], constants: bytes) -> None:
        count = math.prod(block)
        threads = np.arange(count + -count % WARP, dtype=np.uint32)[None]
        self.shape = len(blocks), threads.size
        self.exists = threads < count if count % WARP else TRUE  # the last warp may have lanes without a thread
        self._constants = constants + bytes(-len(constants) % 4)
        self["SR_LANEID"] = threads % WARP
        for axis, length in zip("XYZ", block, strict=True):
            threads, position = np.divmod(threads, length)
            self[f"SR_TID.{axis}"] = position if length > 1 else ZERO
        for axis, length in zip("XYZ", grid, strict=True):
            blocks, position = np.divmod(blocks, length)
            self[f"SR_CTAID.{axis}"] = position.astype(np.uint32)[:, None] if length > 1 else ZERO

    def __missing__(self, operand: str) -> np.ndarray:
        if operand[0] in "!~":
            return ~self[operand[1:]]
        if is_number(operand):
            value = np.full((1, 1), int(operand, 0) & 0xFFFFFFFF, np.uint32)
        elif operand[0] == "-":
            return -self[operand[1:]]
        elif operand[0] == "c":
            return self.constant(operand, 0, 4)
        elif is_predicate(operand):
            value = TRUE if operand.endswith("T") else ~TRUE
        elif _REGISTER.fullmatch(operand):
            value = ZERO
        else:
            raise NotImplementedError
        self[operand] = value
        return value

    def signed(self, operand: str) -> np.ndarray:
        return self[operand].view(np.int32)

    def wide(self, operand: str) -> np.ndarray:
        """The 64-bit value that starts at an operand."""
        if is_number(operand):
            return np.full((1, 1), int(operand, 0), np.int64)
        if operand[0] in "-~":
            return -self.wide(operand[1:]) if operand[0] == "-" else ~self.wide(operand[1:])
        if operand[0] == "c":
            return joined(self.constant(operand, 0, 4), self.constant(operand, 4, 4))
        return joined(*map(self.__getitem__, registers_from(operand, 2)))

    def constant(self, operand: str, skipped: int, size: int) -> np.ndarray:
        if not _CONSTANT.fullmatch(operand):
            raise NotImplementedError
        cells = np.frombuffer(self._constants, f"u{size}")
        return cells.take((self.address(operand) + skipped) // size, mode="clip").astype(np.uint32)

    def address(self, operand: str) -> np.ndarray:
        """What the operand's last brackets add up to."""
        parts = []
        for term in operand[operand.rindex("[") + 1 : -1].split("+"):
            name, _, suffix = term.partition(".")
            if suffix == "64" or is_number(name) or (name[0] == "U" and ".U32" in operand):
                parts.append(self.wide(name))
            elif suffix == "U32":
                parts.append(self[name].astype(np.int64))
            else:
                parts.append(self.signed(name) * np.int64(suffix[1:] or 1))  # `.X4` scales
        return functools.reduce(np.add, parts)

    def write(self, name: str, value: np.ndarray, mask: np.ndarray) -> None:
        if name[-1] not in "ZT":
            value = value if value.dtype == bool else value.astype(np.uint32, copy=False)
            self[name] = value if mask is TRUE else np.where(mask, value, self[name])

    def by_warp(self, value: np.ndarray, blocks: int | None = None) -> np.ndarray:
        """A row of lanes for each warp of the blocks that `value` tells apart, or of this many."""
        return np.broadcast_to(value, (blocks or len(value), self.shape[1])).reshape(-1, WARP)


def is_number(operand: str) -> bool:
    return operand.lstrip("-")[0].isdigit()


def joined(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low
