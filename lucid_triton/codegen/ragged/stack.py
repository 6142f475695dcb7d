"""Plans a launch of `pad_stack` or its gradient: the fewest axes, the widest accesses, and the table of tensors.

A column has one integer for each tensor. Columns go only through builtins, which cost a small batch far less than
NumPy's calls and a large one little more.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...base.gpus import H100, Gpu
from ...base.integers import gcd, largest, least
from ...maps import Layout
from ..config import Config
from ..elements import VECTOR
from ..program import Program
from ..writer import cdiv
from . import shifting, slots
from .tiles import Numbers, blocks_for, bound, carrier, cover, divisors, layout_fields, named, require_offered

Column = Sequence[int]

_INLINE = (8, 16)  # rows that a kernel's arguments have room for; a launch of more costs about what an upload does
_MOST_TURNS, _ENOUGH_BLOCKS = 4, 2048  # that a block takes out of a stack, as long as the grid has about two waves


class Pieces(NamedTuple):
    """How many bytes each tensor lies past a multiple of 16, then a column for each axis."""

    misalignments: Column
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


class Slots(NamedTuple):
    """Pieces into their slots of a stack, or with no `fill` out of them. `padded` is in units of `width` bytes."""

    padded: Layout
    itemsize: int
    width: int
    reach: int
    fill: int | None
    starts: bool
    dense: bool
    columns: Sequence[Column] = ()  # of the table, misalignments first, if they go among the kernel's arguments

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.padded.shape

    @property
    def numbers(self) -> Numbers:
        slot_stride, *strides = self.padded.strides
        return named("padded_stride", strides) | {"slot_stride": slot_stride, "padded_offset": self.padded.offset}

    def describe(self) -> str:
        rule = ", affine" if self.fill is None else ", fill"
        return f"[tensors{rule * (len(self.sizes) - 1)}], {self.itemsize}-byte elements"

    def key_fields(self) -> dict[str, Any]:
        """Without the pieces' own sizes, which change with every batch."""
        fields = {name: getattr(self, name) for name in ("itemsize", "width", "fill", "starts", "dense")}
        return fields | {"padded": layout_fields(self.padded)}

    @property
    def _strategies(self) -> list[str]:
        name = "unstack" if self.fill is None else "stack"
        return [f"{name}_rows", name] if self.dense and shifting.suits(self.sizes[1:], self.width) else [name]

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        (tensors, *sizes), (*shifted, name) = self.sizes, self._strategies
        rows = [shifting.block_for(strategy, sizes, self.width) for strategy in shifted]
        return rows + blocks_for(name, math.prod(sizes), self.width, tensors)

    def generate(self, config: Config) -> Program:
        require_offered(config, [Config(strategy) for strategy in self._strategies])
        (tensors, *sizes), gathers, width = self.sizes, self.fill is not None, self.width
        if config.strategy.endswith("_rows"):
            covered = shifting.cover(sizes, width, self.reach, config)
            write = slots.stack_rows if gathers else slots.tensor_rows
        else:
            covered = cover(
                sizes, range(len(sizes) * gathers), carrier(self.itemsize, width), width, self.reach, config
            )
            write = slots.stack_units if gathers else slots.tensor_units
        blocks = covered.blocks  # of each tensor
        if not gathers:  # a block that finds no work has still waited for its row of the table, so there are fewer
            blocks = largest(cdiv(blocks, _MOST_TURNS), least(blocks, cdiv(_ENOUGH_BLOCKS, tensors)))
        numbers = covered.numbers | self.numbers | divisors("", {"blocks": blocks})
        # The kernel's elements may be wider than the tensors', and then each holds the fill several times.
        fill = self.fill and self.fill * ((256**covered.tiling.itemsize - 1) // (256**self.itemsize - 1))
        structure = slots.Structure(covered.tiling, fill, self.starts, self.dense)
        if not self.columns:
            return Program((bound(write(structure), tensors * blocks, numbers),), pointers=("padded", "table"))
        room = next(rows for rows in _INLINE if rows >= tensors)
        rows = [min(row, tensors - 1) for row in range(room)]
        for name, column in zip(
            ["misalignment", *slots.fields_of(len(sizes), self.dense, self.starts)], self.columns, strict=True
        ):
            numbers |= {f"{name}_{row}": column[own] for row, own in enumerate(rows)}
        kernel = bound(write(structure._replace(inline=room)), tensors * blocks, numbers)
        names = [f"tensor_{row}" for row in range(tensors)]
        kernel = replace(kernel, buffers=("padded", *(names[row] for row in rows)))
        return Program((kernel,), pointers=(*names, "padded") if gathers else ("padded", *names))


def slots_of(
    pieces: Pieces, padded: Layout, itemsize: int, fill: int | None, inline: bool = False
) -> tuple[Slots, np.ndarray]:
    """The work and its table, whose first column is left for the pieces' addresses.

    If they may be `inline`, a few pieces have their rows in the work, and the table is empty.
    """
    axes = _merged(pieces, padded)
    *outer, last = axes
    dense = last.padded_stride == 1 and _all_are(last.strides, 1)
    width = _widest(axes, pieces.misalignments, padded, itemsize) if dense else itemsize
    count, starts = width // itemsize, any(largest(0, *axis.starts) > 0 for axis in axes)

    scaled = [(axis.sizes, axis.factor, count if axis is last else 1) for axis in axes]
    scaled += [(axis.strides, 1, count) for axis in (outer if dense else axes)]
    scaled += [(axis.starts, axis.factor, count if axis is last else 1) for axis in axes if starts]
    reach = itemsize * largest(padded.span[1], sum(axis.padded * largest(*axis.strides) for axis in axes))
    sizes = (len(pieces.misalignments), *[axis.padded for axis in outer], last.padded // count)
    strides = (padded.strides[0] // count, *[axis.padded_stride // count for axis in outer], last.padded_stride)
    work = Slots(Layout(sizes, strides, padded.offset // count), itemsize, width, reach, fill, starts, dense)
    if inline and sizes[0] <= _INLINE[-1]:
        columns = [[value * factor // divisor for value in column] for column, factor, divisor in scaled]
        return work._replace(columns=[pieces.misalignments, *columns]), np.empty(0, np.int64)
    table = np.empty((sizes[0], 1 + len(scaled)), np.int64)
    for i, (column, factor, divisor) in enumerate(scaled, 1):
        table[:, i] = column if factor == divisor else np.array(column, np.int64) * factor // divisor
    return work, table


def _widest(axes: list[_Axis], misalignments: Column, padded: Layout, itemsize: int) -> int:
    """The bytes in the widest unit at which every row begins and ends, on both sides."""
    *outer, last = axes
    step = gcd(last.padded, padded.strides[0], last.factor * gcd(*last.sizes, *last.starts))
    for axis in outer:
        step = gcd(step, axis.padded_stride, *axis.strides)
    return int(gcd(VECTOR, step * itemsize, padded.offset * itemsize, *misalignments))


def _merged(pieces: Pieces, padded: Layout) -> list[_Axis]:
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
    ones = [1] * len(pieces.misalignments)
    return axes or [_Axis(1, 1, ones, ones, ())]


def _joins(outer: _Axis, inner: _Axis) -> bool:
    n, stride = inner.padded, inner.strides[0]
    in_stack = outer.padded_stride == n * inner.padded_stride
    return in_stack and _all_are(inner.strides, stride) and _all_are(outer.strides, n * stride)


def _all_are(column: Column, value: int) -> bool:
    """With two comparisons, so that a template does not depend on which entries differ. None is negative."""
    return sum(column) == value * len(column) and largest(*column) == value
