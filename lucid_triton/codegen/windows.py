"""Cuts a transfer into runs of the destination and the windows of the source that they read, for `staged`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..base.integers import gcd, largest, lcm, least, picked
from ..maps import Axis, Transfer, runs
from . import gathering
from .config import Config
from .elements import VECTOR
from .units import reach
from .writer import cdiv

_MOST_SPREAD = 16  # source elements for each one of the destination
_UNFIT = 1 << 30  # more than the cost of any window that fits
RATIO_BITS = 24  # fraction bits in the ratio of source to destination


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
    if not fits or transfer.most_terms > gathering.MOST_TERMS:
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
    first = largest(0, -((lowest - safe_begin) // (period * src))) * period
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
    return least(*gaps), largest(*gaps)


class Staging(NamedTuple):
    """How the blocks share a job. Sizes are in elements."""

    planes: Planes
    part: int  # planes in each part
    run: int  # how many of a block's cells are in use
    low: int  # where the window starts, from the line
    reach: int  # of the source, that the run can need
    windows: gathering.Windows

    @property
    def blocks(self) -> int:
        return cdiv(self.part * self.planes.axis.dst_stride, self.run)

    @property
    def rounds(self) -> int:
        return cdiv(self.planes.periods * self.planes.period, self.part * self.windows.batch)


def _staging(planes: Planes, config: Config) -> Staging | None:
    transfer, src, dst = planes.transfer, planes.axis.src_stride, planes.axis.dst_stride
    count, unit = VECTOR // transfer.itemsize, config.width // transfer.dst_itemsize
    part = cdiv(planes.periods, config.unroll) * planes.period
    extent = (planes.first + part) * largest(dst, src)
    if config.width < gathering.store_width(transfer) or unit > count:
        return None
    if extent >= 2**28 or extent * config.unroll >= 3 << 29:
        return None
    cells, most = config.threads * unit, gathering.room_for_windows(transfer, config)

    # A run can start anywhere, or be whole planes, which read nothing before or after themselves.
    cuts = [(count, *planes.near_line)]
    if planes.aligned:
        cuts.append((lcm(dst, unit), planes.in_plane[0], planes.in_plane[1] + 1 - src))
    options, costs = [], list[int]()
    for grain, low, high in cuts:
        # The window starts up to a vector early, or more by the rounding of the ratio. Its last vector stays empty.
        margin = high - low + count + (extent >> RATIO_BITS) + 2
        longest = cells // grain * grain
        whole = 1 << largest(longest * src // dst + margin + count, 2 * count).bit_length()
        for window in (whole // 2, whole):
            run = largest(1, least(longest, (window - count - margin) * dst // src // grain * grain))
            options.append((run, low, margin, window))
            # An idle cell wastes about three times the instructions of an unread element of the window.
            unfit = largest(0, window - most, cells + 1 - 2 * run)
            costs.append((unfit * _UNFIT + (window + 3 * cells << 8) // run) * 4 + len(costs))
    # The low bits of a cost are its option's number. So `least` finds the best with no branch for a template to record.
    if (cost := least(*costs)) >= 4 * _UNFIT:
        return None
    run, low, margin, window = (picked(column, cost % len(options)) for column in zip(*options, strict=True))
    window = int(window)
    needed = least(window - count, run * src // dst + margin + 1)
    pooled = gathering.pooled_terms(transfer.axes[-1], unit) if planes.aligned else 0
    gathers = unit * gathering.gathers_of(transfer.most_terms, pooled)
    batch = min(config.unroll, most // window, gathering.most_batch(gathers))
    return Staging(planes, part, run, low, needed, gathering.Windows(transfer, window, batch, cells, unit, pooled))


def first_staging(options: Iterable[Planes], config: Config) -> Staging | None:
    return next((staging for planes in options if (staging := _staging(planes, config))), None)
