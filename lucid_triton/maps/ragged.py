"""The joins whose index is a table of data, and so cannot be stages of an index map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .index_map import IndexMap
from .stages import Number, Shape

UNKNOWN = -1  # the length of a repeated axis, until its counts have been added up


class PerElement:
    """A caller's counts, one for each element, on their way to the engine. They are data and not an argument."""

    def __init__(self, given: Any, total: int | None = None) -> None:
        self.given = given  # in a plan, the engine's own checked copy
        self.total = total  # their sum, if it is known or promised


@dataclass(frozen=True)
class RepeatEach:
    """Repeats each element of `axis`, or of the flattened input, by its own count. Transposed, it sums the copies."""

    axis: int | None
    counts: PerElement

    def length(self, shape: Shape) -> int:
        """How many counts an input of this shape takes."""
        return math.prod(shape) if self.axis is None else shape[self.axis]

    def result(self, inputs: Sequence[IndexMap]) -> IndexMap:
        total = UNKNOWN if self.counts.total is None else self.counts.total
        return IndexMap.identity(resized(inputs[0].shape, self.axis, total), inputs[0].dtype)


@dataclass(frozen=True)
class PaddedStack:
    """Puts the inputs into equal slots along a new first axis. Transposed, it cuts them out again."""

    slot: Shape
    align: str
    fill: Number = 0

    def result(self, inputs: Sequence[IndexMap]) -> IndexMap:
        return IndexMap.identity((len(inputs), *self.slot), inputs[0].dtype)


def resized(shape: Sequence[int], axis: int | None, size: int) -> Shape:
    """The shape with this size on `axis`; or, with no axis, flat."""
    return (size,) if axis is None else (*shape[:axis], size, *shape[axis + 1 :])
