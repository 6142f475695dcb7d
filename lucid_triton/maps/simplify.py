"""Rewrites a transfer with the fewest and plainest axes, so that many calls share one kernel."""

import math
from dataclasses import replace

from .steps import Step
from .transfer import Axis, Junction, Transfer

Offsets = dict[int | None, int]  # where each junction's flat index starts, and under None where the source's does

# Rules that mean the same on an axis whose every coordinate stands for a run of elements.
_SCALABLE = ("fill", "wrap", "unwrap")


def simplify(transfer: Transfer) -> Transfer:
    if math.prod(axis.size for axis in transfer.axes) == 0:
        return replace(transfer, axes=(Axis(0, 1, 1),), junctions=())
    offsets: Offsets = {None: transfer.src_offset}
    offsets.update(enumerate(junction.offset for junction in transfer.junctions))
    axes = []
    for whole in reversed(transfer.axes):
        for axis in reversed(unpack(whole, offsets)):
            if axis.size > 1:
                axes.append(axis)
            elif axis.steps:
                axes.append(Axis(1, 0, axis.src_stride, axis.steps, axis.junction))
    axes.sort(key=lambda axis: (axis.size > 1, -axis.dst_stride, -abs(axis.src_stride)))

    merged: list[Axis] = []
    for axis in axes:
        while merged and (both := merge(merged[-1], axis)):
            axis = both
            merged.pop()
        merged.append(axis)
    if not merged or merged[-1].only_sums:
        merged.append(Axis(1, 1, 1))
    junctions = tuple(Junction(junction.axes, offsets[i]) for i, junction in enumerate(transfer.junctions))
    merged[:0] = _anchors(merged, junctions)
    return replace(transfer, axes=tuple(merged), src_offset=offsets[None], junctions=junctions)


def _anchors(axes: list[Axis], junctions: tuple[Junction, ...]) -> list[Axis]:
    """A loop of one turn for each junction that no coordinate adds to, so that every flat index is a thread's own."""
    if not junctions:
        return []
    fed = {a.junction for a in (*axes, *(a for junction in junctions for a in junction.axes)) if not a.only_sums}
    return [Axis(1, 0, 1, (), number) for number in range(len(junctions)) if number not in fed]


def unpack(axis: Axis, offsets: Offsets) -> list[Axis]:
    """The plainest axes that do what this one does, outermost first. What no longer moves is added to `offsets`."""
    if not axis.steps:
        return [axis]
    axis = _tidy(axis, offsets)
    halves = _split(axis)
    return [part for half in halves for part in unpack(half, offsets)] if halves else [axis]


def _tidy(axis: Axis, offsets: Offsets) -> Axis:
    """Drop steps that do nothing, and move last steps into the stride."""
    steps: list[Step] = []
    unread = False
    for step in axis.steps:
        if step.rule == "band" or not (unread or step.is_identity):
            steps.append(step)
        unread = unread or step.length == 0
    stride = 0 if unread else axis.src_stride
    while steps and (steps[-1].rule == "affine" or (steps[-1].rule == "repeat" and steps[-1].length == 1)):
        step = steps.pop()
        offsets[axis.junction] += step.start * stride
        stride *= step.stride if step.rule == "affine" else 0
    junction = None if axis.junction is None or stride == 0 else axis.junction
    return Axis(axis.size, axis.dst_stride, stride, tuple(steps), junction)


def _split(axis: Axis) -> list[Axis] | None:
    """An axis that is tiled, repeated or spread evenly is two simpler axes."""
    if axis.plain or axis.only_sums:
        return None
    size, dst, src, into = axis.size, axis.dst_stride, axis.src_stride, axis.junction
    first, last, after_first, before_last = axis.steps[0], axis.steps[-1], axis.steps[1:], axis.steps[:-1]
    if first.rule == "repeat":
        return [Axis(first.length, dst * first.stride, src, after_first, into), Axis(first.stride, dst, 0)]
    if first.rule == "wrap" and first.start == 0 and size % first.length == 0:
        return [Axis(size // first.length, dst * first.length, 0), Axis(first.length, dst, src, after_first, into)]
    if first.rule == "spread" and size % first.stride == 0:
        lead, phase = divmod(first.start, first.stride)
        groups = Step("fill", size // first.stride, first.length, -lead, layer=first.layer)
        member = Step("fill", first.stride, 1, -phase, layer=first.layer)
        return [
            Axis(groups.size, dst * first.stride, src, (groups, *after_first), into),
            Axis(member.size, dst, 0, (member,)),
        ]
    if last.rule == "unrepeat":
        return [Axis(size, dst, src * last.stride, before_last, into), sum_axis(last.stride, src, into)]
    if last.rule == "unwrap" and last.start == 0 and last.uniform:
        return [Axis(size, dst, src, before_last, into), sum_axis(last.most_terms, src * last.size, into)]
    return None


def sum_axis(count: int, stride: int, junction: int | None = None) -> Axis:
    return Axis(1, 0, stride, (Step("unrepeat", 1, count, stride=count),), junction)


def merge(outer: Axis, inner: Axis) -> Axis | None:
    """The two as one axis, if they follow each other on both sides."""
    together = outer.junction == inner.junction
    if outer.only_sums and inner.only_sums:
        adjacent = together and outer.src_stride == inner.length * inner.src_stride
        return sum_axis(outer.length * inner.length, inner.src_stride, inner.junction) if adjacent else None
    run = inner.size
    if inner.steps or any(step.rule not in _SCALABLE for step in outer.steps):
        return None
    if outer.dst_stride != run * inner.dst_stride:
        return None
    if outer.length > 1 and not (together and outer.src_stride == run * inner.src_stride):
        return None
    steps = tuple(Step(s.rule, s.size * run, s.length * run, s.start * run, s.stride, s.layer) for s in outer.steps)
    return Axis(outer.size * run, inner.dst_stride, inner.src_stride, steps, inner.junction)
