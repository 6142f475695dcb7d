"""How a new result lies in memory."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from .layouts import channels_last_order, cloned_strides, dense_strides, is_channels_last
from .stages import Shape


class Format(NamedTuple):
    """A result is always dense. This says in which order its axes lie, from outermost to innermost.

    | `rule` | The order |
    |---|---|
    | `fixed` | `order`, or else contiguous |
    | `keep_channels_last` | `order`, or else channels-last, if every source is channels-last. Otherwise contiguous |
    | `keep_order` | The first source's, as `clone` gives |
    """

    rule: Literal["fixed", "keep_channels_last", "keep_order"]
    order: Shape | None = None

    def strides(
        self, shape: Shape, sources: Sequence[Any], channels_last: Callable[..., bool] = is_channels_last
    ) -> Shape:
        """Of a result of `shape`. Each source has a `shape` and `strides`, which `channels_last` judges."""
        if self.rule == "fixed":
            return dense_strides(shape, self.order)
        if self.rule == "keep_order":
            return cloned_strides(shape, sources[0].strides)
        for source in sources:
            if len(source.shape) not in (4, 5) or not channels_last(source.shape, source.strides):
                return dense_strides(shape)
        return dense_strides(shape, self.order or channels_last_order(len(shape)))

    def batched(self) -> "Format":
        """For a new first axis, which lies outermost."""
        if self.rule != "fixed" or self.order is None:
            return CONTIGUOUS
        return Format("fixed", (0, *[axis + 1 for axis in self.order]))


CONTIGUOUS = Format("fixed")
KEEP_CHANNELS_LAST = Format("keep_channels_last")
KEEP_ORDER = Format("keep_order")


def channels_last(rank: int) -> Format:
    return Format("fixed", channels_last_order(rank))
