"""Plans a launch of `pad_stack` or its gradient: the fewest axes, the widest accesses, and the table of tensors.

A column has one integer for each tensor. Columns go only through builtins, which cost a small batch far less than
NumPy's calls and a large one little more.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..elements import VECTOR
from . import shifting, slots
from .boxes import View
from .tiles import Launch, Numbers, carrier, cover, divisors, named

Column = Sequence[int]


class Pieces(NamedTuple):
    """The tensors' addresses, then a column for each axis."""

    addresses: Column
    sizes: Sequence[Column]
    strides: Sequence[Column]
    starts: Sequence[Column]  # of the data in its slot; none if all are 0


class _Axis(NamedTuple):
    """Sizes and starts are yet to be multiplied by `factor`, for the axes that were joined to this one."""

    padded: int
    padded_stride: int
    sizes: Column
    strides: Column
    starts: Column
    factor: int = 1


def stack(
    pieces: Pieces, padded: View, itemsize: int, fill: int | None, mirrored: bool = False
) -> tuple[Launch, np.ndarray]:
    """A launch that takes the stack and the table, and that table. Without a `fill`, it copies out of the stack."""
    axes = _merged(pieces, padded)
    *outer, last = axes
    dense = last.padded_stride == 1 and _all_are(last.strides, 1)
    width = _widest(axes, pieces.addresses, padded, itemsize) if dense else itemsize
    count, starts = width // itemsize, any(any(axis.starts) for axis in axes)

    scaled = [(axis.sizes, axis.factor, count if axis is last else 1) for axis in axes]
    scaled += [(axis.strides, 1, count) for axis in (outer if dense else axes)]
    scaled += [(axis.starts, axis.factor, count if axis is last else 1) for axis in axes if starts]
    table = np.empty((len(pieces.addresses), 1 + len(scaled)), np.int64)
    table[:, 0] = pieces.addresses
    for i, (column, factor, divisor) in enumerate(scaled, 1):
        table[:, i] = column if factor == divisor else np.array(column, np.int64) * factor // divisor

    reach = itemsize * max(padded.span, sum(axis.padded * max(axis.strides) for axis in axes))
    sizes = (padded.shape[0], *[axis.padded for axis in outer], last.padded // count)
    strides = (padded.strides[0] // count, *[axis.padded_stride // count for axis in outer], last.padded_stride)
    return _launch(View(sizes, strides, padded.skew), itemsize, width, reach, fill, starts, dense, mirrored), table


@functools.lru_cache(maxsize=1024)
def _launch(
    padded: View, itemsize: int, width: int, reach: int, fill: int | None, starts: bool, dense: bool, mirrored: bool
) -> Launch:
    """`padded` is in units of `width` bytes."""
    (tensors, *sizes), gathers = padded.shape, fill is not None
    if dense and shifting.suits(sizes, width):
        covered, write = shifting.cover(sizes, width, reach), slots.stack_rows if gathers else slots.unstack_rows
    else:
        covered = cover(sizes, range(len(sizes) * gathers), carrier(itemsize, width), width, reach, tensors)
        write = slots.stack_units if gathers else slots.unstack_units
    numbers = covered.numbers | named("padded_stride", padded.strides[1:]) | divisors("", {"blocks": covered.blocks})
    numbers |= {"slot_stride": padded.strides[0], "padded_offset": padded.skew // width}
    written = write(slots.Structure(covered.tiling._replace(mirrored=mirrored), gathers, starts, dense))
    return Launch.of(written, tensors * covered.blocks, numbers | _fill_numbers(fill or 0, itemsize))


def _widest(axes: list[_Axis], addresses: Column, padded: View, itemsize: int) -> int:
    """The bytes in the widest unit at which every row begins and ends, on both sides."""
    *outer, last = axes
    step = math.gcd(last.padded, padded.strides[0], last.factor * math.gcd(*last.sizes, *last.starts))
    for axis in outer:
        step = math.gcd(step, axis.padded_stride, *axis.strides)
    return math.gcd(VECTOR, step * itemsize, padded.skew, *addresses)


def _merged(pieces: Pieces, padded: View) -> list[_Axis]:
    """Joins an axis that no tensor pads to the one outside it, where every layout allows."""
    axes: list[_Axis] = []
    starts = pieces.starts or [()] * len(pieces.sizes)
    for axis in map(_Axis, padded.shape[1:], padded.strides[1:], pieces.sizes, pieces.strides, starts):
        n = axis.padded
        full = _all_are(axis.sizes, n)
        if full and n == 1:
            continue
        if full and axes and _joins(outer := axes[-1], axis):
            joined = outer.padded * n, axis.padded_stride, outer.sizes, axis.strides, outer.starts, outer.factor * n
            axes[-1] = _Axis(*joined)
        else:
            axes.append(axis)
    ones = [1] * len(pieces.addresses)
    return axes or [_Axis(1, 1, ones, ones, ())]


def _joins(outer: _Axis, inner: _Axis) -> bool:
    n, stride = inner.padded, inner.strides[0]
    in_stack = outer.padded_stride == n * inner.padded_stride
    return in_stack and _all_are(inner.strides, stride) and _all_are(outer.strides, n * stride)


def _all_are(column: Column, value: int) -> bool:
    return column.count(value) == len(column)


def _fill_numbers(bits: int, itemsize: int) -> Numbers:
    """The parameters that `elements.fill_words` declares."""
    pattern, size = bits.to_bytes(itemsize, "little") * VECTOR, 8 if itemsize >= 8 else 4
    low, high = (int.from_bytes(pattern[i : i + size], "little", signed=True) for i in (0, 8))
    return {"fill": low, "fill0_high_change": low ^ high}
