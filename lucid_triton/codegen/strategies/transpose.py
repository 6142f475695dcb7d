"""Tiles that are read along the source's fastest axis and written along the destination's."""

import math
from dataclasses import replace

from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call
from ..indexing import Reader, decode, destination, loops_of, origin
from ..program import Program
from ..writer import Writer, cdiv


def _across(transfer: Transfer) -> int | None:
    """The source's fastest axis, where that is not the destination's."""
    *outer, last = transfer.axes
    faster = [
        (abs(a.src_stride), i)
        for i, a in enumerate(outer)
        if a.size > 1 and 0 < abs(a.src_stride) < abs(last.src_stride)
    ]
    return min(faster)[1] if faster and transfer.strided and transfer.itemsize < VECTOR else None


def configs(transfer: Transfer) -> list[Config]:
    across = _across(transfer)
    if across is None:
        return []
    options = []
    for unroll in (16, 32, 8):
        cells, depth, width = 128 * unroll, transfer.axes[across].size, transfer.axes[-1].size
        side = max(min(128 // max(2, transfer.itemsize), cells // 32), cells // _power_above(width))
        side = min(side, _power_above(depth), 1024)
        options += [Config("transpose", unroll=unroll, tile=tile) for tile in (side, max(side // 2, 2))]
    return options


def _power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def generate(transfer: Transfer, config: Config) -> Program:
    across, last = _across(transfer), len(transfer.axes) - 1
    depth, width = config.tile, config.threads * config.unroll // config.tile
    if across is None or width < 1:
        raise Unsupported("the source's fastest axis is the destination's")
    tiles = loops_of(transfer) | {i: cdiv(transfer.axes[i].size, side) for i, side in ((across, depth), (last, width))}
    w = Writer(transfer, config, max(math.prod(tiles.values()), transfer.axes[across].size, transfer.axes[last].size))
    src, dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))
    corner = decode(w, w.let("block", w.block_id()), tiles, "tiles")
    sides = {
        across: w.let("along_src", corner[across] * depth + arange(depth)),
        last: w.let("along_dst", corner[last] * width + arange(width)),
    }

    def laid_out(fastest: int) -> tuple[dict[int, Expr], Expr]:
        laid = {i: w.let(f"at{i}", side.along(int(i == fastest), 2)) for i, side in sides.items()}
        inside = [laid[i] < w.parameter(f"size{i}", transfer.axes[i].size) for i in sides]
        return corner | laid, w.let("live", inside[0] & inside[1])

    w.comment("Read with the source's fastest axis last.")
    coordinates, live = laid_out(across)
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
    coordinates, live = laid_out(last)
    value = call("tl.trans", elements.from_total(transfer, total) if transfer.sums else value)
    w.store(dst + destination(w, transfer, coordinates, (depth, width)), value, live)

    count, axes = VECTOR // transfer.itemsize, range(len(transfer.axes))
    w.promise(
        ["src_offset", *(f"src_stride{i}" for i in axes), *(f"{name}{across}" for name in ("size", "start", "length"))],
        count,
    )
    w.promise(["dst_offset", *(f"dst_stride{i}" for i in axes), f"size{last}"], count)
    method = f"Turns tiles of {depth} by {width} elements through shared memory, so that both sides are coalesced."
    return Program((w.finish("transpose", method, math.prod(tiles.values())),))
