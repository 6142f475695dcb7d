"""Bounds the stretch of the source that a run of the destination reads, for the staged strategy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..base.integers import gcd, greatest, least
from ..maps import Axis, Transfer, runs
from .elements import VECTOR
from .units import reach

_MOST_TERMS = 16  # a thread keeps a place in the window for each, in registers
_MOST_SPREAD = 16  # source elements for each one of the destination


@dataclass(frozen=True)
class Planes:
    """A transfer as equal planes along one outer axis.

    Alignment recurs every `period` planes, and `periods` of those, from plane `first` on, can move as whole vectors.
    """

    transfer: Transfer  # without the `outer` axes
    outer: tuple[Axis, ...]  # plain, and aligned in the source, so each position is the same job on other memory
    axis: Axis
    period: int
    first: int
    periods: int
    aligned: bool  # every job's destination starts on a vector
    # Destination element `i` reads source offsets within these bounds of `i * axis.src_stride / axis.dst_stride`.
    near_line: tuple[int, int]
    in_plane: tuple[int, int]  # the lowest and the highest offset that the first plane reads

    @property
    def jobs(self) -> int:
        return math.prod(axis.size for axis in self.outer)

    @property
    def rest(self) -> int:
        """A job's elements outside the whole periods."""
        return self.transfer.size - self.periods * self.period * self.axis.dst_stride


def planes_of(transfer: Transfer) -> Iterator[Planes]:
    """The ways to see a transfer as planes: one for each outer axis that the map leaves alone, outermost first."""
    fits = transfer.dense and transfer.dst_offset == 0 and transfer.itemsize < VECTOR and len(transfer.fills) == 1
    if not fits or transfer.most_terms > _MOST_TERMS:
        return
    count, sums = VECTOR // transfer.itemsize, tuple(axis for axis in transfer.axes if axis.only_sums)
    loops = transfer.axes[len(sums) :]
    if any(axis.only_sums for axis in loops):
        return
    for i, axis in enumerate(loops):
        if not axis.plain:
            return
        job = replace(transfer, axes=(*sums, *loops[i:]))
        low, high = reach(transfer.src_offset, job.axes)
        if planes := _planes(replace(job, src_span=(low, high + 1)) if i else job, loops[:i], axis):
            yield planes
        if axis.src_stride % count:
            return


def _planes(transfer: Transfer, outer: tuple[Axis, ...], axis: Axis) -> Planes | None:
    src, dst, count = axis.src_stride, axis.dst_stride, VECTOR // transfer.itemsize
    small = transfer.size < 2**30 and transfer.src_span[1] < 2**30 and dst < 2**22
    if not (small and axis.size > 1 and 0 < src <= _MOST_SPREAD * dst):
        return None
    others = [other for other in transfer.axes if other is not axis]

    # Leave out planes that read from a vector which is only partly inside the tensor.
    lowest, highest = reach(transfer.src_offset, others)
    safe_begin, safe_end = -(-transfer.src_span[0] // count) * count, transfer.src_span[1] // count * count
    period = count // gcd(count, dst, src)
    first = greatest(0, -((lowest - safe_begin) // (period * src))) * period
    end = least(axis.size, -((highest - safe_end) // src))
    aligned = all(job.dst_stride % count == 0 for job in outer)
    if not aligned:  # each job starts at its first aligned element
        end -= -(-count // dst)
    periods = (end - first) // period
    if periods < 1:
        return None
    below, above = (sum(side) for side in zip((0, 0), *(_off_line(other, src, dst) for other in others), strict=True))
    near_line = transfer.src_offset + below // dst, transfer.src_offset - (-above // dst)
    return Planes(transfer, outer, axis, period, first, periods, aligned, near_line, (lowest, highest))


def _off_line(axis: Axis, src: int, dst: int) -> tuple[int, int]:
    """How far the axis's source offsets go below and above a line of slope `src / dst`, times `dst`."""
    found = runs(axis)
    if axis.rules in (("spread",), ("repeat",)):
        (step,) = axis.steps
        copies = step.stride if step.rule == "repeat" else 1
        points = [(step.start + j * step.stride + k, j) for j in (0, step.length - 1) for k in (0, copies - 1)]
    elif found is None:
        points = [(i, j) for i in (0, axis.size - 1) for j in (0, axis.length - 1)]
    else:
        points = [
            (run.begin + i, run.source + i * run.slope + term)
            for run in found
            if run.source is not None
            for i in (0, run.end - run.begin - 1)
            for term in (0, run.terms - 1)
        ]
    gaps = [j * axis.src_stride * dst - i * axis.dst_stride * src for i, j in points or [(0, 0)]]
    return least(*gaps), greatest(*gaps)
