"""Cuts a row into stretches that can move as whole vectors, for the rows strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..base.integers import gcd, largest, least
from ..maps import Axis, Run, Transfer, runs
from .elements import VECTOR, widest_item
from .indexing import overlapping
from .units import reach
from .writer import cdiv

_MOST_SEGMENTS = 4
_MOST_TURNS = 8  # elements of a border that one thread loads, each into a register of its own
_SHORTEST = 4  # vectors, in a stretch that gets lanes of its own


@dataclass(frozen=True)
class Segment:
    """Columns `[begin, end)` of a row. Those in `[first, last)` read column + `shift`, or the fill of `layer`."""

    begin: int
    end: int
    first: int
    last: int
    shift: int | None
    layer: int
    vectors: int = 0  # the most aligned vectors that any row has in the body
    border: int = 0  # the most elements that any row has outside them

    def lanes(self, unroll: int) -> int:
        return largest(cdiv(self.vectors, unroll), cdiv(self.border, _MOST_TURNS), 1)


@dataclass(frozen=True)
class Row:
    axes: tuple[int, ...]  # the inner one or two, which make up a row
    size: int
    segments: tuple[Segment, ...]
    in_phase: bool  # every body is aligned in the source wherever it is in the destination, so nothing needs shifting
    sliding: tuple[int, ...] = ()  # the outer axes that slide the row, as a window, along a padded axis

    def lanes(self, unroll: int) -> int:
        return sum(segment.lanes(unroll) for segment in self.segments)

    def turns(self, unroll: int) -> int:
        """The elements of its segment's border that each lane takes: a power of two."""
        most = largest(1, *(cdiv(segment.border, segment.lanes(unroll)) for segment in self.segments))
        return int(1 << (most - 1).bit_length())


def plan_row(transfer: Transfer) -> Row | None:
    """None unless the destination's rows are contiguous and mostly copy contiguous runs, or fill."""
    count, last = VECTOR // widest_item(transfer), len(transfer.axes) - 1
    axis = transfer.axes[last]
    sliding = _sliding(transfer)
    if (axis.dst_stride, axis.src_stride) != (1, 1) or (axis.junction is not None and not sliding) or count == 1:
        return None
    if (transfer.sums and transfer.itemsize == 1) or count * transfer.itemsize < 4:
        return None
    above = transfer.axes[last - 1]
    few_channels = axis.plain and not sliding and above.dst_stride == above.src_stride == axis.size < 8 * count
    joined = last > 0 and few_channels and above.junction is None and "band" not in above.rules
    axes, grain, axis = ((last - 1, last), axis.size, above) if joined else ((last,), 1, axis)
    if "band" in axis.rules and (set(axis.rules) != {"band"} or transfer.sums or len(transfer.fills) > 1):
        return None

    # An aligned load reaches past the elements that it is for, which must not take it out of the tensor.
    low, high = (least(end % count, 1) * (count - 1) for end in transfer.src_span)
    # Where the row slides, a column is in a body only if it is so wherever the row lies, from `nearest` to `furthest`.
    along, (nearest, furthest) = axis, (0, 0)
    if axis.junction is not None:
        junction = transfer.junctions[axis.junction]
        (along,), (nearest, furthest) = junction.axes, reach(junction.offset, [transfer.axes[i] for i in sliding])
    bodies = []
    for run in unshared_runs(runs(along) or []):
        first, end = run.begin * grain, run.end * grain
        shift = None if run.source is None else run.source * grain - first
        if shift is not None:
            first, end = largest(first, low - shift), least(end, along.length * grain - high - shift)
        if sliding:
            first, end = largest(0, first - nearest), least(axis.size, end - furthest)
        bodies.append(Segment(0, 0, first, end, shift, run.layer))
    long = [body for body in bodies if body.last - body.first >= _SHORTEST * count]
    if not 0 < len(long) <= _MOST_SEGMENTS:
        long = sorted(bodies, key=lambda body: body.first - body.last)[: _MOST_SEGMENTS if long else 1]
    if not long or long[0].last - long[0].first < 2 * count:
        return None
    long.sort(key=lambda body: body.first)
    cuts = [0, *(body.first for body in long[1:]), axis.size * grain]
    # A body starts with some elements before its first aligned vector. From row to row their number varies by `step`.
    step = gcd(count, *(a.dst_stride for a in transfer.axes[: axes[0]]))
    segments = []
    for body, (begin, end) in zip(long, pairwise(cuts), strict=True):
        longest = body.last - body.first - -(transfer.dst_offset + body.first) % step
        most, fewest = longest // count, (longest - count + step) // count
        segments.append(replace(body, begin=begin, end=end, vectors=most, border=end - begin - fewest * count))
    return Row(
        axes, cuts[-1], tuple(segments), not sliding and _in_phase(transfer, transfer.axes[: axes[0]], long), sliding
    )


def _sliding(transfer: Transfer) -> tuple[int, ...]:
    """The outer axes that add to the inner one's junction, if that is one axis of a row and they overlap along it."""
    inner = transfer.axes[-1]
    if inner.junction is None or not inner.plain or transfer.sums:
        return ()
    along, *others = transfer.junctions[inner.junction].axes
    if others or (along.src_stride, along.junction) != (1, None) or "band" in along.rules:
        return ()
    found = [i for i, axis in enumerate(transfer.all_axes) if axis.junction == inner.junction]
    return tuple(found[:-1]) if found == overlapping(transfer, inner.junction) else ()


def _in_phase(transfer: Transfer, outer: Sequence[Axis], bodies: Sequence[Segment]) -> bool:
    gaps = [transfer.src_offset + body.shift - transfer.dst_offset for body in bodies if body.shift is not None]
    for axis in outer:
        if axis.junction is not None:
            gaps.append(axis.dst_stride)
        elif set(axis.rules) <= {"band"}:
            gaps.append(axis.src_stride - axis.dst_stride)
        else:
            gaps += [axis.src_stride, axis.dst_stride]
    gaps += [axis.src_stride for junction in transfer.junctions for axis in junction.axes if axis.junction is None]
    return gcd(0, *gaps) * widest_item(transfer) % VECTOR == 0


def unshared_runs(found: list[Run]) -> list[Run]:
    """The parts of plain copies and fills that no other run overlaps."""
    cuts = sorted(edge for run in found for edge in (run.begin, run.end))
    parts = []
    for begin, end in pairwise(cuts):
        over = [run for run in found if run.begin <= begin and end <= run.end] if begin < end else []
        if len(over) == 1 and (over[0].source is None or (over[0].slope, over[0].terms) == (1, 1)):
            (run,) = over
            source = None if run.source is None else run.source + begin - run.begin
            parts.append(replace(run, begin=begin, end=end, source=source))
    return parts
