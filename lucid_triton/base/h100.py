"""What the latency model takes an H100 to be. None of these figures has been measured by this project.

A trip is one wait of a block for DRAM, a wave is one fill of the card with blocks, and a pass is one cycle of L1 or
shared memory.
"""

import math
from bisect import bisect

MULTIPROCESSORS = 132
LINE, SECTOR = 128, 32  # bytes that L1 serves in one pass, and that DRAM serves at least

COPY_SPEED, _CLOCK = 3050, 1.755  # bytes and cycles in a nanosecond
BYTES_A_CYCLE = COPY_SPEED / _CLOCK / MULTIPROCESSORS  # that each multiprocessor moves in a plain copy
SMALLEST_BLOCK = COPY_SPEED / 1.65  # bytes that a block has to move, assuming that 1.65 blocks start in a nanosecond

# Cycles. The first two are gpu-benches' pointer chase on an H100 PCIe, and the third is a guess.
TRIP, L1_HIT, CONSTANT_HIT = 652, 33, 20
_COPY_LIFE = 990  # that a block of a plain copy holds its place: 563 ns in gpu-benches' one-warp copy on an H200
TURNAROUND = 270  # what is left of that after the block's own work: from its end to the start of the next
SHORTEST_KERNEL = _COPY_LIFE / _CLOCK  # nanoseconds: that of one such block

# The KiB of loads in flight on each multiprocessor, and the GB/s of a copy that takes one trip a block with as many.
_IN_FLIGHT, _SPEED = (0.25, 2, 4, 8, 16, 32), (90, 700, 1200, 2000, 2600, COPY_SPEED)


def resident_blocks(warps: int, registers: float, shared_bytes: int) -> int:
    """Blocks on a multiprocessor, which holds 32 blocks, 64 warps, four files of 16 Ki registers, and 228 KiB."""
    by_registers = min(64, 4 * (64 // math.ceil(min(registers, 255) / 8))) // warps
    return max(1, min(32, by_registers, 228 * 1024 // (-(-shared_bytes // 128) * 128 + 1024)))


def share_of_copy(blocks: int, resident: int, block_bytes: float, block_cycles: float, cap: float = 1.0) -> float:
    """By Little's law, the share of copy speed of blocks that each move and last this much, if nothing passes `cap`."""
    in_flight = block_bytes / 2 / 1024 * _COPY_LIFE / block_cycles
    last_wave = blocks % (MULTIPROCESSORS * resident)
    full_speed, last_speed = _speed(in_flight * resident), _speed(in_flight * last_wave / MULTIPROCESSORS)
    return blocks / ((blocks - last_wave) / min(cap, full_speed) + last_wave / min(cap, last_speed))


def _speed(in_flight: float) -> float:
    above = bisect(_IN_FLIGHT, in_flight)
    if above in (0, len(_IN_FLIGHT)):
        return _SPEED[max(0, above - 1)] / COPY_SPEED
    (low, high), (slow, fast) = _IN_FLIGHT[above - 1 : above + 1], _SPEED[above - 1 : above + 1]
    return slow * math.pow(fast / slow, math.log(in_flight / low, high / low)) / COPY_SPEED
