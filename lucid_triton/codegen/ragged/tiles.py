"""What the table-driven kernels share: how threads cover a box of units, and the parameters that describe it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...maps import Transfer
from .. import Config, Kernel, elements
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call
from ..indexing import decode
from ..occupancy import FULL_CARD, power_below
from ..writer import NARROW, Writer, cdiv

Numbers = dict[str, int]
_COALESCED = 64  # bytes that neighbouring threads should cover without a gap


class Launch(NamedTuple):
    kernel: Kernel
    config: Config
    blocks: int
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, written: tuple[Kernel, Config], blocks: int, numbers: Mapping[str, int]) -> "Launch":
        if blocks >= 2**31:
            raise ValueError(f"the result is too large: it needs {blocks} thread blocks, and a launch has 2^31 - 1")
        return cls(*written, blocks, tuple(numbers[p.name] for p in written[0].parameters if p.type[0] != "*"))


class Tiling(NamedTuple):
    """A unit is the `width` bytes that a thread moves at once. Its position is a point of a box with `rank` axes."""

    itemsize: int
    width: int
    rank: int
    walked: int | None  # this axis is cut into `steps` slabs, and a thread takes its position in each
    steps: int
    positions: int  # in a block
    warps: int
    huge: bool  # coordinates and offsets take 64 bits
    mirrored: bool = False  # the compiler spreads threads along a tile's first axis, not its last


class Cover(NamedTuple):
    tiling: Tiling
    numbers: Numbers

    @property
    def blocks(self) -> int:
        return cdiv(self.numbers["positions"], self.tiling.positions)


def carrier(itemsize: int, width: int) -> int:
    """The element size for a kernel that only moves units, so that small elements share one kernel."""
    return max(itemsize, min(width, 4))


def warps_for(threads: int) -> int:
    """The most warps in a block, up to 4, that leave at most one thread in eight of the blocks without work."""
    return next((warps for warps in (4, 2) if 7 * (-threads % (32 * warps)) <= threads), 1)


def cover(
    sizes: Sequence[int], walkable: Iterable[int], itemsize: int, width: int, reach: int, copies: int = 1
) -> Cover:
    """Spreads threads over a box, `copies` of which are in one launch. No offset, in bytes, is beyond `reach`.

    A thread takes several units if the card stays full: along a `walkable` axis where it can, to share index work.
    """
    units, most = math.prod(sizes), 4 if width == VECTOR else 8
    unroll = min(most, power_below(units // 16)) if units * copies >= most * FULL_CARD else 1
    slabs, walked = list(sizes), None
    for axis in walkable if unroll > 1 else ():
        run = math.prod(sizes[axis + 1 :]) * width
        rounding = cdiv(_COALESCED // 2, run)  # to whole sectors
        slab = cdiv(sizes[axis], unroll * rounding) * rounding
        if slab * run >= _COALESCED and 3 * slab * unroll <= 4 * sizes[axis]:
            slabs[axis], walked = slab, axis
            break
    steps, positions = 1 if walked is None else unroll, math.prod(slabs)
    warps = warps_for(cdiv(positions * steps, unroll))
    huge = max(reach // min(width, 4), 2 * units) > NARROW
    numbers = divisors("size", dict(enumerate(slabs))) | {"positions": positions}
    if walked is not None:
        numbers |= {"slab": slabs[walked], "planes": sizes[walked]}
    return Cover(Tiling(itemsize, width, len(sizes), walked, steps, 32 * warps * unroll // steps, warps, huge), numbers)


def divisors(prefix: str, sizes: Mapping[int, int] | Mapping[str, int]) -> Numbers:
    """The parameters with which `TileWriter.divmod` divides by each of these."""
    numbers: Numbers = {}
    for key, size in sizes.items():
        name, shift = f"{prefix}{key}", (size - 1).bit_length()
        numbers |= {name: size, f"{name}_magic": cdiv(1 << 31 + shift, size), f"{name}_shift": shift}
    return numbers


def named(prefix: str, values: Iterable[int]) -> Numbers:
    return {f"{prefix}{axis}": value for axis, value in enumerate(values)}


class TileWriter(Writer):
    """Writes a kernel whose parameters get their values later. Tiles have the named `axes`, with lanes innermost."""

    def __init__(
        self, name: str, structure: str, tiling: Tiling, dtype: str | None = None, axes: Mapping[str, int] | None = None
    ) -> None:
        self.name, self.tiling, self.transfer = name, tiling, Transfer((), tiling.itemsize, dtype)
        own = dict(axes or {"position": tiling.positions})
        unroll = max(1, tiling.steps * math.prod(own.values()) // (32 * tiling.warps))
        super().__init__(self.transfer, Config(name, tiling.warps, unroll, tiling.width, own.get("seat", 1)), 0)
        self._structure, self.huge, self.far = structure, tiling.huge, tiling.huge
        self.integer, self.unsigned = ("tl.int64", "tl.uint64") if tiling.huge else ("tl.int32", "tl.uint32")
        self.word = tiling.itemsize if dtype else elements.word_size(self.transfer, tiling.width)
        self.pointee, self.lanes = elements.pointee(self.transfer, self.word), tiling.width // self.word
        own = ({"step": tiling.steps} if tiling.steps > 1 else {}) | own
        self.axes = dict(reversed(own.items()) if tiling.mirrored else own.items()) | {"lane": self.lanes}
        self.lane = self.let("lane", self.on("lane", arange(self.lanes)))
        self.ahead = ZERO

    def parameter(self, name: str, value: int = 1, kind: str | None = None) -> Expr:
        return super().parameter(name, 1, kind or ("i64" if self.huge else "i32"))

    def quotient(self, n: Expr, name: str, divisor: int) -> Expr:
        """Doubling `n` leaves room in the magic number for a divisor of 1, which here needs no kernel of its own."""
        if self.huge:
            return n // self.parameter(name)
        return call("divide", 2 * n, self.parameter(f"{name}_magic", kind="u32"), self.parameter(f"{name}_shift"))

    def on(self, axis: str, vector: Expr) -> Expr:
        return vector.along(list(self.axes).index(axis), len(self.axes))

    def across(self, axis: str, vector: Expr) -> Expr:
        """`on`, for a tile without its lanes."""
        return vector.along(list(self.axes).index(axis), len(self.axes) - 1)

    def locate(self, block: Expr) -> tuple[dict[int, Expr], Expr]:
        """The coordinates of a block's positions, and which of those exist."""
        tiling = self.tiling
        index = self.let("index", block * tiling.positions + arange(tiling.positions))
        live = self.let("live", index < self.parameter("positions"))
        coordinates = decode(self, index, dict.fromkeys(range(tiling.rank), 1))
        if tiling.walked is not None:
            self.comment(f"Each thread keeps its position through {tiling.steps} slabs of axis {tiling.walked}.")
            self.ahead = self.let("ahead", self.on("step", arange(tiling.steps)) * self.parameter("slab"))
        return coordinates, live

    def locate_within(self, block: Expr, sizes: Sequence[Expr]) -> tuple[Expr, dict[int, Expr], Expr]:
        """`locate` in a box that only the kernel knows, after the flat index. A block beyond the box ends here."""
        self.comment("The grid is sized for the largest tensor.")
        count = self.let("count", math.prod(sizes[1:], start=sizes[0]))  # type: ignore[call-overload]
        with self.block(f"if {block * self.tiling.positions >= count}"):
            self.line("return")
        index = rest = self.let("index", block * self.tiling.positions + arange(self.tiling.positions))
        coordinates = {}
        for axis in range(len(sizes) - 1, 0, -1):
            above = self.let(f"above{axis}", (rest.to(self.unsigned) // sizes[axis].to(self.unsigned)).to(self.integer))
            rest, coordinates[axis] = above, self.let(f"i{axis}", rest - above * sizes[axis])
        return index, {0: rest} | coordinates, self.let("live", index < count)

    def existing(self, coordinates: Mapping[int, Expr], live: Expr) -> Expr:
        """The mask of the tile's units that lie in the box."""
        mask, walked = self.on("position", live), self.tiling.walked
        if walked is not None:
            mask &= self.ahead + self.on("position", coordinates[walked]) < self.parameter("planes")
        return self.let("valid", mask)

    def strides(self, side: str) -> dict[int, Expr]:
        return {axis: self.parameter(f"{side}_stride{axis}") for axis in range(self.tiling.rank)}

    def address(self, pointer: Expr, offset: Expr, strides: Mapping[int, Expr]) -> Expr:
        """The tile's addresses, from each position's `offset` in units."""
        if self.tiling.walked is not None:
            pointer += self.ahead * strides[self.tiling.walked] * self.lanes
        return pointer + self.on("position", offset * self.lanes) + self.lane

    def written(self, method: str) -> tuple[Kernel, Config]:
        return self.finish(self.name, method, 1), self.config


def offset(start: Expr, coordinates: Mapping[int, Expr], strides: Mapping[int, Expr]) -> Expr:
    return sum((i * strides[axis] for axis, i in coordinates.items()), start)
