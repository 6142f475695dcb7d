"""Pads of small planes and volumes, and their gradients: a block takes rows that all have the same source rows.

A block at a border takes that one row of several planes. The others share out those planes' inner rows. So a block
loops over exactly the source rows that it needs, and only the terms within a row are gathered from shared memory.
The planes are cut into equal, aligned parts, and a thread keeps its place through all of them.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from ...base.gpus import LINE, SECTOR
from ...maps import Step, Transfer
from .. import elements, gathering
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ONE, ZERO, Expr, any_of, arange, call, lift, where
from ..fetch import Tile, Unit
from ..gathering import Windows
from ..indexing import (
    FirstTermReader,
    Reader,
    Source,
    Terms,
    UnrolledReader,
    as_int32,
    decode,
    destination,
    loops_of,
    small_divmod,
    small_quotient,
    stride,
)
from ..occupancy import Forecast, kept_for_last, summed_coordinates
from ..program import Program
from ..row_blocks import Blocks, Rows, blocks_of, rows_of
from ..writer import Writer, cdiv

_SHAPES = (4, 32), (4, 16), (8, 32), (8, 16), (4, 8), (8, 8), (16, 16), (4, 4)  # warps and parts


_kept_rows = kept_for_last(rows_of)


def configs(transfer: Transfer) -> Iterator[Config]:
    rows = _kept_rows(transfer)
    for warps, parts in _SHAPES if rows else ():
        assert rows is not None
        config = Config(
            "borders", warps, parts, min(gathering.store_width(transfer), rows.unit * transfer.dst_itemsize)
        )
        blocks = blocks_of(rows, config)
        if blocks and blocks.windows.batch == parts and 2 * transfer.axes[rows.planes].size >= parts:
            yield config


def _registers(blocks: Blocks) -> int:
    """A thread's limit. With more, the assembler starts every gather of a sum at once, and too few blocks fit."""
    transfer = blocks.windows.transfer
    if not transfer.sums:
        return 255
    return min(128, 72 + 8 * (max(0, blocks.gathers - 6) // 4)) if transfer.itemsize < 8 else 128


def forecast(transfer: Transfer, config: Config) -> Forecast:
    rows = _kept_rows(transfer)
    blocks = blocks_of(rows, config) if rows else None
    assert rows is not None and blocks is not None
    windows, size, batch = blocks.windows, transfer.itemsize, blocks.windows.batch
    gathers, end_loads = blocks.gathers, cdiv(batch * math.prod(blocks.ends or (0,)), config.threads)
    loads = cdiv(batch * windows.size * size, config.threads * VECTOR)

    # A block has `terms` source rows in the mean. A share `single` of the blocks have one, and take one round.
    sums = [step for i in rows.outer_axes for step in transfer.axes[i].steps if step.sums]
    terms = max(1, math.prod(step.length / step.size for step in sums))
    single = math.prod(1 - summed_coordinates(step) / step.size for step in sums)
    most = transfer.most_terms // rows.terms

    read, written = blocks.held * rows.length * size, blocks.held * rows.columns * transfer.dst_itemsize
    scattered = 0 if rows.columns * transfer.dst_itemsize % SECTOR == 0 else SECTOR / (32 * config.width)
    placing, picking = (
        14 * windows.unit * (4 if blocks.ends else rows.terms),
        3.8 if transfer.sums or not windows.packs else 2,
    )
    each_row = 30 + placing + 7 * loads + 14 * end_loads + batch * gathers * (picking + bool(transfer.casts))
    conflicts = 1.4 * max(1, windows.unit * size / 4)
    return Forecast(
        blocks=blocks.groups * rows.plane_rows + cdiv(rows.end_elements, config.threads),
        warps=config.warps,
        registers=_registers(blocks) if transfer.sums else 24 + 4 * loads,
        trips=single + 2 * (terms - single),
        instructions=100 + terms * each_row + 4 * batch + 100 * (1 - single),
        passes=terms * (8 * (loads + end_loads) + batch * gathers * conflicts)
        + batch * (0.5 + 32 * config.width / LINE),
        shared_bytes=batch * windows.size * size,
        most_trips=2 * most,
        l2_traffic=(terms * (read + SECTOR) + written * (1 + scattered)) / (terms * read + written),
    )


def generate(transfer: Transfer, config: Config) -> Program:
    rows = rows_of(transfer)
    blocks = blocks_of(rows, config) if rows and config.width >= transfer.dst_itemsize else None
    if rows is None or blocks is None:
        raise Unsupported("this is not a pad of many planes whose rows fit in a block")
    w = Writer(transfer, config, transfer.size)
    src = w.pointer("src", elements.pointee(transfer))
    dst = w.pointer("dst", elements.pointee(transfer, transfer.dst_itemsize))
    end_blocks = cdiv(rows.end_elements, config.threads)
    block = w.let("block", w.block_id() - w.parameter("end_blocks", end_blocks))
    with w.block(f"if {block >= 0}"):
        _RowWriter(w, rows, blocks, (src, dst), block).write()
    with w.block("else"):
        _write_end_planes(w, rows, src, dst, w.block_id())
    method = f"Takes rows with the same source rows from {blocks.windows.batch} parts, and gathers in shared memory."
    kernel = w.finish("borders", method, end_blocks + blocks.groups * rows.plane_rows)
    return Program((replace(kernel, registers=_registers(blocks)),))


class _BlockReader(Reader):
    """For coordinates that the whole block shares, so that a sum's loop has exactly its terms."""

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        with self.w.loop(f"k{tag}", call("tl.range", terms.count, disable_licm=True)) as k:
            yield k, source


class _LaterTermsReader(Reader):
    """Reads the terms after the first side by side, one for each of `lanes`."""

    def __init__(self, w: Writer, transfer: Transfer, lanes: Expr) -> None:
        super().__init__(w, transfer, ONE)
        self.later = lanes + 1

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        yield self.later, source.given(self.later < terms.count)


class _Row(NamedTuple):
    """One of a block's rows, for each thread or slot."""

    plane: Expr  # in the first part
    past: Expr  # how many rows it lies past the one that the block's number stands for
    parts: Expr  # that have this row


def _write_end_planes(w: Writer, rows: Rows, src: Expr, dst: Expr, block: Expr) -> None:
    w.comment("The first and the last plane go element by element, if their vectors reach outside the source.")
    transfer, threads = rows.transfer, w.config.threads
    index = w.let("index", block * threads + arange(threads))
    live = w.let("live", index < w.parameter("end_elements", rows.end_elements))
    others = {i: size for i, size in loops_of(transfer).items() if i != rows.planes}
    coordinates = decode(w, index, {rows.planes: 2} | others, "end_size")
    nth, first = coordinates[rows.planes], w.parameter("first_plane", rows.whole[0])
    coordinates[rows.planes] = w.let("plane", where(nth < first, nth, nth + w.parameter("planes", rows.whole[1])))
    tile, reader = Tile(w, transfer, Unit(), threads), Reader(w, transfer, live)
    value = tile.stored(reader, tile.fetch(reader, coordinates, src)[0])
    w.store(tile.dst_address(dst, destination(w, transfer, coordinates, (threads,))), value, tile.per_position(live))


class _RowWriter:
    """Writes what a block does for its rows."""

    def __init__(self, w: Writer, rows: Rows, blocks: Blocks, pointers: tuple[Expr, Expr], block: Expr) -> None:
        self.w, self.rows, self.blocks, self.transfer = w, rows, blocks, rows.transfer
        self.count, (self.src, self.dst) = VECTOR // self.transfer.itemsize, pointers
        self.outer = rows.outer_axes
        sizes = {rows.planes: blocks.groups} | loops_of(self.transfer, self.outer)
        self.coordinates = decode(w, block, sizes)
        self.group = self.coordinates.pop(rows.planes)
        self.start = Source(w.parameter("src_offset", self.transfer.src_offset + rows.low))
        self.nth = w.let("nth", self.coordinates[rows.across] - w.parameter("first_inner", rows.inner[0]))
        self.is_inner = w.let("is_inner", (self.nth >= 0) & (self.nth < w.parameter("inner_rows", rows.inner[1])))

    def locate(self, number: Expr) -> _Row:
        w, held = self.w, self.w.parameter("held", self.blocks.held)
        plane, nth = w.divmod(self.nth * held + number, "inner_rows", self.rows.inner[1], ("inner_plane", "inner_row"))
        plane = w.let("plane", self.group * held + where(self.is_inner, plane, number))
        whole, rest = divmod(self.rows.whole[1], self.blocks.part)
        parts = w.parameter("whole_parts", whole) + (plane < w.parameter("last_part", rest)).to("tl.int32")
        exists = (number < held) & (plane < w.parameter("part", self.blocks.part))
        past = w.let("past", where(self.is_inner, nth - self.nth, 0))
        return _Row(
            plane + w.parameter("first_plane", self.rows.whole[0]), past, w.let("parts", where(exists, parts, 0))
        )

    def offset(self, side: str, row: _Row) -> Expr:
        """From the row that the block's number stands for, in plane 0."""
        w, numbers = self.w, (self.rows.planes, self.rows.across)
        steps = [stride(w, f"{side}_stride{i}", getattr(self.transfer.axes[i], f"{side}_stride")) for i in numbers]
        return w.let(f"{side}_row", w.scaled(row.plane, steps[0]) + w.scaled(row.past, steps[1]))

    def write(self) -> None:
        w, windows = self.w, self.blocks.windows
        reader = FirstTermReader(w, self.transfer, ONE)
        (source,) = reader.sources(self.coordinates, self.start, self.outer)
        with w.block(f"if {~any_of(reader.crowded)}") if reader.crowded else nullcontext():
            value = self.gathered(windows, source, ZERO)
            self.store(windows, elements.from_total(self.transfer, value) if self.transfer.sums else value, ZERO)
        if reader.crowded:
            with w.block("else"):
                self.sum_rows()

    def sum_rows(self) -> None:
        w, transfer, batch = self.w, self.transfer, self.blocks.windows.batch
        w.comment("Several source rows. Their totals need registers, so the parts go in two rounds.")
        windows = self.blocks.windows._replace(batch=cdiv(batch, 2))
        stores = windows.batch * w.config.threads
        with w.loop(
            "first_part", call("tl.range", 0, w.parameter("batch", batch), windows.batch, disable_licm=True)
        ) as first_part:
            # Each of a thread's cells has a total of its own. A wider tile would get another layout in the loop.
            zeros = call("tl.zeros", str((stores, 1)), elements.total_type(transfer))
            totals = [w.variable("sums", zeros) for _ in range(windows.unit)]
            for source in _BlockReader(w, transfer, ONE).sources(self.coordinates, self.start, self.outer):
                terms = call("tl.reshape", self.gathered(windows, source, first_part), str((stores, windows.unit)))
                terms = w.let("added", call("columns_of", terms))
                for n, total in enumerate(totals):
                    w.update(total, total + lift(f"{terms}[{n}]"))
            value = call("side_by_side", f"({', '.join(map(str, totals))},)")
            self.store(windows, elements.from_total(transfer, value), first_part)

    def gathered(self, windows: Windows, source: Source, first_part: Expr) -> Expr:
        """What one source row gives each cell: a total, or else its value."""
        w, rows, transfer = self.w, self.rows, self.transfer
        source = replace(source, offset=w.let("source", source.offset))
        words = w.let("windows", self.load(windows, source, first_part))
        end_terms = self.load_ends(windows, source, first_part, *self.blocks.ends) if self.blocks.ends else None

        w.comment("Where in a window each term of each element is found.")
        cell = w.let("cell", arange(windows.cells))
        number = w.let("row", small_quotient(w, cell // windows.unit, "row_stores", rows.columns // windows.unit))
        column, row = w.let("column", cell - number * w.parameter("columns", rows.columns)), self.locate(number)
        live, phase = w.let("live", row.parts > 0), source.offset + self.offset("src", row) & self.count - 1
        begin = number * w.parameter("pitch", rows.pitch) * self.count + phase
        begin = w.let("begin", begin - w.parameter("row_low", rows.low) if rows.low else begin)
        within = decode(w, column, loops_of(transfer, rows.row_axes))
        reader = UnrolledReader if end_terms is None else FirstTermReader
        found = reader(w, transfer, live).sources(within, Source(begin), rows.row_axes)
        terms = [replace(term, offset=as_int32(term.offset)) if w.far else term for term in found]
        if transfer.sums:
            total = gathering.summing(w, windows, terms, live, column)(words)
            return total if end_terms is None else total + self.at_ends(windows, end_terms, number, column)
        (term,) = terms
        return gathering.moving(w, windows, term.given(source.mask(live)) if source.conditions else term)(words)

    def load_ends(self, windows: Windows, source: Source, first_part: Expr, ends: int, terms: int) -> Expr:
        """For each end of each row of each part, its terms after the first. They come straight from memory."""
        w, rows, transfer = self.w, self.rows, self.transfer
        w.comment("The ends of a row have many terms, which threads load side by side.")
        end = w.let("end", arange(windows.batch * ends).along(0, 2))
        row, part = self.locate(w.let("row", end % ends // 2)), w.let("own_part", end // ends + first_part)
        apart = w.parameter("part_stride", self.blocks.part * transfer.axes[rows.planes].src_stride)
        start = source.offset - w.parameter("row_low", rows.low) + self.offset("src", row) + w.scaled(part, apart)
        column = w.let("column", end % 2 * w.parameter("last_column", rows.columns - 1))
        reader = _LaterTermsReader(w, transfer, arange(terms).along(1, 2))
        (term,) = reader.sources(
            {rows.across + 1: column}, replace(source, offset=w.let("start", start)), rows.row_axes
        )
        return w.let("end_terms", w.load(self.src + term.offset, term.mask(part < row.parts), ZERO))

    def at_ends(self, windows: Windows, end_terms: Expr, number: Expr, column: Expr) -> Expr:
        """For each cell, the total of `end_terms` if it is an end of its row, and otherwise 0."""
        w, batch = self.w, windows.batch
        assert self.blocks.ends is not None
        ends, is_last = self.blocks.ends[0], column.equals(w.parameter("last_column", self.rows.columns - 1))
        totals = w.let("end_totals", call("tl.sum", elements.to_total(self.transfer, end_terms), 1))
        places = gathering.in_each_part(2 * number + is_last.to("tl.int32") & ends - 1, batch, ends)
        is_end = gathering.in_each_part((column.equals(0) | is_last).to("tl.int32"), batch).differs(0)
        return where(is_end, call("tl.gather", totals, places, 0), 0)

    def load(self, windows: Windows, source: Source, first_part: Expr) -> Expr:
        """The windows, each with the aligned vectors that cover the source of each of the block's rows."""
        w, rows, transfer, count = self.w, self.rows, self.transfer, self.count
        w.comment(f"The windows of {windows.batch} parts, end to end.")
        vectors, planes = windows.size // count, transfer.axes[rows.planes]
        slot = w.let("slot", arange(windows.batch * vectors))
        number, nth = small_divmod(w, slot % vectors, "pitch", rows.pitch)
        # Where several windows fit across the threads, a thread's own part is that of its first load.
        across = max(vectors, w.config.threads)
        row, part = self.locate(number), w.let("later_parts", slot // across * (across // vectors))
        first_part = w.let("own_part", slot % across // vectors + first_part)
        start = w.let("start", source.offset + self.offset("src", row))
        src_part = w.parameter("src_part", self.blocks.part * planes.src_stride // count)
        first = (start >> count.bit_length() - 1) + nth + w.scaled(first_part, src_part)
        covers = nth * count < (start & count - 1) + w.parameter("row_length", rows.length)
        wanted = w.let("wanted", part < where(source.mask(covers), row.parts - first_part, 0)).along(0, 2)
        src = self.src.to(f"tl.pointer_type(tl.int{8 * windows.word})")
        address = self.address(src, first, part, src_part, VECTOR // windows.word)
        words = w.let("words", w.load(address, wanted, ZERO if transfer.sums else None))
        return call("tl.reshape", words, f"({windows.batch * windows.size // windows.per_word},)")

    def address(self, pointer: Expr, first: Expr, part: Expr, step: Expr, lanes: int) -> Expr:
        """Of accesses that are `lanes` wide. An unsigned offset is widened and scaled in one instruction."""
        offset = self.w.let("first", first) + self.w.scaled(part, step)
        offset = offset if self.w.far else offset.to("tl.uint32").to("tl.int64")
        return self.w.let("address", pointer + offset.along(0, 2) * lanes + arange(lanes))

    def store(self, windows: Windows, value: Expr, first_part: Expr) -> None:
        """The destination is counted in stores, which shows the compiler their alignment."""
        w, rows, transfer, unit = self.w, self.rows, self.transfer, windows.unit
        threads, value = w.config.threads, w.let("value", value)
        in_words = windows.packs and not transfer.sums
        each = unit // windows.per_word if in_words else unit
        slot = w.let("slot", arange(windows.batch * threads))
        number, nth = small_divmod(w, slot % threads, "row_stores", rows.columns // unit)
        row, part = self.locate(number), w.let("later_parts", slot // threads)
        start = destination(w, transfer, self.coordinates, ()) + self.offset("dst", row)
        dst_part = w.parameter("dst_part", self.blocks.part * transfer.axes[rows.planes].dst_stride // unit)
        first = (start >> unit.bit_length() - 1) + nth + w.scaled(as_int32(first_part), dst_part)
        dst = self.dst.to(f"tl.pointer_type(tl.int{8 * windows.word})") if in_words else self.dst
        address = self.address(dst, first, part, dst_part, each)
        mask = w.let("stored", part < row.parts - first_part).along(0, 2)
        w.store(address, call("tl.reshape", value, str((windows.batch * threads, each))), mask)
