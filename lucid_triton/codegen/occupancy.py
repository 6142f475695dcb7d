"""What share of copy speed a launch can reach on an H100, from figures that need no compiler.

A trip is one wait of a block for DRAM, a wave is one fill of the card with blocks, and a pass is one cycle of L1 or
shared memory. This is the emulator's latency model, fed with each strategy's forecast of its own machine code.
"""

import math
from bisect import bisect
from collections.abc import Iterable
from typing import NamedTuple

from ..maps import Axis, Transfer

MULTIPROCESSORS = 132  # of an H100
FULL_CARD = 1 << 15  # threads: about eight warps on each
LINE, SECTOR = 128, 32  # bytes that L1 serves in one pass, and that DRAM serves at least

_BYTES_A_CYCLE = 3050 / 1.755 / MULTIPROCESSORS  # of each multiprocessor: a copy moves 3,050 GB/s at 1.755 GHz
_TRIP = 652  # cycles, from a published pointer chase
_TURNAROUND = 270  # cycles from the end of a block to the start of the next in its place
_STALL = 2.2  # cycles from one instruction of a warp to its next: the mean of these kernels' stall counts
_COPY_LIFE = 990  # cycles that a block of a plain copy holds its place
_ISSUED = 3  # warp instructions a cycle: four schedulers, but most index arithmetic needs a pipe that takes two
_SMALLEST_BLOCK = 1850  # bytes that a block has to move, if 1.65 blocks start in a nanosecond
# The KiB of loads in flight on each multiprocessor, and the share of its best speed that a plain copy then has.
_IN_FLIGHT, _SPEED = (0.25, 2, 4, 8, 16, 32), (0.03, 0.23, 0.393, 0.656, 0.852, 1.0)


class Forecast(NamedTuple):
    """What a kernel is expected to do. Means are over its blocks."""

    blocks: int
    warps: int  # of a block
    registers: float  # of a thread
    trips: float  # that the slowest warp of a block takes in series
    instructions: float  # that a thread runs
    passes: float  # of a warp: one for each line that a request touches, or each use of a shared-memory bank
    shared_bytes: int = 0  # of a block

    def share(self, moved: float) -> float:
        """The share of copy speed, at most 1, for a launch whose least traffic is `moved` bytes."""
        each = moved / self.blocks
        cycles = each / _BYTES_A_CYCLE / self.warps  # that a warp may take of any one unit
        cap = min(1.0, cycles * _ISSUED / self.instructions, cycles / self.passes, each / _SMALLEST_BLOCK)
        life = _TURNAROUND + _TRIP * self.trips + _STALL * self.instructions
        in_flight = each / 2 / 1024 * _COPY_LIFE / life
        resident = self.resident()
        last_wave = self.blocks % (MULTIPROCESSORS * resident)
        time = (self.blocks - last_wave) / min(cap, _speed(in_flight * resident))
        return self.blocks / (time + last_wave / min(cap, _speed(in_flight * last_wave / MULTIPROCESSORS)))

    def resident(self) -> int:
        """Blocks on a multiprocessor, which has 64 Ki registers in four files, 228 KiB of shared memory, 64 warps."""
        warps = min(64, 4 * (64 // math.ceil(min(self.registers, 255) / 8)))
        return max(1, min(32, warps // self.warps, 228 * 1024 // (self.shared_bytes + 1024)))


def _speed(in_flight: float) -> float:
    above = bisect(_IN_FLIGHT, in_flight)
    if above in (0, len(_IN_FLIGHT)):
        return _SPEED[max(0, above - 1)]
    low, high = _IN_FLIGHT[above - 1 : above + 1]
    return float(_SPEED[above - 1] * (_SPEED[above] / _SPEED[above - 1]) ** math.log(in_flight / low, high / low))


def lines_touched(loops: Iterable[tuple[int, int]], width: int) -> float:
    """By a warp whose threads take neighbouring places in `loops`: (size, stride in accesses of `width` bytes)."""
    threads, spans = 32.0, []
    for size, stride in reversed(list(loops)):
        spans.append((abs(stride) * width, min(size, threads)))
        threads = max(1, threads / size)
    pieces, piece = 1.0, 0.0
    for step, count in sorted(spans):
        if step < piece + LINE:
            piece += (count - 1) * step
        else:
            pieces *= count
    return min(32, pieces * (1 + piece / LINE))


def bytes_read(transfer: Transfer) -> float:
    """Roughly, the source's bytes that lie in sectors which the transfer needs."""
    covered = 1.0
    reading = (axis for axis in transfer.all_axes if axis.src_stride and axis.junction is None)
    for step, length in sorted((abs(axis.src_stride), _coordinates_read(axis)) for axis in reading):
        covered = covered + (length - 1) * step if step < covered + SECTOR // transfer.itemsize else covered * length
    bands = sum(step.rule == "band" for step in transfer.steps()) // 2
    return covered * transfer.itemsize / (1 << bands)


def _coordinates_read(axis: Axis) -> int:
    return min(axis.length, axis.size * math.prod(step.most_terms for step in axis.steps))


def traffic(transfer: Transfer) -> float:
    """Roughly, the bytes that any kernel for the transfer has to read and write."""
    return bytes_read(transfer) + transfer.size * transfer.dst_itemsize


def power_below(n: int) -> int:
    """The largest power of two up to `n`, and at least 1."""
    return 1 << max(0, n.bit_length() - 1)


def unroll_for(items: int, most: int) -> int:
    """The largest power of two up to `most` that still leaves a card's worth of threads for `items`."""
    return min(most, power_below(items // FULL_CARD))
