"""Long rows that do not line up: aligned stores, each built from two aligned loads and a shift.

Several lanes share a row. Each finds the source row and the shift once, and moves a few vectors of the row's body and
a few elements of its border. A row with several long stretches gives each its own lanes.

A row that the destination holds several times, as a tile does, can be loaded once and shifted anew for each copy.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from ...base.gpus import LINE, SECTOR
from ...maps import Transfer
from .. import elements
from ..bands import Edge, masked
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, any_of, arange, call, where
from ..indexing import (
    Reader,
    Source,
    UnrolledReader,
    band_margin,
    branches,
    decode,
    destination,
    loops_of,
    most_terms,
    origin,
    paths,
    stride,
    terms_at_once,
    windows_together,
)
from ..occupancy import Forecast, indexing, kept_for_last, terms_in_block, traffic
from ..program import Kernel, Program
from ..segments import Row, plan_row
from ..writer import Writer, cdiv

_UNROLLED_BORDER = 4  # terms; more would cost a register each, so they take a loop
_SUMMED_AT_ONCE = 2  # vectors; a sum holds 16 registers for each, which blocks that only copy must reserve too
_MOST_AT_ONCE = 8  # vectors of a sum; of more, the assembler loads some after its first wait
_MANY_WAVES = 1 << 24  # bytes written: two waves of threads that take four vectors each

_planned = kept_for_last(plan_row)


def _copying_axes(transfer: Transfer, row: Row) -> dict[int, int]:
    """The sizes of the outer axes along which a row recurs, if its copies need nothing but a shift each."""
    if transfer.sums or transfer.casts or not transfer.strided or row.in_phase or "band" in transfer.axes[-1].rules:
        return {}
    outer = transfer.axes[: row.axes[0]]
    return {i: axis.size for i, axis in enumerate(outer) if axis.plain and not axis.src_stride and axis.size > 1}


def _with_spare_vector(row: Row) -> Row:
    """The bodies of a row's copies start in either of two vectors of the source."""
    return replace(row, segments=tuple(replace(segment, vectors=segment.vectors + 1) for segment in row.segments))


