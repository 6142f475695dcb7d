"""Wider units: a transfer whose inner axis lines up can be counted in whole vectors."""

from collections.abc import Iterable
from dataclasses import replace

from ..maps import Axis, Junction, Step, Transfer
from ..maps.steps import in_runs


def regroup(transfer: Transfer, inner: Axis, outer: tuple[Axis, ...], src: int, dst: int) -> Transfer | None:
    """The transfer counted in units of `src` and `dst` elements, whose inner axis `inner` is so counted already.

    If that axis adds to a junction, the innermost axis there has to line up as well, and so on to the source.
    """
    if transfer.src_offset % src or transfer.dst_offset % dst or any(axis.dst_stride % dst for axis in outer):
        return None
    lasts, number = dict[int | None, Axis](), inner.junction
    while number is not None:
        junction = transfer.junctions[number]
        last = grouped(junction.axes[-1], src) if junction.axes[-1].src_stride == 1 else None
        if last is None or junction.offset % src or ("band" in last.rules and not _can_mask(transfer, src, dst)):
            return None
        lasts[number], number = last, last.junction

    def unit(axis: Axis) -> int:
        return src if axis.junction is None or axis.junction in lasts else 1

    def counted(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(Axis(a.size, a.dst_stride // dst, a.src_stride // unit(a), a.steps, a.junction) for a in axes)

    others = [junction.axes[: -1 if i in lasts else None] for i, junction in enumerate(transfer.junctions)]
    if any(axis.src_stride % unit(axis) for axes in (outer, *others) for axis in axes):
        return None
    junctions = tuple(
        Junction((*counted(axes), lasts[i]), old.offset // src) if i in lasts else Junction(counted(axes), old.offset)
        for i, (old, axes) in enumerate(zip(transfer.junctions, others, strict=True))
    )
    return replace(
        transfer,
        axes=(*counted(outer), inner),
        src_offset=transfer.src_offset // src,
        dst_offset=transfer.dst_offset // dst,
        junctions=junctions,
    )


def _can_mask(transfer: Transfer, src: int, dst: int) -> bool:
    """Whether a band may cross a unit. It is masked in whole 32-bit words, and with the first fill."""
    return src == dst and len(transfer.fills) == 1 and (src * transfer.itemsize >= 4 or bool(transfer.casts))


def grouped(axis: Axis, count: int) -> Axis | None:
    """The axis with `count` neighbours as one coordinate, if its steps never part them."""
    if axis.size % count:
        return None
    steps: list[Step] = []
    for step in axis.steps:
        coarse = _band_in_runs(step, count) if step.rule == "band" else in_runs([step], count)
        if coarse is None:
            return None
        steps += coarse
    return Axis(axis.size // count, 1, 1, tuple(steps), axis.junction)


def _band_in_runs(step: Step, count: int) -> list[Step] | None:
    size = step.size // count
    return None if step.size % count else [replace(step, size=size, length=size, stride=step.stride * count)]


def widen(transfer: Transfer, count: int) -> Transfer | None:
    """The transfer in units of `count` elements, if both sides keep them adjacent and aligned."""
    if count == 1:
        return transfer
    *outer, last = transfer.axes
    inner = grouped(last, count) if (last.dst_stride, last.src_stride) == (1, 1) else None
    if inner is None or ("band" in inner.rules and not _can_mask(transfer, count, count)):
        return None
    return regroup(transfer, inner, tuple(outer), count, count)


def reach(offset: int, axes: Iterable[Axis]) -> tuple[int, int]:
    """The lowest and the highest source offset that these axes can add up to."""
    extents = [max(axis.length - 1, 0) * axis.src_stride for axis in axes]
    return offset + sum(min(0, extent) for extent in extents), offset + sum(max(0, extent) for extent in extents)


def ascending(transfer: Transfer) -> Transfer:
    """The same moves, with an outer axis that reads neighbours downwards turned round: it then writes downwards."""
    for i, axis in enumerate(transfer.axes[:-1]):
        if axis.src_stride == -1 and axis.plain and axis.junction is None:
            return replace(
                transfer,
                axes=(*transfer.axes[:i], Axis(axis.size, -axis.dst_stride, 1), *transfer.axes[i + 1 :]),
                src_offset=transfer.src_offset - (axis.size - 1),
                dst_offset=transfer.dst_offset + (axis.size - 1) * axis.dst_stride,
            )
    return transfer
