"""The gradient of a repeat with a count per element: each element sums its own copies, in a fixed order.

A count can be most of the total, which would leave one thread with most of the work. Where that may be so, a first
kernel sums each aligned chunk of copies that has a single owner, and the second adds those sums to the loose ends.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from .. import Config, Kernel, elements
from ..expr import ONE, ZERO, Expr, arange, call, maximum, where
from ..occupancy import FULL_CARD, power_below
from ..writer import NARROW, cdiv
from .boxes import Box, View, describe
from .table import Lookup, Table
from .tiles import Launch, Numbers, TileWriter, Tiling, named, offset

_SERIAL_TURNS = 32  # a loop this long takes about as long as a launch, and a turn more as moving a megabyte


class Sums(NamedTuple):
    """Each launch takes the source, the destination, the table and, if there are two, the scratch."""

    launches: tuple[Launch, ...]
    scratch_bytes: int = 0


class _Structure(NamedTuple):
    tiling: Tiling
    axis: int
    dtype: str
    wide: bool
    terms: int  # of one sum, in a tile
    seats: int  # neighbouring threads that take neighbouring terms


@functools.lru_cache(maxsize=1024)
def collapse(
    src: View, dst: View, axis: int, itemsize: int, dtype: str, table: Table, longest: int, mirrored: bool = False
) -> Sums:
    """`dtype` is a real float type, and no count is above `longest`."""
    box = Box.of(src, dst, axis, itemsize)
    nbytes = math.prod(src.shape) * itemsize
    box = box._replace(reach=max(box.reach, nbytes))  # the scratch has no expanded axes
    structure, numbers = _arrange(box, dtype, table, table.total // table.length, mirrored)
    if longest <= structure.terms * (_SERIAL_TURNS + (nbytes >> 20)):
        return Sums((_launch(_write_elements(structure, False), structure, numbers),))

    shift = max(5, longest.bit_length() // 2)
    loops = list(box.loops)
    loops[box.axis] = loops[box.axis]._replace(size=max(1, table.total >> shift))
    chunks = box._replace(loops=tuple(loops))
    sizes = chunks.sizes
    shared = named("scratch_stride", (math.prod(sizes[i + 1 :]) for i in range(len(sizes)))) | {"chunk_shift": shift}
    first, first_numbers = _arrange(chunks, dtype, table, 1 << shift, mirrored)
    launches = (
        _launch(_write_chunks(first, table.grain > 0), first, first_numbers | shared),
        _launch(_write_elements(structure, True), structure, numbers | shared),
    )
    return Sums(launches, math.prod(sizes) * box.width // itemsize * max(4, itemsize))


def _arrange(box: Box, dtype: str, table: Table, mean: int, mirrored: bool) -> tuple[_Structure, Numbers]:
    """Threads share a long sum. For a short one, a thread gets its loads in flight from slabs or else from terms."""
    units, narrow = math.prod(box.sizes), box.row_bytes < 32
    shared = mean >= 24 and (narrow or units < 4 * FULL_CARD)
    tiling, numbers = box.cover(walks=not shared)
    seats = min(32, max(2, power_below(mean // 16))) if shared and narrow else 1
    if seats > 1:
        terms = seats * (8 if mean >= 512 else 4)
        tiling = tiling._replace(positions=32 // seats, warps=1)
    elif shared:
        terms, tiling = 32, tiling._replace(positions=16, warps=4)
    else:  # a block loops to its longest count, so it is one warp
        terms = 4 if tiling.steps == 1 and mean >= 3 else 1
        tiling = tiling._replace(positions=32 * (4 if terms == tiling.steps == 1 and narrow else 1), warps=1)
    huge = tiling.huge or table.wide or box.reach // box.itemsize > NARROW  # sums are addressed by element
    structure = _Structure(tiling._replace(huge=huge, mirrored=mirrored), box.axis, dtype, table.wide, terms, seats)
    return structure, numbers | box.numbers | table.numbers


def _launch(written: tuple[Kernel, Config], structure: _Structure, numbers: Numbers) -> Launch:
    return Launch.of(written, cdiv(numbers["positions"], structure.tiling.positions), numbers)


class _Kernel:
    def __init__(self, name: str, structure: _Structure, staged: bool) -> None:
        tiling, self.axis, dtype, wide, self.terms, self.seats = structure
        axes = {"term": self.terms // self.seats, "position": tiling.positions, "seat": self.seats}
        axes = {axis: size for axis, size in axes.items() if size > 1 or axis == "position"}
        self.spread = [axis for axis in axes if axis != "position"]  # the axes along which a sum's terms lie
        text = f"{describe(tiling.rank, self.axis, 'uncounts')}, sum of {dtype}"
        self.w = w = TileWriter(name, text, tiling, dtype, axes)
        self.src, self.dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
        self.lookup = Lookup(w, wide)
        if staged:
            self.scratch = w.pointer("scratch", "fp64" if dtype == "float64" else "fp32")
            self.shift = w.parameter("chunk_shift")
        self.coordinates, self.live = w.locate(w.block_id())
        self.valid = w.existing(self.coordinates, self.live)

    def address(self, side: str, coordinate: Expr) -> Expr:
        """Of each position in one buffer, with this coordinate on the axis that repeats."""
        w, strides = self.w, self.w.strides(side)
        start = ZERO if side == "scratch" else w.parameter(f"{side}_offset")
        here = w.let(f"{side}_here", offset(start, self.coordinates | {self.axis: coordinate}, strides))
        return w.address(getattr(self, side), here, strides)

    def sum(self, name: str, side: str, begin: Expr, count: Expr, skip: Callable[[Expr], Expr] = lambda k: k) -> Expr:
        """Adds up `count` terms. Term `k` lies `skip(k)` past `begin`."""
        w = self.w
        first = w.let(f"{side}_first", self.address(side, begin))
        total = w.variable(name, call("tl.zeros", str(tuple(w.axes.values())), elements.total_type(w.transfer)))
        with w.loop("turn", call("range", 0, call("tl.max", count), self.terms)) as turn:
            ahead = {axis: w.on(axis, arange(w.axes[axis])) for axis in self.spread}
            k = w.let("k", turn + ahead.get("term", ZERO) * self.seats + ahead.get("seat", ZERO))
            address = first + skip(k) * w.strides(side)[self.axis] * w.lanes
            value = w.let("value", w.load(address, self.valid & (k < w.on("position", count)), 0))
            w.update(total, total + (elements.to_total(w.transfer, value) if side == "src" else value))
        for axis in self.spread:
            total = call("tl.sum", total, list(w.axes).index(axis), keep_dims=True)
        return total


@functools.cache
def _write_elements(structure: _Structure, staged: bool) -> tuple[Kernel, Config]:
    kernel = _Kernel("collapse", structure, staged)
    w, element = kernel.w, kernel.coordinates[structure.axis]
    w.comment("Sum the element's copies.")
    begin = w.let("begin", kernel.lookup.offset(element, kernel.live))
    end = w.let("end", kernel.lookup.offset(element + 1, kernel.live))
    if staged:
        chunk = w.let("chunk", (begin - 1 >> kernel.shift) + 1)
        chunks = w.let("chunks", maximum((end >> kernel.shift) - chunk, 0))
        head, summed = w.let("head", (chunk << kernel.shift) - begin), w.let("summed", chunks << kernel.shift)

        def skip(k: Expr) -> Expr:
            return where(k < w.on("position", head), k, k + w.on("position", summed))

        total = w.let("ends", kernel.sum("total", "src", begin, w.let("count", end - begin - summed), skip))
        w.comment("Add the whole chunks between its two ends.")
        total += kernel.sum("middle", "scratch", chunk, chunks)
    else:
        total = kernel.sum("total", "src", begin, w.let("count", end - begin))
    w.store(kernel.address("dst", element), elements.from_total(w.transfer, total), kernel.valid)
    return w.written(f"Sums each element's copies. Offsets are counted in units of {w.tiling.width} bytes.")


@functools.cache
def _write_chunks(structure: _Structure, searches: bool) -> tuple[Kernel, Config]:
    kernel = _Kernel("collapse_chunks", structure, True)
    w, chunk = kernel.w, kernel.coordinates[structure.axis]
    w.comment("A chunk counts only if one element owns all of it.")
    begin, size = w.let("begin", chunk << kernel.shift), w.let("size", ONE << kernel.shift)
    owner = kernel.lookup.element(begin, kernel.live, searches)
    whole = w.let("whole", kernel.lookup.offset(owner + 1, kernel.live) - begin >= size)
    total = kernel.sum("total", "src", begin, w.let("count", where(whole, size, 0)))
    w.store(kernel.address("scratch", chunk), total, kernel.valid & w.on("position", whole))
    return w.written(f"Sums whole chunks of an element's copies. Offsets are in units of {w.tiling.width} bytes.")
