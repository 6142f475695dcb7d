"""Bounds the stretch of the source that a run of the destination reads, for the staged strategy."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from ..maps import Axis, Transfer, runs
from .elements import VECTOR
from .units import reach

_MOST_TERMS = 16
_MOST_JOBS = 65535  # the grid's second axis


@dataclass(frozen=True)
class Planes:
    """A transfer as equal planes along its outer axis.

    Destination element `i` reads source offsets from `ratio * i + low` to `ratio * i + high`. Alignment recurs every
    `period` planes, and `periods` of those, from plane `first` on, can move as whole vectors.
    """

    transfer: Transfer  # without the `outer` axes
    outer: tuple[Axis, ...]  # plain, and aligned in the source, so each position is the same job on other memory
    axis: Axis
    ratio: Fraction
    low: int
    high: int
    period: int
    first: int
    periods: int

    @property
    def jobs(self) -> int:
        return math.prod(axis.size for axis in self.outer)

    @cached_property
    def wasted(self) -> float:
        """Roughly, the share of the source's memory sectors that no element is read from."""
        transfer = self.transfer
        sector, covered = 32 // transfer.itemsize, 1
        for axis in sorted((a for a in transfer.axes if a is not self.axis), key=lambda a: abs(a.src_stride)):
            step, length = abs(axis.src_stride), min(axis.length, axis.size * transfer.most_terms)
            covered = covered + (length - 1) * step if step <= covered + sector else covered * length
        return max(0.0, 1 - (covered + sector) / self.axis.src_stride)


def planes_of(transfer: Transfer) -> list[Planes]:
    """The ways to see a transfer as planes, one for each outer axis that the map leaves alone."""
    fits = transfer.dense and transfer.dst_offset == 0 and transfer.itemsize < VECTOR and len(transfer.fills) == 1
    if not fits or transfer.most_terms > _MOST_TERMS:
        return []
    count, sums = VECTOR // transfer.itemsize, tuple(axis for axis in transfer.axes if axis.only_sums)
    loops, found = transfer.axes[len(sums) :], []
    if any(axis.only_sums for axis in loops):
        return []
    for i, axis in enumerate(loops):
        if not axis.plain:
            break
        job = replace(transfer, axes=(*sums, *loops[i:]))
        low, high = reach(transfer.src_offset, job.axes)
        if planes := _planes(replace(job, src_span=(low, high + 1)) if i else job, loops[:i], axis):
            found.append(planes)
        if axis.src_stride % count:
            break
    return [planes for planes in found if planes.jobs <= _MOST_JOBS]


def _planes(transfer: Transfer, outer: tuple[Axis, ...], axis: Axis) -> Planes | None:
    small = max(transfer.size, transfer.src_span[1]) < 2**30 and axis.dst_stride < 2**22
    if not (small and axis.size > 1 and 0 < axis.src_stride <= 16 * axis.dst_stride):
        return None
    count, ratio = VECTOR // transfer.itemsize, Fraction(axis.src_stride, axis.dst_stride)
    others = [other for other in transfer.axes if other is not axis]
    strays = [_stray(other, ratio * other.dst_stride) for other in others]
    low, high = (transfer.src_offset + sum(stray[side] for stray in strays) for side in (0, 1))

    # Leave out planes that read from a vector which is only partly inside the tensor.
    lowest, highest = reach(transfer.src_offset, others)
    safe_begin, safe_end = -(-transfer.src_span[0] // count) * count, transfer.src_span[1] // count * count
    period = count // math.gcd(count, axis.dst_stride, axis.src_stride)
    first = max(0, -((lowest - safe_begin) // (period * axis.src_stride))) * period
    end = min(axis.size, -((highest - safe_end) // axis.src_stride))
    if any(job.dst_stride % count for job in outer):  # each job starts at its first aligned element
        end -= -(-count // axis.dst_stride)
    periods = (end - first) // period
    if periods < 1:
        return None
    return Planes(transfer, outer, axis, ratio, math.floor(low), math.ceil(high), period, first, periods)


def _stray(axis: Axis, slope: Fraction) -> tuple[Fraction, Fraction]:
    """How far below and above a line of this slope the axis's source offsets go."""
    found = runs(axis)
    if found is None:
        points = [(i, j) for i in (0, axis.size - 1) for j in (0, axis.length - 1)]
    else:
        points = [
            (run.begin + i, run.source + i * run.slope + term)
            for run in found
            if run.source is not None
            for i in (0, run.end - run.begin - 1)
            for term in (0, run.terms - 1)
        ]
    gaps = [j * axis.src_stride - slope * i for i, j in points or [(0, 0)]]
    return min(gaps), max(gaps)
