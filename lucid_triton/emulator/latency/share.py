"""From what a block does to a share of copy speed.

Little's law gives the bandwidth that the loads in flight can draw. The rates at which a multiprocessor issues
instructions, L1 makes passes, L2 serves sectors and the GPU starts blocks each cap it.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...base.gpus import H100, SECTOR, Gpu
from .waits import BlockProfile

Limit = Literal["dram", "latency", "issue", "alu", "l1", "l2", "block starts", "other launches"]

_ISSUED_A_CYCLE, _ALU_A_CYCLE = 4, 2  # warp-wide instructions: four schedulers, whose integer units take two cycles
_AT_COPY_SPEED = 0.97


class Modelled(NamedTuple):
    """Every figure but the share is of the launch that moves most."""

    share: float  # of copy speed, at most 1
    limit: Limit  # what holds it back most
    trips: float
    waves: float
    passes: float  # for each 512 bytes of the floor; a plain copy takes 4
    strain: float  # 0 to 1: the mean share of the issue rate, the integer units and L1 that it takes or wastes


def model(launches: Sequence[BlockProfile], floor: float, gpu: Gpu = H100) -> Modelled:
    """For the launches of one call, which has to move `floor` bytes. All but the largest add their own time."""
    *others, largest = sorted(launches, key=_traffic)
    main = _model_one(largest, floor, gpu)
    added = sum(_traffic(each) / _model_one(each, _traffic(each), gpu).share for each in others if each.moved_bytes)
    share = floor / (floor / main.share + added)
    by_others = share < _AT_COPY_SPEED and share / main.share < main.share
    return main._replace(share=share, limit="other launches" if by_others else main.limit)


def _traffic(launch: BlockProfile) -> float:
    return launch.blocks * launch.moved_bytes


def _model_one(launch: BlockProfile, floor: float, gpu: Gpu) -> Modelled:
    moved, resident, life = floor / launch.blocks, launch.resident(gpu), launch.cycles(gpu)
    cycles = moved / gpu.bytes_a_cycle  # that a multiprocessor may spend on a block, at copy speed
    used: dict[Limit, float] = {
        "issue": launch.issued / _ISSUED_A_CYCLE / cycles,
        "alu": launch.alu_issued / _ALU_A_CYCLE / cycles,
        "l1": launch.passes / cycles,
        "l2": launch.l2_bytes / gpu.l2_speed / (moved / gpu.copy_speed),
        "block starts": gpu.smallest_block / moved,
    }
    share = gpu.share_of_copy(launch.blocks, resident, moved, life, 1 / max(1, *used.values()))
    used["latency"] = 1 / gpu.share_of_copy(launch.blocks, resident, moved, life, math.inf)
    wasted_sectors = 1 - moved / max(moved, SECTOR * launch.sectors)
    return Modelled(
        share=share,
        limit="dram" if share >= _AT_COPY_SPEED else max(used, key=used.__getitem__),
        trips=launch.trips,
        waves=launch.blocks / (gpu.multiprocessors * resident),
        passes=launch.passes / (moved / 512),
        strain=(share * (used["issue"] + used["alu"] + used["l1"]) + wasted_sectors) / 4,
    )
