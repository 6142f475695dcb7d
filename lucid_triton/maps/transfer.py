"""A map bound to memory: everything that a kernel, or the CPU executor, needs to know."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from ..base.caches import cached
from .steps import Step


@dataclass(frozen=True)
class Axis:
    """One loop over the destination. `steps` take its coordinate to the source's, destination side first."""

    size: int
    dst_stride: int
    src_stride: int
    steps: tuple[Step, ...] = ()
    junction: int | None = None  # the one whose flat index `src_stride` counts in, or None for the source's memory

    @property
    def plain(self) -> bool:
        return not self.steps

    @property
    def length(self) -> int:
        """How many source coordinates there are."""
        return self.steps[-1].length if self.steps else self.size

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(step.rule for step in self.steps)

    @property
    def only_sums(self) -> bool:
        """A loop over the source alone: the gradient of a tile or repeat."""
        return self.size == 1 and self.rules == ("unrepeat",)

    def with_steps(self, steps: tuple[Step, ...]) -> "Axis":
        return Axis(self.size, self.dst_stride, self.src_stride, steps, self.junction)


@dataclass(frozen=True)
class Junction:
    """A reshape that strides cannot express: some axes add up to a flat index, which gives coordinates on `axes`.

    Those go on to the source's memory or to an earlier junction, and have no stride in the destination.
    """

    axes: tuple[Axis, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


@dataclass(frozen=True)
class Transfer:
    """`dst[dst_offset + sum(i * dst_stride)] = src[src_offset + sum(steps(i) * src_stride)]`, in elements.

    Axes run from the destination's outermost to its innermost, and there is at least one.
    """

    axes: tuple[Axis, ...]
    itemsize: int  # the source's
    dtype: str | None = None  # the real float type that is summed; None where only bits move
    fills: tuple[int, ...] = (0,)  # the bits of each layer's fill
    src_offset: int = 0
    dst_offset: int = 0
    src_span: tuple[int, int] = (0, 0)  # the offsets that are known to be safe to read
    in_place: bool = False
    junctions: tuple[Junction, ...] = ()
    casts: tuple[str, ...] = ()  # the dtypes that a value takes in turn, from the source's to the destination's
    summed_at: int = 0  # the terms of a sum go through this many of `casts`, and its total through the rest
    # "integers" change sign before any cast, and "floats" after all, since rounding is symmetric. "gradients" are
    # subtracted from 0, so that a zero stays 0.0, and so are the terms of a sum. With any, `casts` is not empty.
    negated: tuple[str, ...] = ()

    @property
    def sums(self) -> bool:
        return self.dtype is not None

    @property
    def dst_itemsize(self) -> int:
        """Fills are bits of the destination's dtype, and so have this size."""
        return getattr(torch, self.casts[-1]).itemsize if self.casts else self.itemsize

    @cached
    def size(self) -> int:
        """Elements written."""
        return math.prod(axis.size for axis in self.axes)

    @cached
    def most_terms(self) -> int:
        return math.prod(step.most_terms for step in self.steps())

    @property
    def strided(self) -> bool:
        """Whether every axis leads straight to the source's memory."""
        return not self.junctions

    @cached
    def all_axes(self) -> tuple[Axis, ...]:
        """The loops, and then the axes of each junction."""
        return sum((junction.axes for junction in self.junctions), self.axes)

    def distance(self, axis: Axis) -> int:
        """How far apart in the source's memory its neighbouring coordinates lie; past a junction, most of them."""
        apart, number = axis.src_stride, axis.junction
        if number is not None and axis.rules[-1:] == ("unwindow",):  # a hop further on, the next window is read
            reaches = (Axis(axis.size, 0, apart * places, (), number) for places in (1, axis.steps[-1].window))
            return min(map(self.distance, reaches), key=abs)
        while number is not None:
            *inner, outermost = reversed(self.junctions[number].axes)
            while inner and abs(apart) >= inner[0].size:
                apart //= inner.pop(0).size
            moved = inner[0] if inner else outermost
            apart, number = apart * moved.src_stride, moved.junction
        return apart

    def with_all_axes(self, axes: Iterable[Axis]) -> "Transfer":
        """With one of `axes` in the place of each of `all_axes`."""
        stream = iter(axes)
        loops = tuple(islice(stream, len(self.axes)))
        junctions = tuple(Junction(tuple(islice(stream, len(j.axes))), j.offset) for j in self.junctions)
        return replace(self, axes=loops, junctions=junctions)

    @property
    def dense(self) -> bool:
        """Whether the destination is one gapless run of memory."""
        sizes = [axis.size for axis in self.axes]
        return all(axis.size == 1 or axis.dst_stride == math.prod(sizes[i + 1 :]) for i, axis in enumerate(self.axes))

    @property
    def dst_end(self) -> int:
        return self.dst_offset + 1 + sum((axis.size - 1) * axis.dst_stride for axis in self.axes)

    def steps(self) -> Iterator[Step]:
        return (step for axis in self.all_axes for step in axis.steps)

    def describe(self) -> str:
        """The structure, free of sizes: equal for transfers that the same kernels can serve."""
        notes = [
            f"sum of {self.dtype}" if self.sums else f"{self.itemsize}-byte elements",
            *([" to ".join(self.casts)] if self.casts else []),
            *(f"{kind} negated" for kind in self.negated),
            *(["in place"] if self.in_place else []),
            *(f"junction {i} is {_described(junction.axes)}" for i, junction in enumerate(self.junctions)),
        ]
        return f"{_described(self.axes)}, {', '.join(notes)}"

    @property
    def sizes(self) -> tuple[int, ...]:
        """The axes, then the terms in a sum. Their product is the work."""
        return (*(axis.size for axis in self.axes), max(1, self.most_terms))

    def key_fields(self) -> dict[str, Any]:
        """What a stored tuning result is for. Users' tables hold these names, and the words of `describe`."""
        junctions = [{"axes": list(map(_axis_fields, j.axes)), "offset": j.offset} for j in self.junctions]
        return {"axes": list(map(_axis_fields, self.axes)), "itemsize": self.itemsize} | _unless_default(
            summed_dtype=(self.dtype, None),
            fills=(self.fills, (0,)),
            src_offset=(self.src_offset, 0),
            dst_offset=(self.dst_offset, 0),
            src_span=(self.src_span, (0, 0)),
            in_place=(self.in_place, False),
            junctions=(junctions, []),
            casts=(self.casts, ()),
            summed_at=(self.summed_at, 0),
            negated=(self.negated, ()),
        )


def _described(axes: tuple[Axis, ...]) -> str:
    kinds = ("+".join(axis.rules) or ("copy" if axis.src_stride else "broadcast") for axis in axes)
    targets = ("" if axis.junction is None else f" to {axis.junction}" for axis in axes)
    return f"[{', '.join(map(str.__add__, kinds, targets))}]"


def _axis_fields(axis: Axis) -> dict[str, Any]:
    return {"size": axis.size, "dst_stride": axis.dst_stride, "src_stride": axis.src_stride} | _unless_default(
        steps=([_step_fields(step) for step in axis.steps], []), junction=(axis.junction, None)
    )


def _step_fields(step: Step) -> dict[str, Any]:
    return {"rule": step.rule, "size": step.size, "length": step.length} | _unless_default(
        start=(step.start, 0),
        stride=(step.stride, 1),
        layer=(step.layer, 0),
        pair=(step.pair, 0),
        window=(step.window, 0),
    )


def _unless_default(**fields: tuple[Any, Any]) -> dict[str, Any]:
    """Of (value, default) pairs. A field added later thus changes no key that is already stored."""
    return {name: value for name, (value, default) in fields.items() if value != default}
