"""Tiles that are read along the source's fastest axis and written along the destination's.

Each side moves the widest words that line up there. The destination's side of a tile runs through all the inner axes
that are dense there, as if they were one. Any map will do, but a side that does not line up goes by element.

Where a roll or a reshape breaks up the source's side, the tiles may be those of the inverse transfer. The kernel then
reads through the source's dense axes, and works out where each row goes.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ...base.gpus import LINE
from ...base.integers import gcd
from ...maps import Transfer
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, arange, call
from ..fetch import Tile, Unit
from ..indexing import Coordinates, Reader, decode, loops_of, origin, stride
from ..inverse import inverse
from ..occupancy import Forecast, indexing, kept_for_last
from ..program import Program
from ..tile_order import tile_of_block
from ..units import ascending, grouped, regroup
from ..writer import Writer, cdiv

_NARROW = 0.9  # of the forecast, if a side moves under 8 bytes at once: it does not see blocks that share sectors


class _Sides(NamedTuple):
    transfer: Transfer  # reading its fastest axis upwards, if it can
    across: int  # the source's fastest axis
    inner: dict[int, int]  # the sizes of the axes that make up the destination's side
    units: Transfer  # for reading: `across` is moved to the end, and counted in words
    src_count: int  # elements in a word
    dst_count: int
    inverted: bool = False  # all this is of the inverse transfer, so the kernel reads its destination

    @property
    def rows(self) -> int:
        return self.transfer.axes[self.across].size

    @property
    def columns(self) -> int:
        return math.prod(self.inner.values())

    @property
    def merit(self) -> tuple[int, int]:
        """The bytes of the narrower word, and then those of the shorter side, up to a line."""
        read, written = self.transfer.itemsize, self.transfer.dst_itemsize
        word = min(self.src_count * read, self.dst_count * written)
        return word, min(self.rows * read, self.columns * written, LINE)

    def tiles(self, depth: int, width: int) -> dict[int, int]:
        """How many lie along each axis. The last stands for the destination's whole side."""
        ends = {self.across: cdiv(self.rows, depth), max(self.inner): cdiv(self.columns, width)}
        return loops_of(self.transfer, range(min(self.inner))) | ends


