"""A sketch is work that sums, with its sizes rounded. All work with one sketch is offered the same configs.

Two configs can add a sum's terms in different orders, so a sum cannot take the config of a shape that happened to come
before it. Choosing anew for each shape would take too long. So the choice is made for the typical work of the sketch.

Sketching does not branch on a size, so that one template can do it for many shapes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..base.integers import largest, least, picked
from ..codegen import Work
from ..codegen.elements import VECTOR
from ..codegen.joins import Assignment, Assignments
from ..maps import Axis, Transfer
from ..maps.steps import Step
from ..maps.transfer import Junction

_RIGID = ("repeat", "spread", "scale")  # rules whose source's length does not follow from their size
# A level is the bit length of a number of bytes, and this is that of 8 MiB. A smaller kernel is over in about the time
# of its launch, so it is sketched more roughly: three levels count as one, and sizes keep one leading bit and not two.
_LARGE = 24
_LONG_ROW = 6144  # elements; a longer row that is only copied is like several of these


class _Step(NamedTuple):
    """Its length and its start are each a multiple of its size, and a rest that does not grow with the size."""

    rule: str
    length: tuple[int, int]
    start: tuple[int, int]
    stride: int
    layer: int
    pair: int

    def typical(self, size: int) -> Step:
        if self.rule == "unrepeat":
            return Step(self.rule, size, size * self.stride, 0, self.stride)
        if self.rule == "unwindow":
            window = self.length[1]
            count = max(-(-window // self.stride), (size - window) // self.stride + 1)
            return Step(self.rule, size, count * window, 0, self.stride, window=window)
        length, start = (times * size + rest for times, rest in (self.length, self.start))
        return Step(self.rule, size, max(1, length), start, self.stride, self.layer, self.pair)


class _Axis(NamedTuple):
    size: int
    steps: tuple[_Step, ...]
    junction: int | None

    def typical(self) -> Axis:
        """Without its strides."""
        steps: list[Step] = []
        for step in self.steps:
            steps.append(step.typical(steps[-1].length if steps else self.size))
        return Axis(self.size, 0, 0, tuple(steps), self.junction)


class _Stride(NamedTuple):
    """Of the axis with this number: its sign, and how far it goes past the end of the next axis further in."""

    axis: int
    sign: int
    gap: int


class TransferSketch(NamedTuple):
    axes: tuple[_Axis, ...]  # the loops, and then the axes of each junction
    counts: tuple[int, ...]  # of the loops, and of each junction's axes
    dst_strides: tuple[_Stride, ...]  # innermost first
    src_strides: tuple[tuple[_Stride, ...], ...]  # likewise, in the source's memory and then in each junction
    batch: int | None  # the first outer loop that only copies; `level` gives its size
    level: int  # about the bit length of the bytes that the loops read
    offsets: tuple[int, int]  # of the source and the destination, within a vector
    itemsize: int
    dtype: str | None
    casts: tuple[str, ...]
    summed_at: int

    def typical(self) -> Transfer:
        bare = self._bare_axes()
        dst = _strides(self.dst_strides, [axis.size for axis in bare])
        lengths = [axis.length for axis in bare]
        memory, *joined = [_strides(each, lengths) for each in self.src_strides]
        src = {number: stride for strides in (memory, *joined) for number, stride in strides.items()}
        axes = (Axis(a.size, dst.get(i, 0), src.get(i, 0), a.steps, a.junction) for i, a in enumerate(bare))
        loops, *junctions = [tuple(islice(axes, count)) for count in self.counts]
        reach = 1 + sum((lengths[number] - 1) * abs(stride) for number, stride in memory.items())
        return Transfer(
            loops,
            self.itemsize,
            self.dtype,
            src_offset=self.offsets[0],
            dst_offset=self.offsets[1],
            src_span=(0, self.offsets[0] + reach),
            junctions=tuple(map(Junction, junctions)),
            casts=self.casts,
            summed_at=self.summed_at,
        )

    def _bare_axes(self) -> list[Axis]:
        """The axes without strides. The batch is sized to give `level`'s bytes, however the others were rounded."""
        axes = [axis.typical() for axis in self.axes]
        if self.batch is not None:
            others = math.prod(axis.length for axis in axes[: self.counts[0]]) * self.itemsize
            axes[self.batch] = replace(axes[self.batch], size=max(2, (3 << self.level >> 2) // others))
        return axes


class AssignmentsSketch(NamedTuple):
    """A launch's config is for its largest assignment, with the card as full as all the assignments make it."""

    largest: tuple[TransferSketch, ...]
    interleaved: bool
    scale: int

    def typical(self) -> Assignments:
        transfers = tuple(sketch.typical() for sketch in self.largest)
        return Assignments((Assignment(1, (0,) * len(transfers), transfers, self.interleaved),) * self.scale, 2)


Sketch = TransferSketch | AssignmentsSketch


def sketch_of(work: Work) -> Sketch | None:
    """None for work that sums nothing, and for a ragged op, whose config is always chosen for the call itself."""
    if isinstance(work, Transfer):
        return _sketched(work) if work.sums else None
    if isinstance(work, Assignments) and any(t.sums for each in work.assignments for t in each.transfers):
        largest = work.largest
        return AssignmentsSketch(tuple(map(_sketched, largest.transfers)), largest.interleaved, _rounded(work.sizes[0]))
    return None


def _sketched(transfer: Transfer) -> TransferSketch:
    every, loops = transfer.all_axes, transfer.axes
    vector = max(1, VECTOR // min(transfer.itemsize, transfer.dst_itemsize))
    # Alignment counts along a row, and in the number of rows that are summed.
    units = [vector if axis is loops[-1] or axis.only_sums or abs(axis.src_stride) == 1 else 1 for axis in every]
    lengths = [axis.length for axis in every]
    level = (math.prod(lengths[: len(loops)]) * transfer.itemsize).bit_length()
    large = least(1, level // _LARGE)
    batch = next((number for number, axis in enumerate(loops[:-1]) if axis.plain), None)
    sizes = [axis.size for axis in every]
    if batch is not None:
        sizes[batch] = 1
        if loops[-1].plain:
            sizes[len(loops) - 1] = least(loops[-1].size, _LONG_ROW + loops[-1].size % VECTOR)
    return TransferSketch(
        tuple([_axis(*each, bits=1 + large) for each in zip(every, sizes, units, strict=True)]),
        (len(loops), *[len(junction.axes) for junction in transfer.junctions]),
        _gaps([axis.dst_stride for axis in loops], [axis.size for axis in loops], vector),
        tuple(
            _gaps([axis.src_stride if axis.junction == place else 0 for axis in every], lengths, vector)
            for place in (None, *range(len(transfer.junctions)))
        ),
        batch,
        0 if batch is None else picked((level // 3 * 3 + 1, level), large),
        (transfer.src_offset % vector, transfer.dst_offset % vector),
        transfer.itemsize,
        transfer.dtype,
        transfer.casts,
        transfer.summed_at,
    )


def _axis(axis: Axis, size: int, unit: int, bits: int) -> _Axis:
    size = size if any(rule in _RIGID for rule in axis.rules) else _rounded(size, unit, bits)
    return _Axis(size, tuple([_step(step, unit) for step in axis.steps]), axis.junction)


def _step(step: Step, unit: int) -> _Step:
    if step.rule == "unrepeat":
        return _Step(step.rule, (0, 0), (0, 0), _rounded(step.stride, unit), 0, 0)
    if step.rule == "unwindow":  # a few long windows give as many terms as many short ones
        return _Step(step.rule, (0, least(step.window, step.most_terms * step.stride)), (0, 0), step.stride, 0, 0)
    size = largest(1, step.size)
    # A pad adds a few elements to a length, and a mirror or a wrap starts a few before a multiple of it.
    lengths, starts = largest(abs(step.stride), step.length // size), (step.start + size // 2) // size
    length, start = (lengths, step.length - lengths * size), (starts, step.start - starts * size)
    return _Step(step.rule, length, start, step.stride, step.layer, step.pair)


def _gaps(strides: Sequence[int], lengths: Sequence[int], unit: int) -> tuple[_Stride, ...]:
    """Axes that overlap, as sliding windows do, have a negative gap, which is kept as it is."""
    found, end = [], 0
    for number in sorted((i for i, stride in enumerate(strides) if stride), key=lambda i: abs(strides[i])):
        stride = abs(strides[number])
        gap = stride - end
        found.append(_Stride(number, 1 if strides[number] > 0 else -1, _rounded(gap, unit) if gap > 1 else gap))
        end = stride * lengths[number]
    return tuple(found)


def _strides(gaps: Sequence[_Stride], lengths: Sequence[int]) -> dict[int, int]:
    """The inverse of `_gaps`, by the number of the axis."""
    strides, end = {}, 0
    for number, sign, gap in gaps:
        stride = max(1, end + gap)
        strides[number], end = sign * stride, stride * lengths[number]
    return strides


def _rounded(n: int, unit: int = 1, bits: int = 1) -> int:
    """The middle of the numbers with the same leading `bits`, at the same alignment up to `unit`.

    A number stays as it is if it is under 8, or has no other bits.
    """
    dropped = largest(0, n.bit_length() - bits)
    leading = n >> dropped << dropped
    half_step = (least(1, n - leading) << dropped) >> 1  # 0 if no bits were dropped
    alignment = (n & -n) & (unit - 1)  # the lowest set bit, if that is under `unit`
    return picked((n, leading | half_step | alignment), least(1, n >> 3))