def configs(transfer: Transfer) -> list[Config]:
    """`tile` is the most copies of a row that a thread stores."""
    row = _planned(transfer)
    if row is None:
        return []
    warps = 1 if branches(transfer, range(row.axes[0])) else 4
    # Four vectors a thread take fewer instructions than two, but need lanes enough to fill a line, and many waves.
    long = row.lanes(4) * VECTOR >= LINE and transfer.size * transfer.itemsize >= _MANY_WAVES
    long = long and all(axis.src_stride for axis in transfer.axes)  # a tile moves too little for so many registers
    single = [Config("rows", warps, unroll) for unroll in ((4, 2, 8, 1) if long else (2, 4, 1))]
    return single + [Config("rows", warps, unroll, tile=4) for unroll in (2, 1) if _copying_axes(transfer, row)]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    row, unroll = _planned(transfer), config.unroll
    assert row is not None
    if config.tile > 1:
        return _forecast_with_copies(transfer, row, config)
    outer, inner = transfer.axes[: row.axes[0]], transfer.axes[row.axes[0] :]
    lanes, turns, segments = row.lanes(unroll), row.turns(unroll), len(row.segments)
    rows, loads = 32 / lanes, 1 if row.in_phase else 2  # in a warp; for a vector

    # A destination row sums `terms` source rows in the mean, and a border element `across` elements of each.
    most, terms = most_terms(transfer, range(len(outer))), terms_in_block(outer, rows * config.warps)
    summing = min(1.0, (terms - 1) / min(most - 1, 2)) if terms < most else float(most > 1)  # of the warps
    held, together = min(unroll, _SUMMED_AT_ONCE), terms_at_once(outer, config)
    widest = transfer.most_terms // most
    at_once = min(widest, _UNROLLED_BORDER)
    across = widest if widest == at_once else 1 + (widest - 1) * min(1, 2 * rows)
    border_trips = max(0, across - at_once) * transfer.itemsize / SECTOR

    shifting = 0 if row.in_phase else 14 + 2 * min(3, 8 // transfer.itemsize)
    vector = 8 + shifting + 14 * inner[-1].rules.count("band")
    adding = (terms - 1 + summing) * 2 * VECTOR / elements.widest_item(transfer)
    setup = 25 + indexing(outer) + 20 * (segments - 1) + 40 * summing * unroll / held
    vector += 2 * VECTOR // elements.widest_item(transfer) * bool(transfer.casts)
    element = indexing(inner) + 6 * bool(row.sliding) + 2 + 8 * across

    spanned = 1 + rows * row.size * transfer.itemsize / LINE
    body_lines = min(spanned, rows * (segments + (lanes - segments) * VECTOR / LINE))
    border_lines = min(spanned, rows * segments * (1 + 1 / turns**2))
    border_lines *= max(1, sum(segment.border for segment in row.segments) / lanes)

    copying = 5 + 4 * any(step.fills for step in transfer.steps()) + (4 * loads + 2) * unroll + turns * (1.5 + at_once)
    holding = 24 + max(18, 7 * together) * held + 1.5 * turns * at_once**2 * held / unroll + 10 * (held < unroll)
    # Sectors of a row that several stores fill: where the body's steps meet, and at each turn of the border.
    shared = segments * (1 + unroll / 2) + sum(segment.border for segment in row.segments) / lanes
    return Forecast(
        blocks=cdiv(transfer.size // row.size * lanes, config.threads),
        warps=config.warps,
        registers=min(max(copying, holding) if most > 1 else copying, _most_registers(transfer, row, config)),
        trips=1
        - summing
        + (terms / together - 1 + summing) * unroll / held
        + border_trips
        + (together * held > _MOST_AT_ONCE),
        instructions=setup + unroll * (5 + terms * vector + adding) + turns * (8 + terms * element),
        passes=unroll * body_lines * (1 + terms * loads) + border_lines * (1 + terms * (1 + across) / 2),
        most_trips=most / together * unroll / held * widest / at_once,
        l2_traffic=1 + shared * SECTOR * (transfer.size // row.size) / traffic(transfer),
    )


def _forecast_with_copies(transfer: Transfer, row: Row, config: Config) -> Forecast:
    """From that for one copy. Each further one takes no loads for its body, and finds no source row."""
    one, copies = forecast(transfer, replace(config, tile=1)), math.prod(_copying_axes(transfer, row).values())
    groups, lanes = cdiv(copies, config.tile), _with_spare_vector(row).lanes(config.unroll)
    each = cdiv(copies, groups)
    return one._replace(
        blocks=cdiv(transfer.size // row.size // copies * groups * lanes, config.threads),
        registers=one.registers + 8 * config.unroll,
        trips=one.trips + 0.2,  # some borders lie in sectors that their block has not loaded with the body
        instructions=one.instructions * (0.4 + 0.7 * each),
        passes=one.passes * (0.5 + 0.5 * each),
    )


def generate(transfer: Transfer, config: Config) -> Program:
    row = plan_row(transfer)
    if row is None:
        raise Unsupported("the rows are not mostly contiguous runs")
    if config.tile > 1 and not _copying_axes(transfer, row):
        raise Unsupported("the destination has no copies of a row that differ only in their alignment")
    kernel = _RowKernel(transfer, config, _with_spare_vector(row) if config.tile > 1 else row).write()
    return Program((replace(kernel, registers=_most_registers(transfer, row, config)),))


def _most_registers(transfer: Transfer, row: Row, config: Config) -> int:
    """The gradient of a narrow pad fits in 72, and four more of its one-warp blocks are then resident than with 80."""
    if config.warps > 1 or config.unroll > 4 or not transfer.sums or transfer.casts or transfer.itemsize > 4:
        return 255
    is_plain = len(row.segments) == len(row.axes) == 1 and transfer.strided
    is_plain = is_plain and not any(step.sums and step.uniform for step in transfer.steps())
    return 72 if is_plain and row.turns(config.unroll) <= 2 and most_terms(transfer, row.axes) <= 2 else 255


class _Portion(NamedTuple):
    """What a thread has in flight at once. Tiles are [step, thread] for the body and [turn, thread] for the border."""

    steps: int
    vector: Expr
    in_body: Expr
    turns: int
    column: Expr
    on_border: Expr


class _RowKernel:
    def __init__(self, transfer: Transfer, config: Config, row: Row) -> None:
        self.transfer, self.config, self.row = transfer, config, row
        self.count = VECTOR // elements.widest_item(transfer)  # with a cast, the other side's vectors are shorter
        self.word = elements.word_size(transfer, VECTOR)
        self.words = self.count * transfer.itemsize // self.word  # in a vector of the source
        self.converts = bool(transfer.casts) and not transfer.sums
        self.outer = range(row.axes[0])
        widths = [segment.lanes(config.unroll) for segment in row.segments]
        self.copying = _copying_axes(transfer, row) if config.tile > 1 else {}
        self.copies = math.prod(self.copying.values())
        self.groups = cdiv(self.copies, config.tile)  # of the copies of one row
        self.threads = transfer.size // row.size // self.copies * self.groups * sum(widths)
        self.turns = row.turns(config.unroll)
        self.w = w = Writer(transfer, config, max(self.threads, 2 * row.size, self.copies))
        self.src = w.pointer("src", elements.pointee(transfer))
        self.dst = w.pointer("dst", elements.pointee(transfer, transfer.dst_itemsize))

        index = w.let("index", w.block_id() * config.threads + arange(config.threads))
        self.live = w.let("live", index < w.parameter("threads", self.threads))
        number, lane = w.divmod(index, "row_lanes", sum(widths), ("row", "row_lane"))
        self.group = ZERO
        if self.groups > 1:
            number, self.group = w.divmod(number, "groups", self.groups, ("distinct_row", "group"))
        loops = loops_of(transfer, [axis for axis in self.outer if axis not in self.copying])
        self.coordinates = decode(w, number, windows_together(transfer, loops))
        self.target = destination(w, transfer, self.coordinates, (config.threads,))
        firsts = list(accumulate(widths[:-1], initial=0))
        self.past = [w.let(f"past{i}", lane >= w.parameter(f"lanes_to{i}", n)) for i, n in enumerate(firsts[1:])]
        self.lane = w.let("lane", lane - self.own("first_lane", firsts)) if self.past else lane
        self.lanes = self.own("lanes", widths)
        if not self.copying:
            self.find_body()

    def find_body(self) -> None:
        """In the row of the destination that starts at `target`."""
        w, segments = self.w, self.row.segments
        w.comment("The body is the aligned vectors that lie wholly in one run.")
        first = self.own("first", [s.first for s in segments])
        head = -(self.target + first) & self.count - 1
        self.body = w.let("body", first + (head.to("tl.int32") if w.far else head))
        last = self.own("last", [s.last for s in segments])
        self.vectors = w.let("vectors", last - self.body >> self.count.bit_length() - 1)

    def in_vector(self, offset: Expr) -> Expr:
        """How many elements of its aligned vector come before this one."""
        return (offset.to("tl.int32") if self.w.far else offset) & self.count - 1

    def own(self, name: str, values: Sequence[int]) -> Expr:
        """A figure of the segment that this thread works on. Those after the first are passed as changes to it."""
        w, (first, *others) = self.w, values
        base, change = w.parameter(name, first), ZERO
        for i, (past, value) in enumerate(zip(self.past, others, strict=True), 1):
            change = where(past, w.parameter(f"{name}_change{i}", value - first), change)
        return w.let(f"own_{name}", base + change)

    def write(self) -> Kernel:
        w, transfer = self.w, self.transfer
        start = origin(w, transfer, self.coordinates, (self.config.threads,))
        across = [axis for axis in self.outer if axis not in self.row.sliding]
        for reader in paths(w, transfer, self.live, self.coordinates, across):
            rows = reader.sources(self.coordinates, start, across)
            if self.copying:
                self.move_to_copies(*rows)
                continue
            parts = cdiv(self.config.unroll, _SUMMED_AT_ONCE) if reader.adds else 1
            with w.loop("part", call("range", w.parameter("parts", parts))) if parts > 1 else nullcontext(ZERO) as part:
                self.move(rows, self.portion(part, parts), reader.adds)
        method = (
            f"Shifts misaligned rows into 16-byte accesses. Lanes share a row, and each moves {self.config.unroll} "
            f"vectors of its body and {self.turns} elements of its border."
        )
        return w.finish("rows", method, cdiv(self.threads, self.config.threads))

    def portion(self, part: Expr, parts: int) -> _Portion:
        """One of `parts` equal parts of a thread's work."""
        w, segments = self.w, self.row.segments
        steps, turns = self.config.unroll // parts, cdiv(self.turns, parts)
        vector = w.let("vector", (part * steps + arange(steps)).along(0, 2) * self.lanes + self.lane)
        in_body = w.let("in_body", self.live & (vector < self.vectors))
        w.comment("The border is whatever lies on either side of the body.")
        begin = self.own("begin", [s.begin for s in segments]) if self.past else ZERO
        nth = w.let("nth", (part * turns + arange(turns)).along(0, 2) * self.lanes + (begin + self.lane))
        column = w.let("column", where(nth < self.body, nth, nth + self.vectors * self.count))
        on_border = w.let("on_border", self.live & (column < self.own("end", [s.end for s in segments])))
        return _Portion(steps, vector, in_body, turns, column, on_border)

    def move(self, rows: Iterable[Source], portion: _Portion, adds: bool) -> None:
        """Nothing is stored until all is loaded, so that each source row costs one trip to memory."""
        w, transfer, threads = self.w, self.transfer, self.config.threads
        shape, total = str((portion.steps, threads, self.count)), elements.total_type(transfer)
        if adds:
            body = w.variable("body_sums", call("tl.zeros", shape, total))
        if transfer.sums:
            border = w.variable("border_sums", call("tl.zeros", str((portion.turns, threads)), total))
        for row in rows:
            row = replace(row, offset=w.let("source_row", row.offset))
            # The border's loads go first, unless they take a loop, which would wait for each.
            unrolled = most_terms(transfer, self.row.axes) <= _UNROLLED_BORDER
            terms = list(self.load_border(row, portion)) if unrolled else self.load_border(row, portion)
            words = w.let("words", self.load_body(self.in_segment(row), portion))
            for element in terms:
                if transfer.sums:
                    w.update(border, border + elements.to_total(transfer, element))
            if adds:
                w.update(body, body + self.terms_in(words, shape))
        if transfer.sums and (adds or transfer.casts):
            words = elements.from_total(transfer, body if adds else self.terms_in(words, shape))
        address = self.address(self.dst, self.target + self.body, portion.vector, words=not (adds or transfer.casts))
        w.store_steps(address, words, portion.in_body.by_lane())
        self.store_border(elements.from_total(transfer, border) if transfer.sums else element, portion)

    def store_border(self, border: Expr, portion: _Portion) -> None:
        address = self.w.let("address", self.dst + (self.target + portion.column))
        self.w.store_steps(address.by_lane(), border.by_lane(), portion.on_border.by_lane())

    def move_to_copies(self, row: Source) -> None:
        """A thread keeps pairs of the source's vectors. For each copy it stores the vector that starts in the first."""
        w, segments, bits, live = self.w, self.row.segments, self.count.bit_length() - 1, self.live
        first, last = self.own("first", [s.first for s in segments]), self.own("last", [s.last for s in segments])
        row = replace(row, offset=w.let("source_row", row.offset))
        source = self.in_segment(row)
        start = w.let("start", row.offset + first + self.own("shift", [s.shift or 0 for s in segments]))
        phase = w.let("phase", self.in_vector(start))
        final = w.let("final", phase + last - first - 1 >> bits)
        pair = w.let("pair", arange(self.config.unroll).along(0, 2) * self.lanes + self.lane)
        address, fill = self.address(self.src, start, pair), source.fill(self.fills(), lambda e: e.along(1, 3))
        low = w.let("low", w.load_steps(address, source.mask(live, pair <= final).by_lane(), fill))
        high = w.let("high", w.load_steps(address + self.words, source.mask(live, pair < final).by_lane(), fill))

        each = w.parameter("group_copies", cdiv(self.copies, self.groups))
        with w.loop("turn", call("range", each)) as turn:
            copy = w.let("copy", self.group * each + turn + call("tl.zeros_like", self.lane))
            self.live = w.let("live", live & (copy < w.parameter("copies", self.copies)))
            coordinates = self.coordinates | decode(w, copy, self.copying)
            self.target = destination(w, self.transfer, coordinates, (self.config.threads,))
            self.find_body()
            ahead = w.let("ahead", phase + self.body - first)
            vector = w.let("vector", pair - (ahead >> bits))
            in_body = w.let("in_body", self.live & (vector >= 0) & (vector < self.vectors))
            portion = self.portion(ZERO, 1)
            (border,) = self.load_border(row, portion)
            words = self.shifted(low, high, w.let("skip", (ahead & self.count - 1) * self.transfer.itemsize))
            w.store_steps(self.address(self.dst, self.target + self.body, vector), words, in_body.by_lane())
            self.store_border(border, portion)

    def terms_in(self, words: Expr, shape: str) -> Expr:
        """The elements of a source row's words, ready to add."""
        transfer, kind = self.transfer, f"tl.{self.transfer.dtype}"
        if transfer.casts:
            return elements.to_total(transfer, self.elements_in(words, shape))
        if transfer.itemsize == 2:
            return call("tl.reshape", call("unpack_halves", words, kind), shape)
        return call(f"{words}.to", kind, bitcast=True)

    def elements_in(self, words: Expr, shape: str) -> Expr:
        if self.words == self.count:
            return words
        rows = call("tl.reshape", words, f"({words}.shape[0] * {self.config.threads}, {self.words})")
        return call("tl.reshape", call("elements_of", rows, f"tl.int{8 * self.transfer.itemsize}"), shape)

    def address(self, pointer: Expr, element: Expr, vector: Expr, words: bool = True) -> Expr:
        """The words, or elements, of the aligned vectors that lie `vector` on from the one with `element` in it."""
        lanes = self.words if words else self.count
        if words:
            pointer = pointer.to(f"tl.pointer_type(tl.int{8 * self.word})")
        index = self.w.let("place", (element >> self.count.bit_length() - 1) + vector)
        return self.w.let("address", pointer + (index.by_lane() * lanes + arange(lanes)))

    def load_body(self, source: Source, portion: _Portion) -> Expr:
        """The source row's share of the body, as words; or as the destination's elements, if it `converts`."""
        w, transfer = self.w, self.transfer
        lanes, per_word, fills = self.words, self.word // transfer.itemsize, self.fills()
        shift = self.own("shift", [s.shift or 0 for s in self.row.segments])
        start = w.let("start", source.offset + self.body + shift + self.slid())
        skip = w.let("skip", self.in_vector(start) * transfer.itemsize)
        edges = self.edges(source, portion.vector)
        wanted = w.let("wanted", source.mask(portion.in_body, *(edge.any_kept for edge in edges)))
        fill = source.fill(fills, lambda e: e.along(1, 3))
        address = self.address(self.src, start, portion.vector)
        other = ZERO if self.converts else fill
        low = w.let("low", w.load_steps(address, wanted.by_lane(), other))
        high = w.let("high", w.load_steps(address + lanes, (wanted & skip.differs(0)).by_lane(), other))
        value = low if self.row.in_phase else self.shifted(low, high, skip)
        if self.converts:
            bits = self.elements_in(w.let("shifted", value), str((portion.steps, self.config.threads, self.count)))
            value = elements.converted_or_filled(transfer, bits, wanted.by_lane(), fill)
            lanes, per_word = self.count, 1
        if not edges:
            return value
        return masked(w.let("shifted", value), fills[0], [e.laid(Expr.by_lane) for e in edges], arange(lanes), per_word)

    def shifted(self, low: Expr, high: Expr, skip: Expr) -> Expr:
        """The vectors that start `skip` bytes into `low`, and end in `high`."""
        if self.word == 8:
            return call("realign_wide", low, high, skip.along(1, 2))
        if self.words == 4:
            return call("realign", low, high, skip.along(1, 2), self.word > self.transfer.itemsize)
        if self.words == 2:
            return call("realign_narrow", low, high, skip.along(1, 2))
        return call("funnel", low, high, (skip * 8).along(1, 3))

    def slid(self) -> Expr:
        """How far along its padded axis a row that slides lies."""
        w, axes = self.w, self.transfer.axes
        if (number := axes[-1].junction) is None:
            return ZERO
        parts = (self.coordinates[i] * stride(w, f"src_stride{i}", axes[i].src_stride) for i in self.row.sliding)
        return w.let("slid", sum(parts, w.parameter(f"flat{number}_offset", self.transfer.junctions[number].offset)))

    def fills(self) -> list[Expr]:
        return elements.fill_words(self.w, self.transfer, self.transfer.dst_itemsize if self.converts else self.word)

    def load_border(self, row: Source, portion: _Portion) -> Iterator[Expr]:
        """Each term of the source row's share of the border."""
        w, transfer, axes, live = self.w, self.transfer, self.row.axes, portion.on_border
        reader = UnrolledReader if most_terms(transfer, axes) <= _UNROLLED_BORDER else Reader
        fills = self.fills()
        coordinates = decode(w, portion.column, loops_of(transfer, axes))
        for source in reader(w, transfer, live).sources(
            self.coordinates | coordinates, row, (*self.row.sliding, *axes)
        ):
            fill = ZERO if transfer.sums else source.fill(fills, lambda inside: (inside & live).by_lane())
            address = w.let("address", self.src + source.offset)
            mask = source.mask(live).by_lane()
            value = w.load_steps(address.by_lane(), mask, ZERO if self.converts else fill)
            if self.converts:  # left unnamed, so that it is converted where it is stored, once the body's loads are out
                value = elements.converted_or_filled(transfer, w.let("bits", value), mask, fill)
            element = call("tl.reshape", value, str((portion.turns, self.config.threads)))
            yield element if self.converts else w.let("element", element)

    def in_segment(self, source: Source) -> Source:
        """Lanes of a segment that is all fill load nothing."""
        for i, segment in enumerate(self.row.segments):
            if segment.shift is None:
                outside = [*(~past for past in self.past[max(i - 1, 0) : i]), *self.past[i : i + 1]]
                source = source.given(any_of(outside) if outside else self.lane < 0, segment.layer)
        return source

    def edges(self, source: Source, vector: Expr) -> list[Edge]:
        """The bands that cross this row."""
        edges = []
        for depth, step in enumerate(self.transfer.axes[-1].steps):
            if step.rule == "band":
                partial = source.partial_margin(step)
                assert partial is not None
                first = band_margin(self.w, step, self.body, f"_body{depth}", partial)
                margin = first + vector * self.count if step.stride > 0 else first - vector * self.count
                edges.append(Edge(self.w.let("margin", margin), step.stride, self.count))
        return edges
