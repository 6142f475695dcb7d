"""The forward kernel of a repeat with a count per element. Threads follow the output, so no count can overload one."""

import functools

from .. import Config, Kernel
from ..elements import VECTOR
from ..expr import Expr, arange, call, minimum, where
from ..indexing import unravel
from ..writer import NARROW, cdiv
from . import shifting
from .boxes import Box, View, describe, flattened
from .table import Lookup, Table
from .tiles import Launch, TileWriter, Tiling, carrier, divisors, named, offset

_RUN = 256  # the mean count from which a block meets only a few elements


@functools.lru_cache(maxsize=1024)
def expand(src: View, dst: View, axis: int | None, itemsize: int, table: Table, mirrored: bool = False) -> Launch:
    """Takes the source, the destination and the table. With no `axis`, the source is read as if flattened."""
    reach = src.span * itemsize
    src, digits = flattened(src) if axis is None else (src, ())
    box = Box.of(src, dst, axis or 0, itemsize)
    box = box._replace(reach=max(box.reach, reach, VECTOR * table.entries), itemsize=carrier(itemsize, box.width))
    numbers, structure = box.numbers | table.numbers, (box.axis, table.wide, table.grain > 0)
    if digits:
        sizes, strides = zip(*digits, strict=True)
        numbers |= divisors("src_digit", dict(enumerate(sizes))) | named("src_step", strides)
        numbers |= {"src_offset": 0, "src_skew": box.src_offset}
    vector = len(box.loops) == 1 and not digits and (dst.strides[axis or 0], dst.skew) == (1, 0)
    if vector and itemsize < VECTOR and table.total >= _RUN * table.length:
        tiling = Tiling(itemsize, itemsize, 1, None, 1, 4 * _RUN, 2, box.reach // itemsize > NARROW)
        return Launch.of(_runs(tiling, table.wide), cdiv(table.total, tiling.positions), numbers)
    if box.axis < len(box.loops) - 1 and box.loops[-1][1:] == (1, 1) and shifting.suits(box.sizes, box.width):
        cover = shifting.cover(box.sizes, box.width, box.reach)
        written = _rows(cover.tiling._replace(mirrored=mirrored), *structure)
    else:
        cover = box.cover()
        written = _units(cover.tiling._replace(mirrored=mirrored), *structure, len(digits))
    return Launch.of(written, cover.blocks, cover.numbers | numbers)


@functools.cache
def _units(tiling: Tiling, axis: int, wide: bool, searches: bool, digits: int) -> tuple[Kernel, Config]:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts"), tiling)
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    coordinates, live = w.locate(w.block_id())
    valid = w.existing(coordinates, live)
    w.comment("Find the element that this output copies.")
    source, target = _offsets(w, coordinates, {axis: Lookup(w, wide).element(coordinates[axis], live, searches)})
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
    w.comment("Find the row that this output copies.")
    source, target = _offsets(w, coordinates, {axis: Lookup(w, wide).element(coordinates[axis], live, searches)})
    length = w.let("columns", where(live, w.parameter("row_length"), 0))
    shifting.move_rows(w, (src, source), (dst, target), length, (seat, w.parameter("lanes")))
    return w.written(f"Repeats each misaligned row by its own count. Offsets are in units of {tiling.itemsize} bytes.")


@functools.cache
def _runs(tiling: Tiling, wide: bool) -> tuple[Kernel, Config]:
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
