"""Long rows that do not line up: aligned stores, each built from two aligned loads and a shift.

Several lanes share a row. Each finds the source row and the shift once, and moves a few vectors of the row's body and
a few elements of its border. A row with several long stretches gives each its own lanes.
"""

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


def configs(transfer: Transfer) -> list[Config]:
    row = _planned(transfer)
    if row is None:
        return []
    warps = 1 if branches(transfer, range(row.axes[0])) else 4
    # Four vectors a thread take fewer instructions than two, but need lanes enough to fill a line, and many waves.
    long = row.lanes(4) * VECTOR >= LINE and transfer.size * transfer.itemsize >= _MANY_WAVES
    long = long and all(axis.src_stride for axis in transfer.axes)  # a tile moves too little for so many registers
    return [Config("rows", warps, unroll) for unroll in ((4, 2, 8, 1) if long else (2, 4, 1))]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    row, unroll = _planned(transfer), config.unroll
    assert row is not None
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


def generate(transfer: Transfer, config: Config) -> Program:
    row = plan_row(transfer)
    if row is None:
        raise Unsupported("the rows are not mostly contiguous runs")
    kernel = _RowKernel(transfer, config, row).write()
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
        self.threads, self.turns = transfer.size // row.size * sum(widths), row.turns(config.unroll)
        self.w = w = Writer(transfer, config, max(self.threads, 2 * row.size))
        self.src = w.pointer("src", elements.pointee(transfer))
        self.dst = w.pointer("dst", elements.pointee(transfer, transfer.dst_itemsize))

        index = w.let("index", w.block_id() * config.threads + arange(config.threads))
        self.live = w.let("live", index < w.parameter("threads", self.threads))
        number, lane = w.divmod(index, "row_lanes", sum(widths), ("row", "row_lane"))
        self.coordinates = decode(w, number, windows_together(transfer, loops_of(transfer, self.outer)))
        self.target = destination(w, transfer, self.coordinates, (config.threads,))
        firsts = list(accumulate(widths[:-1], initial=0))
        self.past = [w.let(f"past{i}", lane >= w.parameter(f"lanes_to{i}", n)) for i, n in enumerate(firsts[1:])]
        self.lane = w.let("lane", lane - self.own("first_lane", firsts)) if self.past else lane
        self.lanes = self.own("lanes", widths)

        w.comment("The body is the aligned vectors that lie wholly in one run.")
        first = self.own("first", [s.first for s in row.segments])
        head = -(self.target + first) & self.count - 1
        self.body = w.let("body", first + (head.to("tl.int32") if w.far else head))
        last = self.own("last", [s.last for s in row.segments])
        self.vectors = w.let("vectors", last - self.body >> self.count.bit_length() - 1)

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
        border = elements.from_total(transfer, border) if transfer.sums else element
        address = w.let("address", self.dst + (self.target + portion.column))
        w.store_steps(address.by_lane(), border.by_lane(), portion.on_border.by_lane())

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
        skip = w.let("skip", ((start.to("tl.int32") if w.far else start) & self.count - 1) * transfer.itemsize)
        edges = self.edges(source, portion.vector)
        wanted = w.let("wanted", source.mask(portion.in_body, *(edge.any_kept for edge in edges)))
        fill = source.fill(fills, lambda e: e.along(1, 3))
        address = self.address(self.src, start, portion.vector)
        other = ZERO if self.converts else fill
        low = w.let("low", w.load_steps(address, wanted.by_lane(), other))
        high = w.let("high", w.load_steps(address + lanes, (wanted & skip.differs(0)).by_lane(), other))
        if self.row.in_phase:
            value = low
        elif self.word == 8:
            value = call("realign_wide", low, high, skip.along(1, 2))
        elif lanes == 4:
            value = call("realign", low, high, skip.along(1, 2), per_word > 1)
        elif lanes == 2:
            value = call("realign_narrow", low, high, skip.along(1, 2))
        else:
            value = call("funnel", low, high, (skip * 8).along(1, 3))
        if self.converts:
            bits = self.elements_in(w.let("shifted", value), str((portion.steps, self.config.threads, self.count)))
            value = elements.converted_or_filled(transfer, bits, wanted.by_lane(), fill)
            lanes, per_word = self.count, 1
        if not edges:
            return value
        return masked(w.let("shifted", value), fills[0], [e.laid(Expr.by_lane) for e in edges], arange(lanes), per_word)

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
