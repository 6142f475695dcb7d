"""The gradient of a repeat with a count per element: each element sums its own copies, in a fixed order.

A count can be most of the total, which would leave one thread with most of the work. Where that may be so, a first
kernel sums each aligned chunk of copies that has a single owner, and the second adds those sums to the loose ends.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.caches import cached
from ...base.gpus import H100, Gpu
from ...maps import Layout
from .. import elements
from ..config import Config
from ..expr import ONE, ZERO, Expr, call, maximum, where
from ..program import Kernel, Program
from . import copies
from .boxes import Box, describe
from .copies import Visitor, Visits, arrange, launched
from .table import Table
from .tiles import layout_fields, named, require_offered

_SERIAL_TURNS = 32  # of a loop that takes as long as a launch; each further turn takes as long as moving a megabyte
_POINTERS = ("src", "dst", "table")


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

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        return copies.configs("collapse", self._box, self._mean, loads=True)

    def generate(self, config: Config) -> Program:
        require_offered(config, self.configs())
        box, table = self._box, self.table
        structure, numbers = arrange(box, self.dtype, table, config)
        if self.longest <= structure.copies * (_SERIAL_TURNS + (math.prod(self.src.shape) * self.itemsize >> 20)):
            return Program((launched(_write_elements(structure, False), structure, numbers),), pointers=_POINTERS)

        shift = max(5, self.longest.bit_length() // 2)
        loops = list(box.loops)
        loops[box.axis] = loops[box.axis]._replace(size=max(1, table.total >> shift))
        chunks = box._replace(loops=tuple(loops))
        sizes = chunks.sizes
        shared = named("scratch_stride", (math.prod(sizes[i + 1 :]) for i in range(len(sizes)))) | {
            "chunk_shift": shift
        }
        chunks_config = copies.configs("collapse", chunks, 1 << shift, loads=True)[0]
        first, first_numbers = arrange(chunks, self.dtype, table, chunks_config)
        kernels = (
            launched(_write_chunks(first, table.grain > 0), first, first_numbers | shared),
            launched(_write_elements(structure, True), structure, numbers | shared),
        )
        return Program(kernels, math.prod(sizes) * box.width // self.itemsize * max(4, self.itemsize), _POINTERS)


class _SumKernel(Visitor):
    def __init__(self, name: str, visits: Visits, staged: bool) -> None:
        super().__init__(
            name, f"{describe(visits.tiling.rank, visits.axis, 'uncounts')}, sum of {visits.dtype}", visits
        )
        if staged:
            self.pointers["scratch"] = self.w.pointer("scratch", "fp64" if visits.dtype == "float64" else "fp32")
            self.shift = self.w.parameter("chunk_shift")

    def sum(self, name: str, side: str, begin: Expr, count: Expr, skip: Callable[[Expr], Expr] | None = None) -> Expr:
        """Adds up `count` terms. Term `k` lies `skip(k)` past `begin`."""
        w = self.w
        first = w.let(f"{side}_first", self.address(side, begin))
        # With several steps, or many neighbouring copies, a total for each copy would take too many registers.
        folded = "copy" in self.spread and (w.tiling.steps > 1 or self.steps is not None)
        shape = tuple(1 if folded and axis == "copy" else size for axis, size in w.axes.items())
        total = w.variable(name, call("tl.zeros", str(shape), elements.total_type(w.transfer)))
        for k, wanted in self.turns(count):
            value = w.let(
                "value", w.load_tile(self.moved(first, side, [skip(sum(k, ZERO))] if skip else k), wanted, ZERO)
            )
            value = elements.to_total(w.transfer, value) if side == "src" else value
            if folded:
                value = call("tl.sum", value, list(w.axes).index("copy"), keep_dims=True)
            w.update(total, total + value)
        for axis in (axis for axis in self.spread if not (folded and axis == "copy")):
            total = call("tl.sum", total, list(w.axes).index(axis), keep_dims=True)
        return total


@functools.cache
def _write_elements(structure: Visits, staged: bool) -> Kernel:
    kernel = _SumKernel("collapse", structure, staged)
    w, element = kernel.w, kernel.coordinates[structure.axis]
    w.comment("Sum the element's copies.")
    begin, end = kernel.bounds()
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
def _write_chunks(structure: Visits, searches: bool) -> Kernel:
    kernel = _SumKernel("collapse_chunks", structure, True)
    w, chunk = kernel.w, kernel.coordinates[structure.axis]
    w.comment("A chunk counts only if one element owns all of it.")
    begin, size = w.let("begin", chunk << kernel.shift), w.let("size", ONE << kernel.shift)
    owner = kernel.lookup.element(begin, kernel.live, searches)
    whole = w.let("whole", kernel.lookup.offset(owner + 1, kernel.live) - begin >= size)
    total = kernel.sum("total", "src", begin, w.let("count", where(whole, size, 0)))
    w.store_tile(kernel.address("scratch", chunk), total, kernel.valid & w.on("position", whole))
    return w.written(f"Sums whole chunks of an element's copies. Offsets are in units of {w.tiling.width} bytes.")
