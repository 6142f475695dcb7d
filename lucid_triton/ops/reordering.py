"""Ops that move every element exactly once."""

from ..maps import IndexMap, Permute
from .arguments import axis_index, distinct_axes, integers
from .table import op
from .types import Integers


@op()
def flip(a: IndexMap, axis: Integers | None = None) -> IndexMap:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor.

    >>> import lucid_triton as lucid
    >>> lucid.flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """
    if axis is None and a.rank > 1 and a.unflattened:
        return flip(a.flatten()).reshape(a.shape)
    for index in distinct_axes("axis", axis, a.rank):
        a = a.resample(index, a.shape[index], start=a.shape[index] - 1, stride=-1)
    return a


@op()
def roll(a: IndexMap, shift: Integers, axis: Integers | None = None) -> IndexMap:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does.

    >>> import lucid_triton as lucid
    >>> lucid.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    if axis is None:
        return roll(a.flatten(), shift, 0).reshape(a.shape)
    shifts, axes = integers("shift", shift), [axis_index("axis", index, a.rank) for index in integers("axis", axis)]
    shifts, axes = shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes
    if len(shifts) != len(axes):
        raise ValueError(f"shift {shift!r} and axis {axis!r} must have the same length, or one of them a single entry")
    for amount, index in zip(shifts, axes, strict=True):
        a = a.resample(index, a.shape[index], start=-amount, rule="wrap")
    return a


@op(view=True)
def transpose(a: IndexMap, axes: Integers | None = None) -> IndexMap:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data.

    >>> import lucid_triton as lucid
    >>> lucid.transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]

    Two axes of a higher rank are swapped.
    """
    order = distinct_axes("axes", axes, a.rank)
    if len(order) == 2 and a.rank > 2:
        order = tuple(order[0] + order[1] - axis if axis in order else axis for axis in range(a.rank))
    if len(order) != a.rank:
        raise ValueError(f"axes must name all {a.rank} axes, or two to swap, not {axes!r}")
    return a.then(Permute(order[::-1] if axes is None else order))
