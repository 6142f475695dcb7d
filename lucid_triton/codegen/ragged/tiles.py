"""What the table-driven kernels share: how threads cover a box of units, and the parameters that describe it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...maps import Layout, Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call
from ..indexing import decode
from ..occupancy import FULL_CARD, power_below
from ..program import Kernel, Parameter, grid_of
from ..writer import NARROW, Writer, cdiv

Numbers = dict[str, int]
_COALESCED = 64  # bytes that neighbouring threads should cover without a gap


def bound(kernel: Kernel, blocks: int, numbers: Mapping[str, int]) -> Kernel:
    """The kernel with its grid, and with the numbers that go by its parameters' names."""
    parameters = [
        Parameter(name, kind, numbers.get(name, old), divisor) for name, kind, old, divisor in kernel.parameters
    ]
    return Kernel(kernel.body, tuple(parameters), grid_of(blocks), kernel.warps, registers=kernel.registers)


def require_offered(config: Config, offered: Sequence[Config]) -> None:
    """These kernels take any block of a strategy that is on offer. Their sizes are data, and never compiled in."""
    if config.exact or all(config.strategy != other.strategy for other in offered):
        raise Unsupported(f"{config} cannot run this ragged op")


def layout_fields(layout: Layout) -> dict[str, Any]:
    return {"shape": layout.shape, "strides": layout.strides, "offset": layout.offset}


class Tiling(NamedTuple):
    """A unit is the `width` bytes that a thread moves at once. Its position is a point of a box with `rank` axes."""

    itemsize: int
    width: int
    rank: int
    walked: int | None  # this axis is cut into `steps` sections, and a thread takes its position in each
    steps: int
    positions: int  # in a block
    warps: int
    huge: bool  # coordinates and offsets take 64 bits
    cache: str = "default"  # as in `Config`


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


def blocks_for(strategy: str, units: int, width: int, copies: int = 1) -> list[Config]:
    """For `copies` of a box in one launch. First comes the block whose threads take most while the card stays full."""
    most = 4 if width == VECTOR else 8
    best = min(most, power_below(units // 16)) if units * copies >= most * FULL_CARD else 1
    return [Config(strategy, warps_for(cdiv(units, unroll)), unroll) for unroll in (best, 1, 2, 4, 8)]


def cover(
    sizes: Sequence[int], walkable: Iterable[int], itemsize: int, width: int, reach: int, config: Config
) -> Cover:
    """Spreads threads over a box. No offset, in bytes, is beyond `reach`.

    A thread takes its several units along a `walkable` axis where it can, to share index work.
    """
    units, unroll, warps = math.prod(sizes), config.unroll, config.warps
    sections, walked = list(sizes), None
    for axis in walkable if unroll > 1 else ():
        run = math.prod(sizes[axis + 1 :]) * width
        rounding = cdiv(_COALESCED // 2, run) if sizes[axis] * run % (_COALESCED // 2) == 0 else 1  # to whole sectors
        section = cdiv(sizes[axis], unroll * rounding) * rounding
        if section * run >= (_COALESCED if width >= 8 else _COALESCED // 4) and 3 * section * unroll <= 4 * sizes[axis]:
            sections[axis], walked = section, axis
            break
    steps, positions = 1 if walked is None else unroll, math.prod(sections)
    huge = max(reach // min(width, 4), 2 * units) > NARROW
    numbers = divisors("size", dict(enumerate(sections))) | {"positions": positions}
    if walked is not None:
        numbers |= {"section": sections[walked], "planes": sizes[walked]}
    per_block = config.threads * unroll // steps
    return Cover(Tiling(itemsize, width, len(sizes), walked, steps, per_block, warps, huge, config.cache), numbers)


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
        self,
        name: str,
        structure: str,
        tiling: Tiling,
        dtype: str | None = None,
        axes: Mapping[str, int] | None = None,
        fill: int = 0,
    ) -> None:
        self.name, self.tiling, self.transfer = name, tiling, Transfer((), tiling.itemsize, dtype, (fill,))
        own = dict(axes or {"position": tiling.positions})
        super().__init__(self.transfer, Config(name, tiling.warps, cache=tiling.cache), 0)
        self._structure, self.huge, self.far = structure, tiling.huge, tiling.huge
        self.integer, self.unsigned = ("tl.int64", "tl.uint64") if tiling.huge else ("tl.int32", "tl.uint32")
        self.word = tiling.itemsize if dtype else elements.word_size(self.transfer, tiling.width)
        self.pointee, self.lanes = elements.pointee(self.transfer, self.word), tiling.width // self.word
        own = ({"step": tiling.steps} if tiling.steps > 1 else {}) | own
        self.axes = own | {"lane": self.lanes}
        self.lane = self.let("lane", self.on("lane", arange(self.lanes)))
        self.ahead = ZERO

    def parameter(self, name: str, value: int = 1, kind: str | None = None) -> Expr:
        return super().parameter(name, value if kind else 1, kind or ("i64" if self.huge else "i32"))

    def quotient(self, n: Expr, name: str, divisor: int) -> Expr:
        """Doubling `n` leaves room in the magic number for a divisor of 1, which here needs no kernel of its own."""
        if self.huge:
            return n // self.parameter(name)
        return call("divide", 2 * n, self.parameter(f"{name}_magic", kind="u32"), self.parameter(f"{name}_shift"))

    def load_tile(self, pointer: Expr, mask: Expr, other: Expr | None = None) -> Expr:
        return (self.load_steps if len(self.axes) > 2 else self.load)(pointer, mask, other)

    def store_tile(self, pointer: Expr, value: Expr, mask: Expr) -> None:
        (self.store_steps if len(self.axes) > 2 else self.store)(pointer, value, mask)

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
            self.comment(f"Each thread keeps its position through {tiling.steps} sections of axis {tiling.walked}.")
            self.ahead = self.let("ahead", self.on("step", arange(tiling.steps)) * self.parameter("section"))
        return coordinates, live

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

    def written(self, method: str) -> Kernel:
        return self.finish(self.name, method, 1)


def offset(start: Expr, coordinates: Mapping[int, Expr], strides: Mapping[int, Expr]) -> Expr:
    return sum((i * strides[axis] for axis, i in coordinates.items()), start)
