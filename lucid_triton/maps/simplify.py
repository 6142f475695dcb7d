"""Rewrites a transfer with the fewest and plainest axes, so that many calls share one kernel."""

from dataclasses import replace

from .steps import Step
from .transfer import Axis, Transfer

# Rules that mean the same on an axis whose every coordinate stands for a run of elements.
_SCALABLE = ("fill", "wrap", "unwrap")


def simplify(transfer: Transfer) -> Transfer:
    if transfer.size == 0:
        return replace(transfer, axes=(Axis(0, 1, 1),))
    offset, pending, axes = transfer.src_offset, list(transfer.axes), []
    while pending:
        axis, shift = _tidy(pending.pop())
        offset += shift
        if halves := _split(axis):
            pending += halves
        elif axis.size > 1 or axis.steps:
            axes.append(axis if axis.size > 1 else replace(axis, dst_stride=0))
    axes.sort(key=lambda axis: (axis.size > 1, -axis.dst_stride, -abs(axis.src_stride)))

    merged: list[Axis] = []
    for axis in axes:
        while merged and (both := _merge(merged[-1], axis)):
            axis = both
            merged.pop()
        merged.append(axis)
    if not merged or merged[-1].only_sums:
        merged.append(Axis(1, 1, 1))
    return replace(transfer, axes=tuple(merged), src_offset=offset)


def _tidy(axis: Axis) -> tuple[Axis, int]:
    """Drop steps that do nothing, and move last steps into the stride. Also returns the change of offset."""
    steps: list[Step] = []
    unread = False
    for step in axis.steps:
        if step.rule == "band" or not (unread or step.is_identity):
            steps.append(step)
        unread = unread or step.length == 0
    stride, shift = 0 if unread else axis.src_stride, 0
    while steps and (steps[-1].rule == "affine" or (steps[-1].rule == "repeat" and steps[-1].length == 1)):
        step = steps.pop()
        shift += step.start * stride
        stride *= step.stride if step.rule == "affine" else 0
    return Axis(axis.size, axis.dst_stride, stride, tuple(steps)), shift


def _split(axis: Axis) -> list[Axis] | None:
    """An axis that is tiled, repeated or spread evenly is two simpler axes."""
    if axis.plain or axis.only_sums:
        return None
    size, dst, src = axis.size, axis.dst_stride, axis.src_stride
    first, last, after_first, before_last = axis.steps[0], axis.steps[-1], axis.steps[1:], axis.steps[:-1]
    if first.rule == "repeat":
        return [Axis(first.length, dst * first.stride, src, after_first), Axis(first.stride, dst, 0)]
    if first.rule == "wrap" and first.start == 0 and size % first.length == 0:
        return [Axis(size // first.length, dst * first.length, 0), Axis(first.length, dst, src, after_first)]
    if first.rule == "spread" and size % first.stride == 0:
        lead, phase = divmod(first.start, first.stride)
        groups = Step("fill", size // first.stride, first.length, -lead, layer=first.layer)
        member = Step("fill", first.stride, 1, -phase, layer=first.layer)
        return [
            Axis(groups.size, dst * first.stride, src, (groups, *after_first)),
            Axis(member.size, dst, 0, (member,)),
        ]
    if last.rule == "unrepeat":
        return [Axis(size, dst, src * last.stride, before_last), sum_axis(last.stride, src)]
    if last.rule == "unwrap" and last.start == 0 and last.uniform:
        return [Axis(size, dst, src, before_last), sum_axis(last.most_terms, src * last.size)]
    return None


def sum_axis(count: int, stride: int) -> Axis:
    return Axis(1, 0, stride, (Step("unrepeat", 1, count, stride=count),))


def _merge(outer: Axis, inner: Axis) -> Axis | None:
    if outer.only_sums and inner.only_sums:
        adjacent = outer.src_stride == inner.length * inner.src_stride
        return sum_axis(outer.length * inner.length, inner.src_stride) if adjacent else None
    run = inner.size
    if not inner.plain or not all(rule in _SCALABLE for rule in outer.rules):
        return None
    if outer.dst_stride != run * inner.dst_stride or (outer.length > 1 and outer.src_stride != run * inner.src_stride):
        return None
    steps = tuple(replace(s, size=s.size * run, length=s.length * run, start=s.start * run) for s in outer.steps)
    return Axis(outer.size * run, inner.dst_stride, inner.src_stride, steps)
