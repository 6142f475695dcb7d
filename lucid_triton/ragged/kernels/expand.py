"""The forward kernel of a repeat with a count per element. Threads follow the output, so no count can overload one."""

import functools

from ...codegen import Config, Kernel
from ...codegen.indexing import unravel
from .boxes import Box, View, describe, flattened
from .table import Lookup, Table
from .tiles import Launch, TileWriter, Tiling, divisors, named, offset


@functools.lru_cache(maxsize=1024)
def expand(src: View, dst: View, axis: int | None, itemsize: int, table: Table) -> Launch:
    """Takes the source, the destination and the table. With no `axis`, the source is read as if flattened."""
    reach = src.span * itemsize
    src, digits = flattened(src) if axis is None else (src, ())
    box = Box.of(src, dst, axis or 0, itemsize)
    cover = box._replace(reach=max(box.reach, reach)).cover()
    numbers = cover.numbers | box.numbers | table.numbers
    if digits:
        sizes, strides = zip(*digits, strict=True)
        numbers |= divisors("src_digit", dict(enumerate(sizes))) | named("src_step", strides)
        numbers |= {"src_offset": 0, "src_skew": box.src_offset}
    tiling = cover.tiling._replace(huge=cover.tiling.huge or table.wide)
    return Launch.of(_write(tiling, box.axis, table.wide, table.grain > 0, len(digits)), cover.blocks, numbers)


@functools.cache
def _write(tiling: Tiling, axis: int, wide: bool, searches: bool, digits: int) -> tuple[Kernel, Config]:
    w = TileWriter("expand", describe(tiling.rank, axis, "counts", f"{tiling.itemsize}-byte elements"), tiling)
    src, dst = w.pointer("src", w.pointee), w.pointer("dst", w.pointee)
    lookup = Lookup(w, wide)
    coordinates, live = w.locate(w.block_id())
    valid = w.existing(coordinates, live)

    w.comment("Find the element that this output copies.")
    element = lookup.element(coordinates[axis], live, searches)
    reads, writes = w.strides("src"), w.strides("dst")
    source = offset(w.parameter("src_offset"), coordinates | {axis: element}, reads)
    source = w.let("source", unravel(w, "src", source, ((1, 1),) * digits, 0))
    target = w.let("target", offset(w.parameter("dst_offset"), coordinates, writes))
    value = w.let("value", w.load(w.address(src, source, reads), valid))
    w.store(w.address(dst, target, writes), value, valid)
    return w.written(f"Repeats each element by its own count. Offsets are counted in units of {tiling.width} bytes.")
