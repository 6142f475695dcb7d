"""The forward kernels of a repeat with a count per element.

Where the counts are known to be even, threads follow the input and store each element's copies, with no search.
Otherwise they follow the output, so that no count can overload one.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from ...base.caches import cached
from ...base.gpus import H100, SECTOR, Gpu
from ...maps import Layout
from ..config import Config
from ..elements import VECTOR
from ..expr import Expr, arange, call, minimum, where
from ..indexing import decode
from ..program import Kernel, Program
from ..writer import NARROW, cdiv
from . import copies, shifting
from .boxes import Box, Loop, describe, flattened
from .table import Lookup, Table
from .tiles import (
    TileWriter,
    Tiling,
    blocks_for,
    bound,
    carrier,
    divisors,
    layout_fields,
    named,
    offset,
    require_offered,
)

_RUN = 256  # the mean count from which a block meets only a few elements
_MANY_ROWS = 8  # that hide the cost of a table that can be searched


def scatters(dst: Layout, axis: int | None, itemsize: int, mean: int) -> bool:
    """Whether threads that follow the input would store a few bytes of each sector, in many rows that share a table."""
    if axis is None or mean >= copies.LONG:
        return False
    rows = math.prod(size for size, stride in zip(dst.shape, dst.strides, strict=True) if stride > dst.strides[axis])
    return dst.strides[axis] * itemsize < SECTOR and rows >= _MANY_ROWS


@dataclass(frozen=True)
class Expansion:
    """With no `axis`, the source is read as if flattened."""

    src: Layout
    dst: Layout
    axis: int | None
    itemsize: int
    table: Table
    even: bool = False  # no count is far above the mean

    @cached
    def _view(self) -> tuple[Box, list[Loop]]:
        """The box, and the source's loops if no stride flattens it."""
        src, loops = flattened(self.src) if self.axis is None else (self.src, [])
        box = Box.of(src, self.dst, self.axis or 0, self.itemsize)
        reach = max(box.reach, self.src.span[1] * self.itemsize, VECTOR * self.table.entries)
        return box._replace(reach=reach, itemsize=carrier(self.itemsize, box.width)), loops

    @cached
    def _elements(self) -> Box:
        """The box of the input's elements."""
        box = Box.of(self.dst, flattened(self.src)[0] if self.axis is None else self.src, self.axis or 0, self.itemsize)
        loops = tuple(Loop(size, few, many) for size, many, few in box.loops)
        swapped = box._replace(loops=loops, src_offset=box.dst_offset, dst_offset=box.src_offset)
        return swapped._replace(itemsize=carrier(self.itemsize, box.width))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self._view[0].sizes)

    def describe(self) -> str:
        box = self._view[0]
        return f"{describe(len(box.loops), box.axis, 'counts')}, {self.itemsize}-byte elements"

    def key_fields(self) -> dict[str, Any]:
        layouts = {"src": layout_fields(self.src), "dst": layout_fields(self.dst)}
        return layouts | {"counts_on": self.axis, "itemsize": self.itemsize}

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        (box, loops), offered = self._view, []
        vector = len(box.loops) == 1 and not loops and (self.dst.strides[self.axis or 0], self.dst.offset) == (1, 0)
        if vector and self.itemsize < VECTOR and self.table.total >= _RUN * self.table.length:
            offered += [Config("expand_runs", 2, unroll) for unroll in (16, 8, 32)]
        if box.axis < len(box.loops) - 1 and box.loops[-1][1:] == (1, 1) and shifting.suits(box.sizes, box.width):
            offered.append(shifting.block_for("expand_rows", box.sizes, box.width))
        offered += blocks_for("expand", math.prod(box.sizes), box.width)
        if self.even and not loops:
            return (
                copies.configs("spread", self._elements, self.table.total // self.table.length, loads=False) + offered
            )
        return offered

    def generate(self, config: Config) -> Program:
        require_offered(config, self.configs())
        (box, loops), table, itemsize = self._view, self.table, self.itemsize
        numbers, structure = box.numbers | table.numbers, (box.axis, table.wide, table.grain > 0)
        if loops:
            sizes, strides, _ = zip(*loops, strict=True)
            numbers |= divisors("src_size", dict(enumerate(sizes))) | named("src_step", strides)
            numbers |= {"src_offset": 0, "src_start": box.src_offset}
        if config.strategy.startswith("spread"):
            visits, numbers = copies.arrange(self._elements, None, table, config)
            kernel = copies.launched(_spread(visits), visits, numbers)
        elif config.strategy == "expand_runs":
            huge, positions = box.reach // itemsize > NARROW, config.threads * config.unroll
            tiling = Tiling(itemsize, itemsize, 1, None, 1, positions, config.warps, huge, config.cache)
            kernel = bound(_runs(tiling, table.wide), cdiv(table.total, positions), numbers)
        elif config.strategy == "expand_rows":
            cover = shifting.cover(box.sizes, box.width, box.reach, config)
            kernel = bound(_rows(cover.tiling, *structure), cover.blocks, cover.numbers | numbers)
        else:
            cover = box.cover(config)
            kernel = bound(_units(cover.tiling, *structure, len(loops)), cover.blocks, cover.numbers | numbers)
        return Program((kernel,), pointers=("src", "dst", "table"))


@functools.cache
def _spread(visits: copies.Visits) -> Kernel:
    kernel = copies.Visitor("spread", describe(visits.tiling.rank, visits.axis, "counts"), visits)
    w = kernel.w
    w.comment("Load the element once, and store each of its copies.")
    value = w.let("value", w.load_tile(kernel.address("src", kernel.coordinates[visits.axis]), kernel.valid))
    begin, end = kernel.bounds()
    first = w.let("first", kernel.address("dst", begin))
    for k, wanted in kernel.turns(w.let("count", end - begin)):
        w.store_tile(kernel.moved(first, "dst", k), value, wanted)
    return w.written(f"Repeats each element by its own count. Offsets are in units of {visits.tiling.width} bytes.")


@functools.cache
def _units(tiling: Tiling, axis: int, wide: bool, searches: bool, src_rank: int) -> Kernel:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts"), tiling)
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    coordinates, live = w.locate(w.block_id())
    valid = w.existing(coordinates, live)
    w.comment("Find the element that this output copies.")
    source, target = _offsets(w, coordinates, {axis: Lookup(w, wide).element(coordinates[axis], live, searches)})
    if src_rank:
        within = decode(w, source, dict.fromkeys(range(src_rank), 1), "src_size")
        steps = {axis: w.parameter(f"src_step{axis}") for axis in within}
        source = w.let("in_memory", offset(w.parameter("src_start"), within, steps))
    value = w.let("value", w.load_tile(w.address(src, source, w.strides("src")), valid))
    w.store_tile(w.address(dst, target, w.strides("dst")), value, valid)
    kernel = w.written(f"Repeats each element by its own count. Offsets are in units of {tiling.width} bytes.")
    # Narrow loads after a wait for the table need every thread that can be resident, and those have 32 registers.
    is_light = tiling.width <= 4 and 1 < tiling.steps <= 8 and not (searches or src_rank or tiling.huge)
    return replace(kernel, registers=32) if is_light else kernel


@functools.cache
def _rows(tiling: Tiling, axis: int, wide: bool, searches: bool) -> Kernel:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts"), tiling, axes=shifting.axes(tiling))
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    coordinates, live = w.locate(w.block_id())
    own_lane = coordinates.pop(tiling.rank - 1)
    w.comment("Find the row that this output copies.")
    source, target = _offsets(w, coordinates, {axis: Lookup(w, wide).element(coordinates[axis], live, searches)})
    length = w.let("columns", where(live, w.parameter("row_length"), 0))
    shifting.move_rows(w, (src, source), (dst, target), length, (own_lane, w.parameter("lanes")))
    return w.written(f"Repeats each misaligned row by its own count. Offsets are in units of {tiling.itemsize} bytes.")


@functools.cache
def _runs(tiling: Tiling, wide: bool) -> Kernel:
    w = TileWriter("expand", describe(1, 0, "counts"), tiling)
    src, dst, total = w.pointer("src", w.pointee), w.pointer("dst", w.pointee), w.parameter("total")
    begin = w.let("begin", w.block_id() * tiling.positions)
    end = w.let("end", minimum(begin + tiling.positions, total))
    output = w.let("output", begin + arange(tiling.positions))

    def read(element: Expr) -> Expr:
        return call("tl.load", src + (w.parameter("src_offset") + element * w.parameter("src_stride0")))

    w.comment("Each element that begins in this block takes over from the one before it.")
    value = Lookup(w, wide).run(output, begin, end - 1, read)
    w.comment("Without a mask, the stores are whole vectors.")
    with w.block(f"if {(end - begin).equals(tiling.positions)}"):
        w.line(call("tl.store", dst + output, value))
    with w.block("else"):
        w.store(dst + output, value, output < total)
    return w.written("Repeats each element of a vector by its own count, where the counts are large.")


def _offsets(w: TileWriter, coordinates: dict[int, Expr], copied: dict[int, Expr]) -> tuple[Expr, Expr]:
    source = w.let("source", offset(w.parameter("src_offset"), coordinates | copied, w.strides("src")))
    return source, w.let("target", offset(w.parameter("dst_offset"), coordinates, w.strides("dst")))
