"""Arithmetic on shapes and strides, which count in elements."""

import itertools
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
    """The strides that `clone` gives a view with these."""
    plain = not isinstance(sum(shape) + sum(strides), torch.SymInt) and all(size > 1 for size in shape)
    if plain and all(outer > inner > 0 for outer, inner in itertools.pairwise(strides)):
        return dense_strides(shape)
    return torch.empty_strided(shape, strides, device="meta").clone().stride()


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
