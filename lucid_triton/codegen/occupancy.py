"""What share of copy speed a launch can reach on a GPU, from figures that need no compiler.

This is the emulator's latency model, fed with each strategy's forecast of its own machine code. The numbers of
instructions and registers in the forecasts were fitted to the SASS that Triton 3.8 gives for sm_90.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ..base.gpus import LINE, Gpu
from ..maps import Axis, Step, Transfer
from ..maps.traffic import bytes_moved

_Plan = TypeVar("_Plan")

FULL_CARD = 1 << 15  # threads: about eight warps on each multiprocessor

_STALL = 1.5  # cycles from one instruction of a warp to its next: the mean in these kernels
_ISSUED = 3.5  # warp instructions a cycle: four schedulers, but over half of ours need a pipe that takes only two
_NO_ROOM = 0.98  # marks down a kernel that uses over half of the instructions or passes, since forecasts err
# In under two waves, blocks that take more trips than this all wait at once, which the model does not see.
_HIDDEN_TRIPS, _IN_STEP = 4, 0.92
_FEW_TRIPS = 8  # a block may take this many more than the mean, and the other blocks still hide its waits
_STEP_INSTRUCTIONS = {"affine": 1, "fill": 3, "edge": 2, "band": 3, "repeat": 2, "wrap": 5, "unrepeat": 1}


class Forecast(NamedTuple):
    """What a kernel is expected to do. Means are over its blocks."""

    blocks: int
    warps: int  # of a block
    registers: float  # of a thread
    trips: float  # waits for DRAM that the slowest warp of a block takes in series
    instructions: float  # that a thread runs
    passes: float  # of a warp: one for each line that a request touches, or each use of a shared-memory bank
    shared_bytes: int = 0  # of a block
    most_trips: float = 0  # of any one block, where a few take far more than the mean
    l2_traffic: float = 1  # as a multiple of the least: a block's distinct sectors read, and every store's sectors
    later_bytes: float = 0  # that a copy would move in the time of a second launch
    discount: float = 1  # for a cost that the other figures do not show

    def share(self, moved: float, gpu: Gpu) -> float:
        """The share of copy speed, at most 1, for a launch whose least traffic is `moved` bytes."""
        each = moved / self.blocks
        cycles = each / gpu.bytes_a_cycle / self.warps  # that a warp may take of any one unit
        room = min(cycles * _ISSUED / self.instructions, cycles / self.passes)
        cap = min(1.0, room, each / gpu.smallest_block, gpu.l2_speed / gpu.copy_speed / self.l2_traffic)
        life = gpu.turnaround + gpu.trip * self.trips + _STALL * self.instructions
        resident = gpu.resident_blocks(self.warps, self.registers, self.shared_bytes)
        share = gpu.share_of_copy(self.blocks, resident, each, life, cap) * (_NO_ROOM if room < 2 else 1)
        if self.trips > _HIDDEN_TRIPS and self.blocks < 2 * gpu.multiprocessors * resident:
            share *= _IN_STEP
        if self.most_trips > self.trips + _FEW_TRIPS:
            share = min(share, moved / (gpu.bytes_a_cycle * gpu.multiprocessors * gpu.trip * self.most_trips))
        return self.discount * moved / (moved / share + self.later_bytes)


def indexing(axes: Iterable[Axis]) -> int:
    """Instructions to find one element: a division and two products for each axis, and a few for each step."""
    return sum(5 + sum(_STEP_INSTRUCTIONS.get(step.rule, 10) for step in axis.steps) for axis in axes)


def terms_in_block(axes: Sequence[Axis], span: float) -> float:
    """The terms that a block of `span` neighbouring places runs through, in the mean: as many as its longest sum."""
    terms = 1.0
    for axis in reversed(axes):
        terms, span = terms * _terms_along(axis, span), span / axis.size
    return terms


def _terms_along(axis: Axis, span: float) -> float:
    terms = 1.0
    for step in axis.steps:
        if step.steady or (step.length > 2 * step.size and step.rule != "unedge"):
            terms *= step.most_terms
        else:
            summed = summed_coordinates(step)
            borders = 2 if step.rule == "unreflect" and span < 2 else 1  # one plane's end adjoins the next's start
            terms *= 1 + (step.most_terms - 1) * min(1, (max(summed, 1) + borders * span) / step.size)
    return terms


def summed_coordinates(step: Step) -> int:
    """About how many coordinates of a summing step have more than one term."""
    return min(2 if step.rule == "unedge" else step.size, step.size, max(0, step.length - step.size))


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


def kept_for_last(plan: Callable[[Transfer], _Plan]) -> Callable[[Transfer], _Plan]:
    """Remembers the last result, since the heuristic asks about one transfer many times. Not for `generate`."""
    last: list[tuple[Transfer, _Plan] | None] = [None]

    def planned(transfer: Transfer) -> _Plan:
        known = last[0]
        if known is None or known[0] is not transfer:
            known = last[0] = transfer, plan(transfer)
        return known[1]

    return planned


traffic = kept_for_last(bytes_moved)


def power_below(n: int) -> int:
    """The largest power of two up to `n`, and at least 1."""
    return 1 << max(0, n.bit_length() - 1)


def unroll_for(items: int, most: int) -> int:
    """The largest power of two up to `most` that still leaves a card's worth of threads for `items`."""
    return min(most, power_below(items // FULL_CARD))
