"""A map bound to memory: everything that a kernel, or the CPU executor, needs to know."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from .steps import Step

Digits = tuple[tuple[int, int], ...]  # (size, stride) of each axis, outermost first


@dataclass(frozen=True)
class Axis:
    """One loop over the destination. `steps` take its coordinate to the source's, destination side first."""

    size: int
    dst_stride: int
    src_stride: int
    steps: tuple[Step, ...] = ()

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
    # A tensor that no strides can view in the map's shape is addressed as if contiguous, then through these.
    src_digits: Digits = ()
    dst_digits: Digits = ()
    src_skew: int = 0  # with digits: where the tensor's first element lies
    dst_skew: int = 0
    casts: tuple[str, ...] = ()  # the dtypes that a value takes in turn, from the source's to the destination's
    summed_at: int = 0  # which of `casts` is summed

    @property
    def sums(self) -> bool:
        return self.dtype is not None

    @property
    def dst_itemsize(self) -> int:
        """Fills are bits of the destination's dtype, and so have this size."""
        return getattr(torch, self.casts[-1]).itemsize if self.casts else self.itemsize

    @cached_property
    def size(self) -> int:
        """Elements written."""
        return math.prod(axis.size for axis in self.axes)

    @cached_property
    def most_terms(self) -> int:
        return math.prod(step.most_terms for step in self.steps())

    @property
    def strided(self) -> bool:
        return not self.src_digits and not self.dst_digits

    @property
    def dense(self) -> bool:
        """Whether the destination is one gapless run of memory."""
        sizes = [axis.size for axis in self.axes]
        return self.strided and all(
            axis.size == 1 or axis.dst_stride == math.prod(sizes[i + 1 :]) for i, axis in enumerate(self.axes)
        )

    @property
    def dst_end(self) -> int:
        loops = self.dst_digits or [(axis.size, axis.dst_stride) for axis in self.axes]
        return self.dst_skew + self.dst_offset + 1 + sum((size - 1) * stride for size, stride in loops)

    def steps(self) -> Iterator[Step]:
        return (step for axis in self.axes for step in axis.steps)

    def describe(self) -> str:
        """The structure, free of sizes: equal for transfers that the same kernels can serve."""
        kinds = ("+".join(a.rules) or ("copy" if a.src_stride else "broadcast") for a in self.axes)
        notes = [
            f"sum of {self.dtype}" if self.sums else f"{self.itemsize}-byte elements",
            *([" to ".join(self.casts)] if self.casts else []),
            *(["in place"] if self.in_place else []),
            *([] if self.strided else ["unravelled"]),
        ]
        return f"[{', '.join(kinds)}], {', '.join(notes)}"

    @property
    def sizes(self) -> tuple[int, ...]:
        """The axes, then the terms in a sum. Their product is the work."""
        return (*(axis.size for axis in self.axes), max(1, self.most_terms))

    def key_fields(self) -> dict[str, Any]:
        """What a stored tuning result is for. Users' tables hold these names, and the words of `describe`."""
        axes = [
            {"size": axis.size, "dst_stride": axis.dst_stride, "src_stride": axis.src_stride}
            | _unless_default(steps=([_step_fields(step) for step in axis.steps], []))
            for axis in self.axes
        ]
        return {"axes": axes, "itemsize": self.itemsize} | _unless_default(
            summed_dtype=(self.dtype, None),
            fills=(self.fills, (0,)),
            src_offset=(self.src_offset, 0),
            dst_offset=(self.dst_offset, 0),
            src_span=(self.src_span, (0, 0)),
            in_place=(self.in_place, False),
            src_layout=(self.src_digits, ()),
            dst_layout=(self.dst_digits, ()),
            src_start=(self.src_skew, 0),
            dst_start=(self.dst_skew, 0),
        )


def _step_fields(step: Step) -> dict[str, Any]:
    return {"rule": step.rule, "size": step.size, "length": step.length} | _unless_default(
        start=(step.start, 0), stride=(step.stride, 1), layer=(step.layer, 0), pair=(step.pair, 0)
    )


def _unless_default(**fields: tuple[Any, Any]) -> dict[str, Any]:
    """Of (value, default) pairs. A field added later thus changes no key that is already stored."""
    return {name: value for name, (value, default) in fields.items() if value != default}
