"""Ops that move every element exactly once."""

from typing import Any

from ..maps import IndexMap, Permute
from .arguments import axis_index, distinct_axes, integers


def flip(m: IndexMap, axis: Any = None) -> IndexMap:
    if axis is None and m.rank > 1 and m.unflattened:
        return flip(m.flatten()).reshape(m.shape)
    for index in distinct_axes("axis", axis, m.rank):
        m = m.resample(index, m.shape[index], start=m.shape[index] - 1, stride=-1)
    return m


def roll(m: IndexMap, shift: Any, axis: Any = None) -> IndexMap:
    if axis is None:
        return roll(m.flatten(), shift, 0).reshape(m.shape)
    shifts, axes = integers("shift", shift), [axis_index("axis", index, m.rank) for index in integers("axis", axis)]
    shifts, axes = shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes
    if len(shifts) != len(axes):
        raise ValueError(f"shift {shift!r} and axis {axis!r} must have the same length, or one of them a single entry")
    for amount, index in zip(shifts, axes, strict=True):
        m = m.resample(index, m.shape[index], start=-amount, rule="wrap")
    return m


def transpose(m: IndexMap, axes: Any = None) -> IndexMap:
    """Permutes the axes, or reverses them. Two axes of a higher rank are swapped."""
    order = distinct_axes("axes", axes, m.rank)
    if len(order) == 2 and m.rank > 2:
        order = tuple(order[0] + order[1] - axis if axis in order else axis for axis in range(m.rank))
    if len(order) != m.rank:
        raise ValueError(f"axes must name all {m.rank} axes, or two to swap, not {axes!r}")
    return m.then(Permute(order[::-1] if axes is None else order))
