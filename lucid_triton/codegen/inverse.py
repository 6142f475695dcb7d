"""A transfer that only reorders elements, seen from its source: where each one goes."""

import math
from dataclasses import replace

from ..maps import Axis, Junction, Transfer
from ..maps.simplify import Offsets, simplify


def inverse(transfer: Transfer) -> Transfer | None:
    """The transfer that would move every element back, if this one only permutes, reshapes, flips and rolls.

    Each axis leads from the destination or a junction to the source or another junction. Here each leads the other way.
    """
    if transfer.sums or transfer.in_place or not all(map(_is_one_to_one, transfer.all_axes)):
        return None
    count = len(transfer.junctions)
    numbers = {None: None} | {old: count - 1 - old for old in range(count)}  # a junction leads only to earlier ones
    starts: Offsets = {None: transfer.src_offset}
    starts.update(enumerate(junction.offset for junction in transfer.junctions))
    offsets: Offsets = dict.fromkeys(numbers, 0) | {None: transfer.dst_offset}
    leading_to: dict[int | None, list[Axis]] = {old: [] for old in numbers}
    for owner, axis, apart in _axes_with_owners(transfer):
        steps = axis.steps
        if axis.src_stride > 0:
            steps = tuple(replace(step, start=-step.start % step.length) for step in steps)
        else:  # counted from the other end on both sides, which also turns a roll round
            starts[axis.junction] += (axis.size - 1) * axis.src_stride
            offsets[owner] += (axis.size - 1) * apart
            apart = -apart
        leading_to[axis.junction].append(Axis(axis.size, abs(axis.src_stride), apart, steps, numbers[owner]))

    junctions = []
    for old in reversed(range(count)):
        axes = tuple(sorted(leading_to[old], key=lambda axis: -axis.dst_stride))
        feeding = Transfer(axes, transfer.itemsize)
        if not axes or starts[old] or not feeding.dense or feeding.size != transfer.junctions[old].size:
            return None
        junctions.append(Junction(tuple(replace(axis, dst_stride=0) for axis in axes), offsets[old]))
    back = Transfer(
        tuple(leading_to[None]),
        transfer.dst_itemsize,
        src_offset=offsets[None],
        dst_offset=starts[None],
        junctions=tuple(junctions),
        casts=transfer.casts[::-1],
    )
    return simplify(back)


def _is_one_to_one(axis: Axis) -> bool:
    rolls = all(step.rule == "wrap" and step.size == step.length for step in axis.steps)
    return rolls and (axis.src_stride != 0 or axis.size == 1)


def _axes_with_owners(transfer: Transfer) -> list[tuple[int | None, Axis, int]]:
    """Each axis that moves, with its junction, or None for a loop, and its stride there."""
    found: list[tuple[int | None, Axis, int]] = [(None, axis, axis.dst_stride) for axis in transfer.axes]
    for number, junction in enumerate(transfer.junctions):
        sizes = [axis.size for axis in junction.axes]
        found += [(number, axis, math.prod(sizes[i + 1 :])) for i, axis in enumerate(junction.axes)]
    return [(owner, axis, apart) for owner, axis, apart in found if axis.size > 1]
