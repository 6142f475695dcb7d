"""The forward kernel of a repeat with a count per element. Threads follow the output, so no count can overload one."""

import functools

from ...codegen import Config, Kernel
from ...codegen.expr import Expr, where
from ...codegen.indexing import unravel
from . import shifting
from .boxes import Box, View, describe, flattened
from .table import Lookup, Table
from .tiles import Launch, TileWriter, Tiling, carrier, divisors, named, offset


@functools.lru_cache(maxsize=1024)
def expand(src: View, dst: View, axis: int | None, itemsize: int, table: Table) -> Launch:
    """Takes the source, the destination and the table. With no `axis`, the source is read as if flattened."""
    reach = src.span * itemsize
    src, digits = flattened(src) if axis is None else (src, ())
    box = Box.of(src, dst, axis or 0, itemsize)
    box = box._replace(reach=max(box.reach, reach), itemsize=carrier(itemsize, box.width))
    row = box.loops[-1]
    shifts = box.axis < len(box.loops) - 1 and row[1:] == (1, 1) and shifting.suits(box.width, row.size)
    cover = shifting.cover(box.sizes, box.width, box.reach) if shifts else box.cover()
    numbers = cover.numbers | box.numbers | table.numbers
    if digits:
        sizes, strides = zip(*digits, strict=True)
        numbers |= divisors("src_digit", dict(enumerate(sizes))) | named("src_step", strides)
        numbers |= {"src_offset": 0, "src_skew": box.src_offset}
    tiling = cover.tiling._replace(huge=cover.tiling.huge or table.wide)
    structure = tiling, box.axis, table.wide, table.grain > 0
    return Launch.of(_rows(*structure) if shifts else _units(*structure, len(digits)), cover.blocks, numbers)


@functools.cache
def _units(tiling: Tiling, axis: int, wide: bool, searches: bool, digits: int) -> tuple[Kernel, Config]:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts"), tiling)
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    coordinates, live = w.locate(w.block_id())
    valid = w.existing(coordinates, live)
    source, target = _offsets(Lookup(w, wide), coordinates, live, axis, searches)
    source = w.let("unravelled", unravel(w, "src", source, ((1, 1),) * digits, 0))
    value = w.let("value", w.load(w.address(src, source, w.strides("src")), valid))
    w.store(w.address(dst, target, w.strides("dst")), value, valid)
    return w.written(f"Repeats each element by its own count. Offsets are in units of {tiling.width} bytes.")


@functools.cache
def _rows(tiling: Tiling, axis: int, wide: bool, searches: bool) -> tuple[Kernel, Config]:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts"), tiling, axes=shifting.axes(tiling))
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    coordinates, live = w.locate(w.block_id())
    seat = coordinates.pop(tiling.rank - 1)
    source, target = _offsets(Lookup(w, wide), coordinates, live, axis, searches)
    length = w.let("columns", where(live, w.parameter("row_length"), 0))
    shifting.move_rows(w, (src, source), (dst, target), length, (seat, w.parameter("lanes")))
    return w.written(f"Repeats each misaligned row by its own count. Offsets are in units of {tiling.itemsize} bytes.")


def _offsets(lookup: Lookup, coordinates: dict[int, Expr], live: Expr, axis: int, searches: bool) -> tuple[Expr, Expr]:
    w = lookup.w
    w.comment("Find the element that this output copies.")
    element = lookup.element(coordinates[axis], live, searches)
    source = w.let("source", offset(w.parameter("src_offset"), coordinates | {axis: element}, w.strides("src")))
    return source, w.let("target", offset(w.parameter("dst_offset"), coordinates, w.strides("dst")))
