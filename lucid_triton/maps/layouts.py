"""Arithmetic on shapes and strides, which count in elements."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .stages import Shape


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie. `offset` is the first one's distance, in elements, from the pointer passed."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def span(self) -> tuple[int, int]:
        return self.offset, self.offset + extent(self.shape, self.strides)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How much memory a tensor lies in, from its first element to its last."""
    return 0 if 0 in shape else 1 + sum(map(operator.mul, shape, strides)) - sum(strides)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from outermost to innermost in memory."""
    step: Any = 1  # symbolic under tracing
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        size: Any = shape[axis]
        strides[axis], step = step, step * (torch.sym_max(size, 1) if isinstance(size, torch.SymInt) else size or 1)
    return tuple(strides)


def cloned_strides(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """The strides that `clone` gives a view with these. Asking torch ties a template to the sizes, so it comes last."""
    if isinstance(sum(shape) + sum(strides), torch.SymInt) or 0 in shape or 0 in strides:
        return torch.empty_strided(shape, strides, device="meta").clone().stride()
    inner_first: list[int] = []
    for axis in reversed(range(len(shape))):  # by stride and then by length, in a way that torch's compiler can follow
        place = len(inner_first)
        while place and _is_inside(axis, inner_first[place - 1], shape, strides):
            place -= 1
        inner_first.insert(place, axis)
    dense = dense_strides(shape, inner_first[::-1])
    has_gaps = [axis for axis in inner_first if dense[axis] != strides[axis] and shape[axis] != 1]
    return dense if has_gaps else tuple(strides)


def _is_inside(axis: int, other: int, shape: Sequence[int], strides: Sequence[int]) -> bool:
    return strides[axis] < strides[other] or (strides[axis] == strides[other] and shape[axis] < shape[other])


def inverse_order(order: Sequence[int]) -> Shape:
    """The permutation that undoes this one."""
    return tuple(order.index(axis) for axis in range(len(order)))


def channels_last_order(rank: int) -> Shape:
    """The axes from outermost to innermost in memory."""
    return (0, *range(2, rank), 1)


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether torch would say so, which it also does of views with gaps."""
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = 0
    for axis in reversed(channels_last_order(len(shape))):
        if shape[axis] == 0 or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def merged_axes(axes: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """The fewest axes that visit the same elements in the same order. Each is a size, then a stride in each tensor."""
    kept: list[tuple[int, ...]] = []
    for size, *strides in axes:
        if size == 1:
            continue
        if kept and kept[-1][1:] == tuple([size * stride for stride in strides]):
            size *= kept.pop()[0]
        kept.append((size, *strides))
    return kept