def _sides(transfer: Transfer, most: int = VECTOR) -> _Sides | None:
    """With at most `most` elements in a word. None if the source's fastest axis is the destination's."""
    distances = [(abs(transfer.distance(axis)), i) for i, axis in enumerate(transfer.axes) if axis.size > 1]
    moving = [pair for pair in distances if pair[0]]
    if not moving or min(moving)[0] == moving[-1][0] or transfer.itemsize == VECTOR:
        return None
    transfer, across = ascending(transfer), min(moving)[1]
    axes, first = transfer.axes, len(transfer.axes) - 1
    while first - 1 > across and axes[first - 1].dst_stride == axes[first].size * axes[first].dst_stride:
        first -= 1
    inner, others = loops_of(transfer, range(first, len(axes))), (*axes[:across], *axes[across + 1 :])
    starts = transfer.dst_offset, math.prod(inner.values()), *(axis.dst_stride for axis in axes[:first])
    dst_count = gcd(min(most, VECTOR // transfer.dst_itemsize), *starts) if axes[-1].dst_stride == 1 else 1

    count = min(most, VECTOR // transfer.itemsize) if axes[across].src_stride == 1 else 1
    least = (
        2 if "band" not in axes[across].rules else max(2, 4 // transfer.itemsize) if len(transfer.fills) == 1 else 32
    )
    while count >= least:
        if (words := grouped(axes[across], count)) and (units := regroup(transfer, words, others, count, 1)):
            return _Sides(transfer, across, inner, units, count, dst_count)
        count //= 2
    return _Sides(transfer, across, inner, replace(transfer, axes=(*others, axes[across])), 1, dst_count)


def _better_sides(transfer: Transfer) -> _Sides | None:
    """Those of the transfer or of its inverse. A plain permutation that does not line up is left to `permute`."""
    sides = _sides(transfer)
    if sides is None or sides.merit == (VECTOR, LINE) or (transfer.strided and not any(transfer.steps())):
        return sides
    turned = _sides(back) if (back := inverse(transfer)) else None
    return turned._replace(inverted=True) if turned and turned.merit > sides.merit else sides


_widest_sides = kept_for_last(_better_sides)


def configs(transfer: Transfer) -> list[Config]:
    """`unroll` is a thread's elements, and `tile` the length of a row of the source."""
    sides = _widest_sides(transfer)
    if sides is None:
        return []
    transfer = sides.transfer
    line, options = LINE // transfer.itemsize, []
    blocks = {1: ((8, 64), (4, 32)), 2: ((4, 32), (8, 32), (4, 16))}.get(transfer.itemsize, ((4, 16), (4, 32), (4, 8)))
    # Many terms, or float8's long conversions, for each of many elements would take long to compile.
    is_costly = transfer.most_terms > 4 or (transfer.sums and transfer.itemsize == 1)
    for warps, unroll in ((8, 8), (8, 4), (4, 16)) if is_costly else (*blocks, (4, 4)):
        cells = 32 * warps * unroll
        side = max(min(line, cells // 32), cells // _power_above(sides.columns))
        options.append(Config("transpose", warps, unroll, tile=min(side, _power_above(sides.rows), 1024)))
    return options


def _power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def forecast(transfer: Transfer, config: Config) -> Forecast:
    sides, cells = _widest_sides(transfer), config.threads * config.unroll
    assert sides is not None
    transfer = sides.transfer
    depth, width, terms = config.tile, cells // config.tile, transfer.most_terms if sides.units.sums else 1
    read, written = sides.src_count * transfer.itemsize, sides.dst_count * transfer.dst_itemsize
    loads, stores = cdiv(config.unroll, sides.src_count), cdiv(config.unroll, sides.dst_count)
    finding = indexing(transfer.axes[i] for i in sides.inner) + indexing(transfer.all_axes[len(transfer.axes) :])

    def lines(word: int, run: int) -> float:
        """Of one request. A run that does not line up touches one more."""
        return max(32 * word / LINE, 32 * word / run, 1) + (word < VECTOR) * max(1, 32 * word / run) / 2

    gaps = min(LINE // transfer.itemsize, abs(transfer.distance(transfer.axes[sides.across])))
    passes = loads * terms * lines(read, depth * transfer.itemsize) * gaps
    passes += stores * lines(written, width * transfer.dst_itemsize) + config.unroll * transfer.dst_itemsize / 2
    each_term = 5 + 2 * sides.src_count * transfer.sums
    return Forecast(
        blocks=math.prod(sides.tiles(depth, width).values()),
        warps=config.warps,
        registers=16 + loads * (2 + read / 4) * min(terms, 4) + config.unroll * transfer.sums,
        trips=1 if terms <= 4 else terms / max(1, 8 // config.unroll),
        instructions=50 + loads * (finding + terms * each_term) + config.unroll + 8 * stores,
        passes=passes,
        shared_bytes=cells * transfer.dst_itemsize,
        discount=_NARROW if min(read, written) < 8 else 1,
    )


def generate(transfer: Transfer, config: Config) -> Program:
    depth, width = config.tile, config.threads * config.unroll // config.tile
    widest = _better_sides(transfer) if width else None
    sides = _sides(widest.transfer, min(depth, width, config.unroll)) if widest else None
    if widest is None or sides is None:
        raise Unsupported("the source's fastest axis is the destination's, or the tile is too short for the block")
    tiles = sides.tiles(depth, width)
    w = Writer(transfer, config, max(math.prod(tiles.values()), sides.rows, sides.columns))
    corner = tile_of_block(w, tiles, sides.across, depth * sides.transfer.itemsize)
    if widest.inverted:
        _scatter(w, transfer, sides, corner, depth, width)
    else:
        tile = _read(w, sides, corner, depth, width)
        _write(w, sides, corner, w.let("turned", call("tl.trans", tile)), depth, width)
    method = f"Turns tiles of {depth} by {width} elements through shared memory, so that both sides are coalesced."
    return Program((w.finish("transpose", method, math.prod(tiles.values())),))


def _read(w: Writer, sides: _Sides, corner: dict[int, Expr], depth: int, width: int) -> Expr:
    """The tile as the destination holds its elements, with the source's fastest axis last."""
    units, count = sides.units, sides.src_count
    w.comment(f"Read {count} at a time along the source's fastest axis, which is numbered last here.")
    coordinates, inside = _mapped_side(w, sides, corner, depth, width)
    tile = Tile(w, units, Unit(count, count), width * depth // count)
    reader = Reader(w, units, w.let("live", inside))
    value = tile.stored(reader, tile.fetch(reader, coordinates, w.pointer("src", tile.pointee))[0])
    if tile.word > units.itemsize:
        value = call("elements_of", value, f"tl.int{8 * units.itemsize}")
    return w.let("tile", call("tl.reshape", value, str((width, depth))))


def _write(w: Writer, sides: _Sides, corner: dict[int, Expr], tile: Expr, depth: int, width: int) -> None:
    transfer, count = sides.transfer, sides.dst_count
    w.comment(f"Write {count} at a time along the destination's.")
    target, inside = _dense_side(w, sides, corner, depth, width)
    dst = w.pointer("dst", elements.pointee(transfer, transfer.dst_itemsize))
    value = call("tl.reshape", tile, str((depth * width // count, count)))
    w.store(dst + target.along(0, 2) * count + arange(count), value, inside.along(0, 2))


def _scatter(w: Writer, transfer: Transfer, sides: _Sides, corner: dict[int, Expr], depth: int, width: int) -> None:
    """Runs the `sides` of the inverse of `transfer` backwards."""
    src = w.pointer("src", elements.pointee(transfer))
    dst = w.pointer("dst", elements.pointee(transfer, transfer.dst_itemsize))
    read, written = sides.dst_count, sides.src_count
    w.comment("The axes are numbered as the source has them. Parameters are named for the move back to it.")
    offset, inside = _dense_side(w, sides, corner, depth, width)
    value = w.let("value", w.load(src + offset.along(0, 2) * read + arange(read), inside.along(0, 2)))
    tile = w.let("tile", call("tl.reshape", elements.converted(transfer, value), str((depth, width))))

    w.comment(f"Find where each row goes, and write {written} at a time.")
    coordinates, inside = _mapped_side(w, sides, corner, depth, width)
    live, words = w.let("live", inside), depth * width // written
    (place,) = Reader(w, sides.units, live).sources(coordinates, origin(w, sides.units, coordinates, (words,)))
    turned = w.let("turned", call("tl.reshape", call("tl.trans", tile), str((words, written))))
    w.store(dst + w.let("goal", place.offset).along(0, 2) * written + arange(written), turned, live.along(0, 2))


def _mapped_side(w: Writer, sides: _Sides, corner: dict[int, Expr], depth: int, width: int) -> tuple[Coordinates, Expr]:
    """The coordinates in `sides.units` of each word of the tile, and whether it exists."""
    across, last, words = sides.across, max(sides.inner), depth // sides.src_count
    place = w.let("place", arange(width * words))
    word = w.let("word", corner[across] * words + place % words)
    column = w.let("column", corner[last] * width + place // words)
    inside = (word < w.parameter("words", sides.units.axes[-1].size)) & (column < w.parameter("columns", sides.columns))
    outer = {i - (i > across): coordinate for i, coordinate in corner.items() if i not in (across, last)}
    coordinates = outer | decode(w, column, {i - 1: size for i, size in sides.inner.items()}) | {last: word}
    return coordinates, inside


def _dense_side(w: Writer, sides: _Sides, corner: dict[int, Expr], depth: int, width: int) -> tuple[Expr, Expr]:
    """The offset, in words, of each word of the turned tile, and whether it exists."""
    transfer, across, last, count = sides.transfer, sides.across, max(sides.inner), sides.dst_count
    place, words = w.let("place", arange(depth * width // count)), width // count
    row = w.let("row", corner[across] * depth + place // words)
    word = w.let("word", corner[last] * words + place % words)
    target = w.parameter("dst_offset", transfer.dst_offset // count)
    for i, coordinate in (corner | {across: row, last: word}).items():
        apart = transfer.axes[i].dst_stride // (1 if i == last else count)
        target += w.scaled(coordinate, stride(w, f"dst_stride{i}", apart))
    inside = (row < w.parameter("rows", sides.rows)) & (word < w.parameter("dst_words", sides.columns // count))
    return w.let("target", target), w.let("inside", inside)
