"""The linear maps whose index is a table of data, and so cannot be stages of an index map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .index_map import Number, Shape


class PerElement:
    """A caller's counts, one for each element, on their way to the engine. They are data and not an argument."""

    def __init__(self, given: Any, total: int | None = None) -> None:
        self.given = given  # the engine replaces them with its own checked copy
        self.total = total  # their sum, if the caller has promised it


@dataclass(frozen=True, eq=False)
class RepeatEach:
    """Repeats each element of `axis`, or of the flattened input, by its own count. Transposed, it sums the copies."""

    input_shape: Shape
    axis: int | None
    counts: PerElement
    transposed: bool = False

    @property
    def length(self) -> int:
        return math.prod(self.input_shape) if self.axis is None else self.input_shape[self.axis]

    @property
    def transpose(self) -> "RepeatEach":
        return replace(self, transposed=not self.transposed)

    @property
    def parts(self) -> tuple["RepeatEach", ...]:
        return (self,)


@dataclass(frozen=True, eq=False)
class PaddedStack:
    """Puts tensors of these shapes into equal slots along a new first axis. Transposed, it cuts them out again."""

    shapes: Sequence[Shape]
    slot: Shape
    align: str
    fill: Number = 0
    transposed: bool = False

    @property
    def transpose(self) -> "PaddedStack":
        return replace(self, fill=0, transposed=not self.transposed)

    @property
    def parts(self) -> tuple["PaddedStack", ...]:
        return (self,)


def resized(shape: Sequence[int], axis: int | None, size: int) -> Shape:
    """The shape with this size on `axis`; or, with no axis, flat."""
    return (size,) if axis is None else (*shape[:axis], size, *shape[axis + 1 :])
