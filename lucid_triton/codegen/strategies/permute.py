"""Permuted axes that are short, odd or misaligned: aligned vectors on both sides, and a gather between them.

A block loads the vectors that cover its tile's rows of the source into a window of shared memory. Each thread then
picks the elements of aligned vectors of the destination from there. Only the ends of a run are stored by element.
"""

import math
from dataclasses import replace

from ...base.gpus import LINE
from ...maps import Transfer
from ...maps.simplify import simplify
from .. import elements
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, all_of, arange, call, minimum, where
from ..fetch import Tile, Unit
from ..indexing import Reader, as_int32, decode, loops_of, small_divmod, stride
from ..occupancy import Forecast, kept_for_last
from ..program import Kernel, Program
from ..tile_order import tile_of_block
from ..tile_window import TileWindow, even_pitch
from ..tiling import TilePlan, Tiler, destination_chain, source_chain
from ..units import ascending, widen
from ..writer import Writer, cdiv

_WINDOW_BYTES = 1 << 15  # within what every GPU gives a block by default
_BLOCKS = ((16, 4), (8, 4), (4, 4), (16, 2))  # warps and unroll; a larger tile wastes less on its edges
_LONG_RUN = 4 * LINE  # bytes that both sides keep together, from which on a tile gains nothing


def _in_units(transfer: Transfer) -> Transfer | None:
    """The transfer with the widest words that both sides keep whole as its elements, if tiles can run it."""
    linear = all(axis.rules in ((), ("fill",), ("band",)) and axis.length > 0 for axis in transfer.axes)
    if not linear or transfer.in_place:
        return None
    units, (low, high) = transfer, transfer.src_span
    for width in () if transfer.casts or "band" in transfer.axes[-1].rules else (VECTOR, 8, 4, 2):
        if width > transfer.itemsize and (wide := widen(transfer, grain := width // transfer.itemsize)):
            ones = ((1 << 8 * width) - 1) // ((1 << 8 * transfer.itemsize) - 1)  # a 1 in each element of a word
            fills = tuple(bits * ones for bits in transfer.fills)
            units = simplify(replace(wide, itemsize=width, fills=fills, src_span=(cdiv(low, grain), high // grain)))
            break
    units = ascending(units)
    return units if units.itemsize < VECTOR and source_chain(units) and destination_chain(units) else None


def _tiling(units: Transfer, config: Config) -> TilePlan | None:
    counts = VECTOR // units.itemsize, VECTOR // units.dst_itemsize
    cells = config.threads * config.unroll * min(counts)
    if cells * units.itemsize > _WINDOW_BYTES or cells < config.threads * max(counts):
        return None
    return Tiler(units, counts, cells).shaped(LINE // units.itemsize, config.tile * counts[1])


_kept_units = kept_for_last(_in_units)


def configs(transfer: Transfer) -> list[Config]:
    """`unroll` is a thread's vectors on the wider side, and `tile` the vectors wanted in a row of the destination."""
    strides, last = [abs(axis.src_stride) for axis in transfer.axes if axis.src_stride], transfer.axes[-1]
    is_long = last.src_stride == 1 and last.size * transfer.itemsize >= _LONG_RUN
    if is_long or strides == sorted(strides, reverse=True) or _kept_units(transfer) is None:
        return []
    # A cast needs a whole vector for each thread on its narrower side.
    least = elements.widest_item(transfer) // min(transfer.itemsize, transfer.dst_itemsize)
    blocks = [block for block in _BLOCKS if block[1] >= least] or [(8, least), (4, least)]
    return [Config("permute", warps, unroll, tile=16) for warps, unroll in blocks]


def forecast(transfer: Transfer, config: Config) -> Forecast | None:
    units = _kept_units(transfer)
    tiling = _tiling(units, config) if units else None
    if units is None or tiling is None:
        return None
    loads, stores = (tiling.cells // side.per_vector // config.threads for side in (tiling.src, tiling.dst))
    spreads, count = even_pitch(units, tiling) > 1, tiling.dst.per_vector
    element = {1: 6, 2: 4}.get(units.itemsize, 3) + 2.5 * (len(tiling.dst.run) - 1) + 2 * spreads
    element += sum(not axis.plain for axis in units.axes)
    instructions: float = 50 + loads * (10 + 5 * len(tiling.src.rows) + 2 * spreads)
    instructions += stores * (6 + 7 * len(tiling.dst.rows) + count * element)
    # Each run starts a line of its own. A read of the window meets one other in its bank, as a rule.
    runs = (tiling.product(tiling.src.run) * units.itemsize, tiling.product(tiling.dst.run) * units.dst_itemsize)
    passes = loads * (8 + 32 * VECTOR / runs[0]) + stores * (4 + 32 * VECTOR / runs[1] + 2 * count)
    if tiling.is_ragged:
        turns = cdiv(2 * tiling.product(tiling.dst.rows) * count, config.threads)
        instructions, passes = instructions + 50 * turns, passes + 12 * turns
    blocks, shared = math.prod(tiling.tiles(units).values()), tiling.cells * units.itemsize
    return Forecast(blocks, config.warps, _registers(tiling, config), 1, instructions, passes, shared)


def _registers(tiling: TilePlan, config: Config) -> int:
    """A thread's limit. With more, the assembler works out every place at once, and too few blocks fit."""
    return min(255, max(4, config.unroll) * (16 if len(tiling.dst.run) * tiling.dst.per_vector <= 32 else 24))


def generate(transfer: Transfer, config: Config) -> Program:
    units = _in_units(transfer)
    tiling = _tiling(units, config) if units else None
    if units is None or tiling is None:
        raise Unsupported("the map does more than permute, pad and mask, or the tile does not fit")
    return Program((_PermutingKernel(transfer, units, tiling, config).write(),))


class _PermutingKernel:
    def __init__(self, transfer: Transfer, units: Transfer, tiling: TilePlan, config: Config) -> None:
        self.units, self.tiling, self.tiles = units, tiling, tiling.tiles(units)
        self.count, self.last = tiling.dst.per_vector, tiling.dst.run[-1]
        self.whole_run = units.axes[self.last].size * units.axes[self.last].dst_stride
        longest = max(math.prod(self.tiles.values()), self.whole_run, *(axis.size for axis in units.axes))
        self.w = w = Writer(transfer, config, longest)
        self.src, self.dst = w.pointer("src", f"i{8 * units.itemsize}"), w.pointer("dst", f"i{8 * units.dst_itemsize}")
        self.corner = [ZERO] * len(units.axes)
        run_bytes = tiling.product(tiling.src.run) * units.itemsize
        for i, number in tile_of_block(w, self.tiles, tiling.src.run[-1], run_bytes).items():
            self.corner[i] = w.let(f"corner{i}", number * stride(w, f"extent{i}", tiling.extents[i]))
        self.columns = w.let("columns", as_int32(self.present(self.last) * self.stride(self.last)))

    def write(self) -> Kernel:
        self.store_vectors(TileWindow(self.w, self.src, self.units, self.tiling, self.corner))
        if self.tiling.shifts or self.whole_run % self.count:
            self.store_ends()
        method = (
            "Loads the aligned vectors that cover a tile, gathers from them in shared memory, and stores aligned "
            f"vectors. Sizes and offsets count units of {self.units.itemsize} bytes."
        )
        kernel = self.w.finish("permute", method, math.prod(self.tiles.values()))
        return replace(kernel, registers=_registers(self.tiling, self.w.config))

    def stride(self, axis: int) -> Expr:
        return stride(self.w, f"dst_stride{axis}", self.units.axes[axis].dst_stride)

    def extent(self, axis: int) -> Expr:
        return self.w.parameter(f"extent{axis}", self.tiling.extents[axis])

    def left(self, axis: int) -> Expr:
        """The coordinates from this tile's first to the end of the axis."""
        return self.w.parameter(f"size{axis}", self.units.axes[axis].size) - self.corner[axis]

    def present(self, axis: int) -> Expr:
        return minimum(self.left(axis), self.extent(axis)) if axis in self.tiles else self.extent(axis)

    def row(self, number: Expr) -> tuple[dict[int, Expr], Expr, list[Expr]]:
        """A row of the destination: its coordinates in the tile, where it starts, and what holds if it exists."""
        w, axes, coordinates, exists = self.w, self.tiling.dst.rows, {}, []
        for i in axes:
            coordinates[i] = number
            if i != axes[-1]:
                number, coordinates[i] = small_divmod(w, number, f"extent{i}", self.tiling.extents[i])
            if i == axes[-1] or i in self.tiles:
                exists.append(coordinates[i] < self.present(i))
        parts = [*((i, self.corner[i]) for i in self.tiles), *coordinates.items()]
        target = sum((w.scaled(c, self.stride(i)) for i, c in parts), w.parameter("dst_offset", self.units.dst_offset))
        return coordinates, w.let("target", target), exists

    def store_vectors(self, window: TileWindow) -> None:
        w, tiling, count = self.w, self.tiling, self.count
        w.comment("Each slot stores an aligned vector of one row of the destination.")
        number, slot = ZERO, w.let("slot", arange(tiling.cells // count))
        if tiling.dst.rows:
            number, slot = small_divmod(w, slot, "row_vectors", tiling.row_vectors)
        row, target, conditions = self.row(number)
        column = w.let("column", slot * count)
        if tiling.overlap:  # the row starts with the vector that its first element is in
            column = w.let("column", column - as_int32(target & count - 1))
            conditions.append(column >= where(self.corner[self.last] > 0, -count, 0))
        elif tiling.shifts:  # or else with the next
            column, target = w.let("column", column + as_int32(-target & count - 1)), target + (count - 1)
        whole = w.let("whole", all_of([column <= self.columns - count, *conditions]))
        vector = w.let("vector", ((target >> count.bit_length() - 1) + slot).to("tl.int64"))
        value = window.gathered(row, column, whole)
        w.store(self.dst + vector.along(0, 2) * count + arange(count), value, whole.along(0, 2))

    def store_ends(self) -> None:
        """The elements before a row's first aligned vector, and after its last. They are read from the source again."""
        w, units, tiling, count, first = self.w, self.units, self.tiling, self.count, self.corner[self.last]
        w.comment("The ends of a run do not fill a vector, and go by element: first the heads, and then the tails.")
        heads, threads = w.parameter("heads", tiling.product(tiling.dst.rows) * count), w.config.threads
        begin = where(first > 0, heads, 0) if tiling.overlap else ZERO if tiling.shifts else heads
        end = 2 * heads if tiling.is_ragged else where(self.left(self.last) > self.extent(self.last), heads, 2 * heads)
        with w.loop("turn", call("range", begin, end := w.let("end", end), threads)) as turn:
            index = w.let("index", turn + arange(threads))
            is_tail = w.let("is_tail", index >= heads)
            row, target, exists = self.row(w.let("row", where(is_tail, index - heads, index) >> count.bit_length() - 1))
            head = w.let("head", as_int32(-target & count - 1))
            column = w.let("column", where(is_tail, (self.columns - head & -count) + head, 0) + (index & count - 1))
            past_head = (column >= head) | (first > 0) if tiling.overlap else column >= head
            live = w.let("live", all_of([index < end, column < self.columns, is_tail.equals(past_head), *exists]))
            flat = w.let("flat", column + first * self.stride(self.last))
            coordinates = {i: corner + row.get(i, ZERO) for i, corner in enumerate(self.corner)}
            coordinates |= decode(w, flat, loops_of(units, tiling.dst.run[::-1]))
            tile = Tile(w, units, Unit(), threads)
            value, _ = tile.fetch(Reader(w, units, live), coordinates, self.src)
            w.store(tile.dst_address(self.dst, target + column), value, tile.per_position(live))
