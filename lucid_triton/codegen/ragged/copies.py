"""Kernels whose threads follow the elements of a repeat and visit their copies, to add them up or to write them.

A config's `unroll` is the positions that a thread takes, and `tile` the copies that it visits in one turn. Where a
strategy's name ends in `_adjacent` or `_shared`, threads share an element's copies, and `unroll` is each one's share.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...base.gpus import LINE, SECTOR
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, Value, arange, call
from ..occupancy import FULL_CARD, power_below
from ..program import Kernel
from ..writer import NARROW, cdiv
from .boxes import Box
from .table import Lookup, Table
from .tiles import Numbers, TileWriter, Tiling, bound, offset

LONG = 24  # the mean count from which threads can share an element's copies and still each have a few
_SHARED = 16  # positions in a block whose threads share copies: half a warp visits each copy without a gap
_BLOCK_BYTES = 2048  # a block should move these at least, or the card cannot start blocks fast enough


class Visits(NamedTuple):
    tiling: Tiling
    axis: int
    dtype: str | None  # that is summed
    wide: bool
    copies: int  # of one element, in a tile
    sharers: int  # neighbouring threads that take neighbouring copies
    steps: tuple[int, int] | None  # from one copy to the next in the source and the destination, if compiled in


def configs(name: str, box: Box, mean: int, loads: bool) -> list[Config]:
    """A block loops to its longest count, so it is small. Each turn that `loads` waits for DRAM, so those are few."""
    units, narrow = math.prod(box.sizes), box.row_bytes < 32
    copies, most = min(4, power_below(2 * mean)) if loads else 1, min(8, 64 // box.width)
    if (
        box.axis == 0 and box.width == VECTOR
    ):  # a thread's positions then lie along the row, whose parts should be lines
        most = min(most, power_below(box.row_bytes // LINE))
    alone = []
    for unroll in (min(most, power_below(units // FULL_CARD)), 1, 2, 4):
        warps = min(4, power_below(cdiv(_BLOCK_BYTES, 16 * unroll * box.width * (mean + 1))))
        alone.append(Config(name, warps, unroll, tile=copies))
    if mean < LONG:
        return alone
    if narrow:
        # Fewer sharers leave fewer loads masked. With the row's own threads, they should still cover a sector or so.
        fewer = max(2, power_below(SECTOR // box.row_bytes)) if loads else 32
        sharers = min(32, max(min(fewer, power_below(mean // 8)), power_below(mean // 32)))
        warps = 1 if mean >= 512 else 2 if loads else 4
        return [Config(f"{name}_adjacent", warps, n, tile=sharers) for n in (16 if loads else 4, 2, 4, 8)] + alone
    shared = [Config(f"{name}_shared", 4, unroll) for unroll in (4, 2, 8)]
    return shared + alone if units < 4 * FULL_CARD else alone + shared


def arrange(box: Box, dtype: str | None, table: Table, config: Config) -> tuple[Visits, Numbers]:
    adjacent, shared = config.strategy.endswith("_adjacent"), config.strategy.endswith("_shared")
    tiling, numbers = box.cover(config, walks=not adjacent and not shared)
    sharers, copies, positions = 1, config.tile, tiling.positions
    if adjacent:
        if not 1 < config.tile <= config.threads:
            raise Unsupported(f"{config.tile} of a block's {config.threads} threads cannot share an element")
        sharers, copies, positions = config.tile, config.tile * config.unroll, config.threads // config.tile
    elif shared:
        copies, positions = config.threads * config.unroll // _SHARED, _SHARED
    huge = tiling.huge or table.wide or box.reach // min(box.itemsize, 4) > NARROW  # sums are addressed by element
    # With a constant step, all of a thread's copies share one address, and many loads fit in its registers.
    _, src, dst = box.loops[box.axis]
    steps = (src, dst) if adjacent and max(src, dst) * box.width <= SECTOR else None
    visits = Visits(
        tiling._replace(huge=huge, positions=positions), box.axis, dtype, table.wide, copies, sharers, steps
    )
    return visits, numbers | box.numbers | table.numbers


def launched(kernel: Kernel, visits: Visits, numbers: Numbers) -> Kernel:
    return bound(kernel, cdiv(numbers["positions"], visits.tiling.positions), numbers)


class Visitor:
    """Writes what these kernels have in common."""

    def __init__(self, name: str, structure: str, visits: Visits) -> None:
        tiling, self.axis, dtype, wide, self.copies, self.sharers, self.steps = visits
        axes = {"copy": self.copies // self.sharers, "position": tiling.positions, "sharer": self.sharers}
        axes = {axis: size for axis, size in axes.items() if size > 1 or axis == "position"}
        self.spread = [axis for axis in axes if axis != "position"]  # the axes along which an element's copies lie
        self.w = w = TileWriter(name, structure, tiling, dtype, axes)
        self.pointers = {side: w.pointer(side, w.pointee) for side in ("src", "dst")}
        self.lookup = Lookup(w, wide)
        self.coordinates, self.live = w.locate(w.block_id())
        self.valid = w.existing(self.coordinates, self.live)

    def bounds(self) -> tuple[Expr, Expr]:
        """Where the copies of each position's element begin and end."""
        element, w = self.coordinates[self.axis], self.w
        begin = w.let("begin", self.lookup.offset(element, self.live))
        return begin, w.let("end", self.lookup.offset(element + 1, self.live))

    def address(self, side: str, coordinate: Expr) -> Expr:
        """Of each position in one buffer, with this coordinate on the axis that repeats."""
        w, strides = self.w, self.w.strides(side)
        start = ZERO if side == "scratch" else w.parameter(f"{side}_offset")
        here = w.let(f"{side}_here", offset(start, self.coordinates | {self.axis: coordinate}, strides))
        return w.address(self.pointers[side], here, strides)

    def turns(self, count: Expr) -> Iterator[tuple[list[Expr], Expr]]:
        """Yields once, inside a loop to the block's largest `count`: the numbers of a turn's copies, and their mask.

        The numbers are the sum of the parts in a list. With constant steps, the last part is a constant of its own.
        """
        w = self.w
        with w.loop("turn", call("range", 0, call("tl.max", count), self.copies)) as turn:
            ahead = {axis: w.on(axis, arange(w.axes[axis])) for axis in self.spread}
            later, sharer = ahead.get("copy", ZERO) * self.sharers, ahead.get("sharer", ZERO)
            if self.steps:
                k = w.let("k", turn + sharer)
                yield [k, later], self.valid & (w.on("position", count) - k > later)
            else:
                k = w.let("k", turn + later + sharer)
                yield [k], self.valid & (k < w.on("position", count))

    def moved(self, address: Expr, side: str, parts: Sequence[Expr]) -> Expr:
        """`address`, as many copies on as `parts` add up to."""
        return sum((part * self.step(side) for part in parts), address)

    def step(self, side: str) -> Value:
        """From one copy to the next."""
        if self.steps and side != "scratch":
            return self.steps[side == "dst"] * self.w.lanes
        return self.w.strides(side)[self.axis] * self.w.lanes
