"""Wider units: a transfer whose inner axis lines up can be counted in whole vectors."""

from collections.abc import Iterable
from dataclasses import replace

from ..maps import Axis, Step, Transfer

_DIVISIBLE = ("fill", "wrap", "unwrap", "affine", "band")


def regroup(transfer: Transfer, inner: Axis, outer: tuple[Axis, ...], src: int, dst: int) -> Transfer | None:
    """The transfer counted in units of `src` and `dst` elements, whose inner axis `inner` is so counted already."""
    aligned = transfer.src_offset % src == 0 and transfer.dst_offset % dst == 0
    if not transfer.strided or not aligned or any(a.src_stride % src or a.dst_stride % dst for a in outer):
        return None
    outer = tuple(replace(a, src_stride=a.src_stride // src, dst_stride=a.dst_stride // dst) for a in outer)
    return replace(
        transfer, axes=(*outer, inner), src_offset=transfer.src_offset // src, dst_offset=transfer.dst_offset // dst
    )


def grouped(axis: Axis, count: int) -> Axis | None:
    """The axis with `count` neighbours as one coordinate, if its steps never part them."""
    if axis.size % count or not all(_keeps_together(step, count) for step in axis.steps):
        return None
    steps = tuple(_grouped_step(step, count) for step in axis.steps)
    return Axis(axis.size // count, 1, 1, steps)


def _grouped_step(step: Step, count: int) -> Step:
    step = replace(step, size=step.size // count, length=step.length // count)
    return (
        replace(step, stride=step.stride * count) if step.rule == "band" else replace(step, start=step.start // count)
    )


def _keeps_together(step: Step, count: int) -> bool:
    if step.rule not in _DIVISIBLE or step.size % count or step.length % count:
        return False
    return step.rule == "band" or (step.stride == 1 and step.start % count == 0)


def widen(transfer: Transfer, count: int) -> Transfer | None:
    """The transfer in units of `count` elements, if both sides keep them adjacent and aligned."""
    if count == 1:
        return transfer
    *outer, last = transfer.axes
    inner = grouped(last, count) if (last.dst_stride, last.src_stride) == (1, 1) else None
    if inner is None or ("band" in inner.rules and len(transfer.fills) > 1):
        return None
    return regroup(transfer, inner, tuple(outer), count, count)


def reach(offset: int, axes: Iterable[Axis]) -> tuple[int, int]:
    """The lowest and the highest source offset that these axes can add up to."""
    extents = [max(axis.length - 1, 0) * axis.src_stride for axis in axes]
    return offset + sum(min(0, extent) for extent in extents), offset + sum(max(0, extent) for extent in extents)
