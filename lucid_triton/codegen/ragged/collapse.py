"""The gradient of a repeat with a count per element: each element sums its own copies, in a fixed order.

A count can be most of the total, which would leave one thread with most of the work. Where that may be so, a first
kernel sums each aligned chunk of copies that has a single owner, and the second adds those sums to the loose ends.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...base.caches import cached
from ...maps import Layout
from .. import elements
from ..config import Config, Unsupported
from ..expr import ONE, ZERO, Expr, arange, call, maximum, where
from ..occupancy import FULL_CARD, power_below
from ..program import Kernel, Program
from ..writer import NARROW, cdiv
from .boxes import Box, describe
from .table import Lookup, Table
from .tiles import Numbers, TileWriter, Tiling, blocks_for, bound, layout_fields, named, offset, require_offered

_SERIAL_TURNS = 32  # a loop this long takes about as long as a launch, and a turn more as moving a megabyte
_LONG = 24  # the mean count from which threads can share a sum and still each have a few terms
_SHARED_SUMS = 16  # that a block takes, where its threads share them: half a warp reads each term without a gap
_POINTERS = ("src", "dst", "table")


class _Structure(NamedTuple):
    tiling: Tiling
    axis: int
    dtype: str
    wide: bool
    terms: int  # of one sum, in a tile
    sharers: int  # neighbouring threads that take neighbouring terms


@dataclass(frozen=True)
class Collapse:
    """`dtype` is a real float type, and no count is above `longest`."""

    src: Layout
    dst: Layout
    axis: int
    itemsize: int
    dtype: str
    table: Table
    longest: int

    @cached
    def _box(self) -> Box:
        box = Box.of(self.src, self.dst, self.axis, self.itemsize)
        return box._replace(reach=max(box.reach, math.prod(self.src.shape) * self.itemsize))  # the scratch is dense

    @property
    def _mean(self) -> int:
        return self.table.total // self.table.length

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self._box.sizes, max(1, self._mean))

    def describe(self) -> str:
        return f"{describe(len(self._box.loops), self._box.axis, 'uncounts')}, sum of {self.dtype}"

    def key_fields(self) -> dict[str, Any]:
        layouts = {"src": layout_fields(self.src), "dst": layout_fields(self.dst)}
        return layouts | {"counts_on": self.axis, "summed_dtype": self.dtype, "longest": self.longest}

    def configs(self) -> list[Config]:
        return _configs(self._box, self._mean)

    def generate(self, config: Config) -> Program:
        require_offered(config, self.configs())
        box, table = self._box, self.table
        structure, numbers = _arrange(box, self.dtype, table, self._mean, config)
        if self.longest <= structure.terms * (_SERIAL_TURNS + (math.prod(self.src.shape) * self.itemsize >> 20)):
            return Program((_bound(_write_elements(structure, False), structure, numbers),), pointers=_POINTERS)

        shift = max(5, self.longest.bit_length() // 2)
        loops = list(box.loops)
        loops[box.axis] = loops[box.axis]._replace(size=max(1, table.total >> shift))
        chunks = box._replace(loops=tuple(loops))
        sizes = chunks.sizes
        shared = named("scratch_stride", (math.prod(sizes[i + 1 :]) for i in range(len(sizes)))) | {
            "chunk_shift": shift
        }
        first, first_numbers = _arrange(chunks, self.dtype, table, 1 << shift, _configs(chunks, 1 << shift)[0])
        kernels = (
            _bound(_write_chunks(first, table.grain > 0), first, first_numbers | shared),
            _bound(_write_elements(structure, True), structure, numbers | shared),
        )
        return Program(kernels, math.prod(sizes) * box.width // self.itemsize * max(4, self.itemsize), _POINTERS)


def _configs(box: Box, mean: int) -> list[Config]:
    """Threads share a long sum. Otherwise a block loops to its longest count, so it is one warp."""
    units, narrow = math.prod(box.sizes), box.row_bytes < 32
    alone = [replace(config, warps=1) for config in blocks_for("collapse", units, box.width)]
    if mean < _LONG:
        return alone
    if narrow:
        sharers = min(32, max(2, power_below(mean // 16)))
        return [Config("collapse_adjacent", 1, n, tile=sharers) for n in (8 if mean >= 512 else 4, 2, 4, 8)] + alone
    shared = [Config("collapse_shared", 4, unroll) for unroll in (4, 2, 8)]
    return shared + alone if units < 4 * FULL_CARD else alone + shared


def _arrange(box: Box, dtype: str, table: Table, mean: int, config: Config) -> tuple[_Structure, Numbers]:
    """For a short sum, a thread gets its loads in flight from sections of another axis, or else from terms."""
    tiling, numbers = box.cover(config, walks=config.strategy == "collapse")
    sharers = 1
    if config.strategy == "collapse_adjacent":
        if not 1 < config.tile <= config.threads:
            raise Unsupported(f"{config.tile} of a block's {config.threads} threads cannot share a sum")
        sharers, terms, positions = config.tile, config.tile * config.unroll, config.threads // config.tile
    elif config.strategy == "collapse_shared":
        terms, positions = config.threads * config.unroll // _SHARED_SUMS, _SHARED_SUMS
    else:
        terms = 4 if tiling.steps == 1 and mean >= 3 else 1
        positions = config.threads * (4 if terms == tiling.steps == 1 and box.row_bytes < 32 else 1)
    huge = tiling.huge or table.wide or box.reach // box.itemsize > NARROW  # sums are addressed by element
    structure = _Structure(tiling._replace(huge=huge, positions=positions), box.axis, dtype, table.wide, terms, sharers)
    return structure, numbers | box.numbers | table.numbers


def _bound(kernel: Kernel, structure: _Structure, numbers: Numbers) -> Kernel:
    return bound(kernel, cdiv(numbers["positions"], structure.tiling.positions), numbers)


class _SumKernel:
    def __init__(self, name: str, structure: _Structure, staged: bool) -> None:
        tiling, self.axis, dtype, wide, self.terms, self.sharers = structure
        axes = {"term": self.terms // self.sharers, "position": tiling.positions, "sharer": self.sharers}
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
            k = w.let("k", turn + ahead.get("term", ZERO) * self.sharers + ahead.get("sharer", ZERO))
            address = first + skip(k) * w.strides(side)[self.axis] * w.lanes
            value = w.let("value", w.load_tile(address, self.valid & (k < w.on("position", count)), ZERO))
            w.update(total, total + (elements.to_total(w.transfer, value) if side == "src" else value))
        for axis in self.spread:
            total = call("tl.sum", total, list(w.axes).index(axis), keep_dims=True)
        return total


@functools.cache
def _write_elements(structure: _Structure, staged: bool) -> Kernel:
    kernel = _SumKernel("collapse", structure, staged)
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
    w.store_tile(kernel.address("dst", element), elements.from_total(w.transfer, total), kernel.valid)
    return w.written(f"Sums each element's copies. Offsets are counted in units of {w.tiling.width} bytes.")


@functools.cache
def _write_chunks(structure: _Structure, searches: bool) -> Kernel:
    kernel = _SumKernel("collapse_chunks", structure, True)
    w, chunk = kernel.w, kernel.coordinates[structure.axis]
    w.comment("A chunk counts only if one element owns all of it.")
    begin, size = w.let("begin", chunk << kernel.shift), w.let("size", ONE << kernel.shift)
    owner = kernel.lookup.element(begin, kernel.live, searches)
    whole = w.let("whole", kernel.lookup.offset(owner + 1, kernel.live) - begin >= size)
    total = kernel.sum("total", "src", begin, w.let("count", where(whole, size, 0)))
    w.store_tile(kernel.address("scratch", chunk), total, kernel.valid & w.on("position", whole))
    return w.written(f"Sums whole chunks of an element's copies. Offsets are in units of {w.tiling.width} bytes.")
