"""The two tensors of a repeat as one box of units, with as few axes and as wide units as their layouts allow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...maps import Layout
from ...maps.layouts import merged_axes
from ..config import Config
from ..elements import VECTOR
from .tiles import Cover, Numbers, cover, named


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
    def of(cls, src: Layout, dst: Layout, axis: int, itemsize: int) -> "Box":
        loops = [Loop(*each) for each in zip(dst.shape, src.strides, dst.strides, strict=True)]
        outer, inner = merged(loops[:axis]), merged(loops[axis + 1 :])
        if src.shape[axis] == 1:
            loops[axis] = loops[axis]._replace(src=0)
        loops, width = [*outer, loops[axis], *inner], itemsize
        if inner and inner[-1][1:] == (1, 1):
            step = math.gcd(inner[-1].size, *(stride for loop in loops[:-1] for stride in loop[1:]))
            width = math.gcd(VECTOR, itemsize * math.gcd(step, src.offset, dst.offset))
            count = width // itemsize
            loops = [Loop(n, s // count, d // count) for n, s, d in loops[:-1]] + [Loop(inner[-1].size // count, 1, 1)]
        src_offset, dst_offset = (layout.offset * itemsize // width for layout in (src, dst))
        return cls(
            tuple(loops), len(outer), itemsize, width, src_offset, dst_offset, max(src.span[1], dst.span[1]) * itemsize
        )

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

    def cover(self, config: Config, walks: bool = True) -> Cover:
        walkable = [axis for axis in range(len(self.loops)) if axis != self.axis and walks]
        return cover(self.sizes, walkable, self.itemsize, self.width, self.reach, config)


def merged(loops: Sequence[Loop]) -> list[Loop]:
    """Without loops of one turn, and with neighbours joined where both sides run straight on."""
    return [Loop(*loop) for loop in merged_axes(loops)]


def flattened(layout: Layout) -> tuple[Layout, list[Loop]]:
    """The layout with one axis. If no stride can do that, it counts elements, and the loops say where each lies."""
    loops = merged([Loop(size, stride, stride) for size, stride in zip(layout.shape, layout.strides, strict=True)])
    size = math.prod(layout.shape)
    if len(loops) <= 1:
        return Layout((size,), (loops[0].src if loops else 0,), layout.offset), []
    return Layout((size,), (1,), layout.offset), loops


def describe(rank: int, axis: int, rule: str) -> str:
    return f"[{', '.join(rule if i == axis else 'copy' for i in range(rank))}]"
