"""The two tensors of a repeat as one box of units, with as few axes and as wide units as their layouts allow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...maps.transfer import Digits
from ..elements import VECTOR
from .tiles import Cover, Numbers, cover, named


class View(NamedTuple):
    """A tensor's layout. `skew` is how many bytes its first element lies past a multiple of 16."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    skew: int = 0

    @property
    def span(self) -> int:
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


class Loop(NamedTuple):
    size: int
    src: int
    dst: int


class Box(NamedTuple):
    """Sizes are the destination's. Sizes, strides and offsets are in units."""

    loops: tuple[Loop, ...]
    axis: int  # the one that repeats
    itemsize: int
    width: int
    src_offset: int
    dst_offset: int
    reach: int  # in bytes

    @classmethod
    def of(cls, src: View, dst: View, axis: int, itemsize: int) -> "Box":
        loops = [Loop(*each) for each in zip(dst.shape, src.strides, dst.strides, strict=True)]
        outer, inner = merged(loops[:axis]), merged(loops[axis + 1 :])
        if src.shape[axis] == 1:
            loops[axis] = loops[axis]._replace(src=0)
        loops, width = [*outer, loops[axis], *inner], itemsize
        if inner and inner[-1][1:] == (1, 1):
            step = math.gcd(inner[-1].size, *(stride for loop in loops[:-1] for stride in loop[1:]))
            width = math.gcd(VECTOR, step * itemsize, src.skew, dst.skew)
            count = width // itemsize
            loops = [Loop(n, s // count, d // count) for n, s, d in loops[:-1]] + [Loop(inner[-1].size // count, 1, 1)]
        reach = max(src.span, dst.span) * itemsize
        return cls(tuple(loops), len(outer), itemsize, width, src.skew // width, dst.skew // width, reach)

    @property
    def sizes(self) -> list[int]:
        return [loop.size for loop in self.loops]

    @property
    def row_bytes(self) -> int:
        """What lies inside the axis that repeats."""
        return math.prod(self.sizes[self.axis + 1 :]) * self.width

    @property
    def numbers(self) -> Numbers:
        _, src, dst = zip(*self.loops, strict=True)
        offsets = {"src_offset": self.src_offset, "dst_offset": self.dst_offset}
        return named("src_stride", src) | named("dst_stride", dst) | offsets

    def cover(self, walks: bool = True) -> Cover:
        walkable = [axis for axis in range(len(self.loops)) if axis != self.axis and walks]
        return cover(self.sizes, walkable, self.itemsize, self.width, self.reach)


def merged(loops: Sequence[Loop]) -> list[Loop]:
    """Without loops of one turn, and with neighbours joined where both sides run straight on."""
    kept: list[Loop] = []
    for loop in loops:
        if kept and loop.size > 1 and kept[-1][1:] == (loop.size * loop.src, loop.size * loop.dst):
            kept[-1] = loop._replace(size=kept[-1].size * loop.size)
        elif loop.size > 1:
            kept.append(loop)
    return kept


def flattened(view: View) -> tuple[View, Digits]:
    """The view with one axis. If no stride can do that, the digits say where each element lies."""
    loops = merged([Loop(size, stride, stride) for size, stride in zip(view.shape, view.strides, strict=True)])
    size = math.prod(view.shape)
    if len(loops) <= 1:
        return View((size,), (loops[0].src if loops else 0,), view.skew), ()
    return View((size,), (1,), view.skew), tuple(loop[:2] for loop in loops)


def describe(rank: int, axis: int, rule: str) -> str:
    return f"[{', '.join(rule if i == axis else 'copy' for i in range(rank))}]"
