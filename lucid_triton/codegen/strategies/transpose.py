"""Tiles that are read along the source's fastest axis and written along the destination's.

The destination's side of a tile runs through all the inner axes that are dense there, as if they were one.
"""

import math
from dataclasses import replace

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, arange, call
from ..indexing import Reader, decode, destination, loops_of, origin, stride
from ..occupancy import Forecast, traffic
from ..program import Program
from ..writer import Writer, cdiv


def _across(transfer: Transfer) -> int | None:
    """The source's fastest axis, where that is not the destination's."""
    moving = [(abs(a.src_stride), i) for i, a in enumerate(transfer.axes) if a.size > 1 and a.src_stride]
    if not moving or not transfer.strided or transfer.itemsize == VECTOR:
        return None
    return min(moving)[1] if min(moving)[0] < moving[-1][0] else None


def _inner(transfer: Transfer, across: int) -> dict[int, int]:
    """The sizes of the axes that make up the destination's side."""
    axes, first = transfer.axes, len(transfer.axes) - 1
    while first - 1 > across and axes[first - 1].dst_stride == axes[first].size * axes[first].dst_stride:
        first -= 1
    return loops_of(transfer, range(first, len(axes)))


def configs(transfer: Transfer) -> list[Config]:
    across = _across(transfer)
    if across is None:
        return []
    options, depth, width = [], transfer.axes[across].size, math.prod(_inner(transfer, across).values())
    for unroll in (32, 16, 8) if transfer.itemsize < 4 else (16, 8, 32):
        cells = 128 * unroll
        side = max(min(128 // max(2, transfer.itemsize), cells // 32), cells // _power_above(width))
        side = min(side, _power_above(depth), 1024)
        options += [Config("transpose", unroll=unroll, tile=tile) for tile in (side, max(side // 2, 2))]
    return options


def estimate(transfer: Transfer, config: Config) -> float:
    blocks, terms = cdiv(transfer.size, config.threads * config.unroll), transfer.most_terms
    shared = config.threads * config.unroll * transfer.itemsize
    forecast = Forecast(blocks, config.warps, 24 + config.unroll, terms, 50 + 6 * config.unroll, config.unroll, shared)
    return forecast.share(traffic(transfer))


def _power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def generate(transfer: Transfer, config: Config) -> Program:
    across, last = _across(transfer), len(transfer.axes) - 1
    depth, width = config.tile, config.threads * config.unroll // config.tile
    if across is None or width < 1:
        raise Unsupported("the source's fastest axis is the destination's")
    inner = _inner(transfer, across)
    rows, columns = transfer.axes[across].size, math.prod(inner.values())
    tiles = loops_of(transfer, range(min(inner))) | {across: cdiv(rows, depth), last: cdiv(columns, width)}
    w = Writer(transfer, config, max(math.prod(tiles.values()), rows, columns))
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))
    corner = decode(w, w.let("block", w.block_id()), tiles, "tiles")
    row = w.let("row", corner[across] * depth + arange(depth))
    column = w.let("column", corner.pop(last) * width + arange(width))
    in_rows = w.let("in_rows", row < w.parameter("rows", rows))
    in_columns = w.let("in_columns", column < w.parameter("columns", columns))

    w.comment("Read with the source's fastest axis last.")
    coordinates = corner | {across: row.along(1, 2)} | decode(w, column.along(0, 2), inner)
    live = w.let("live", in_columns.along(0, 2) & in_rows.along(1, 2))
    fills = elements.fill_words(w, transfer, transfer.itemsize)
    if transfer.sums:
        total = w.variable("total", call("tl.zeros", str((width, depth)), elements.total_type(transfer)))
    start = replace(origin(w, transfer, coordinates, (width, depth)), copies=4)
    for source in Reader(w, transfer, live).sources(coordinates, start):
        fill = ZERO if transfer.sums else source.fill(fills)
        value = w.let("value", w.load(src + w.let("source", source.offset), source.mask(live), fill))
        if transfer.sums:
            w.update(total, total + elements.to_total(transfer, value))

    w.comment("Write with the destination's last.")
    target = destination(w, transfer, corner | {across: row.along(0, 2)}, (depth, 1))
    target += w.scaled(column.along(1, 2), stride(w, f"dst_stride{last}", transfer.axes[last].dst_stride))
    value = call("tl.trans", elements.from_total(transfer, total) if transfer.sums else value)
    w.store(dst + target, value, in_rows.along(0, 2) & in_columns.along(1, 2))

    axes = range(len(transfer.axes))
    for count in (VECTOR // transfer.itemsize, cdiv(4, transfer.itemsize)):
        w.promise(["src_offset", "rows", f"start{across}", f"length{across}", *(f"src_stride{i}" for i in axes)], count)
        w.promise(["dst_offset", "columns", *(f"dst_stride{i}" for i in axes)], count)
    method = f"Turns tiles of {depth} by {width} elements through shared memory, so that both sides are coalesced."
    return Program((w.finish("transpose", method, math.prod(tiles.values())),))
