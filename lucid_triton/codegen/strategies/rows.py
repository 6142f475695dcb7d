"""Long rows that do not line up: aligned stores, each built from two aligned loads and a shift.

Several lanes share a row. Each finds the source row and the shift once, moves a few vectors of the row's body, and
then helps with the border, element by element. A row with several long stretches gives each its own lanes.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate

from ...maps import Transfer
from .. import elements
from ..bands import Edge, masked
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, all_of, any_of, arange, call, where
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
)
from ..occupancy import FULL_CARD
from ..program import Kernel, Program
from ..segments import Row, Segment, plan_row
from ..writer import Writer, cdiv


@lru_cache(maxsize=8)
def _plan(transfer: Transfer) -> Row | None:
    return None if transfer.sums and transfer.itemsize == 1 else plan_row(transfer)


def _work(transfer: Transfer, row: Row, unroll: int) -> float:
    """Roughly, instructions a destination element, scaled up if the threads are too few or too scattered."""
    outer, widths = range(row.axes[0]), [segment.lanes(unroll) for segment in row.segments]
    lanes, threads = sum(widths), transfer.size // row.size * sum(widths)
    turns = max(cdiv(segment.border, width) for segment, width in zip(row.segments, widths, strict=True))
    shifting, masking = 17 * (not row.in_phase), 15 * transfer.axes[-1].rules.count("band")
    element = 16 * min(2, most_terms(transfer, row.axes))

    def moving(terms: int) -> int:
        vector = 13 + shifting + masking if terms == 1 else (33 + shifting) * terms
        return unroll * vector + turns * (6 + element * terms)

    thread: float = 35 + 12 * len(outer) + 25 * (len(widths) - 1)
    if branches(transfer, outer):
        # A warp sums if any of its rows is on a border.
        crowded = min(1.0, (32 / lanes + 2) / transfer.axes[outer[-1]].size)
        thread += 30 + (1 - crowded) * moving(1) + crowded * (40 + moving(2))
    else:
        thread += moving(most_terms(transfer, outer))
    scattered = {1: 2.5, 2: 1.3, 3: 1.1}.get(lanes, 1)
    return thread * lanes / row.size * scattered * max(1, FULL_CARD / threads) ** 2


@lru_cache(maxsize=8)
def _ranked(transfer: Transfer) -> dict[Config, float]:
    row = _plan(transfer)
    if row is None:
        return {}
    outer = range(row.axes[0])
    costs = {Config("rows", 1 if branches(transfer, outer) else 4, n): _work(transfer, row, n) for n in (1, 2, 4, 8)}
    # Sums and very long unrolling cost registers, and so loads in flight: 8 has to win clearly.
    doubt = 9 if most_terms(transfer, outer) > 1 else 1.12
    return dict(sorted(costs.items(), key=lambda item: item[1] * (doubt if item[0].unroll == 8 else 1)))


def configs(transfer: Transfer) -> list[Config]:
    return list(_ranked(transfer))


def estimate(transfer: Transfer, config: Config) -> float:
    per_vector = _ranked(transfer)[config] * VECTOR / transfer.itemsize
    return min(1.0, (90 / per_vector) ** 0.3)


def generate(transfer: Transfer, config: Config) -> Program:
    row = _plan(transfer)
    if row is None:
        raise Unsupported("the rows are not mostly contiguous runs")
    return Program((_Kernel(transfer, config, row).write(),))


class _Kernel:
    def __init__(self, transfer: Transfer, config: Config, row: Row) -> None:
        self.transfer, self.config, self.row = transfer, config, row
        self.count = VECTOR // transfer.itemsize
        self.word = elements.word_size(transfer, VECTOR)
        self.outer = range(row.axes[0])
        self.widths = [segment.lanes(config.unroll) for segment in row.segments]
        self.threads = transfer.size // row.size * sum(self.widths)
        self.w = w = Writer(transfer, config, max(self.threads, 2 * row.size))
        self.src, self.dst = (w.pointer(name, elements.pointee(transfer)) for name in ("src", "dst"))

        index = w.let("index", w.block_id() * config.threads + arange(config.threads))
        self.live = w.let("live", index < w.parameter("threads", self.threads))
        number, lane = w.divmod(index, "row_lanes", sum(self.widths), ("row", "seat"))
        self.coordinates = decode(w, number, loops_of(transfer, self.outer))
        self.target = destination(w, transfer, self.coordinates, (config.threads,))
        seats = list(accumulate(self.widths, initial=0))
        self.past = [w.let(f"past{i}", lane >= w.parameter(f"seat{i}", seat)) for i, seat in enumerate(seats[1:-1])]
        self.lane = (
            w.let("lane", lane - self.own("first_seat", lambda s: seats[row.segments.index(s)])) if self.past else lane
        )
        self.lanes = self.own("lanes", lambda s: s.lanes(config.unroll))

        w.comment("The body is the aligned vectors that lie wholly in one run.")
        first = self.own("first", lambda s: s.first)
        head = -(self.target + first) & self.count - 1
        self.body = w.let("body", first + (head.to("tl.int32") if w.far else head))
        self.vectors = w.let("vectors", self.own("last", lambda s: s.last) - self.body >> self.count.bit_length() - 1)

    def own(self, name: str, value: Callable[[Segment], int]) -> Expr:
        """A figure of the segment that this thread works on. Those after the first are passed as changes to it."""
        w, (first, *others) = self.w, self.row.segments
        base, change = w.parameter(name, value(first)), ZERO
        for i, (past, segment) in enumerate(zip(self.past, others, strict=True), 1):
            change = where(past, w.parameter(f"{name}_change{i}", value(segment) - value(first)), change)
        return w.let(f"own_{name}", base + change)

    def write(self) -> Kernel:
        w, transfer = self.w, self.transfer
        start = origin(w, transfer, self.coordinates, (self.config.threads,))
        for reader in paths(w, transfer, self.live, self.coordinates, self.outer):
            rows = partial(reader.sources, self.coordinates, start, self.outer)
            if reader.adds:
                self.move_body(rows(), adds=True)
                self.move_border(rows)
            else:
                (row,) = rows()
                row = replace(row, offset=w.let("source_row", row.offset))
                self.move_body([row], adds=False)
                self.move_border([row].copy)
        method = (
            f"Shifts misaligned rows into 16-byte accesses. Lanes share a row, and each moves {self.config.unroll} "
            "vectors of its body, then elements of its border."
        )
        return w.finish("rows", method, cdiv(self.threads, self.config.threads))

    def move_body(self, rows: Iterable[Source], adds: bool) -> None:
        w, transfer, config = self.w, self.transfer, self.config
        steps = arange(config.unroll).along(0, 2) * (self.lanes.along(1, 2) if self.past else self.lanes)
        vector = w.let("vector", steps + self.lane.along(1, 2))
        valid = w.let("valid", self.live.along(1, 2) & (vector < self.vectors.along(1, 2)))
        shape = str((config.unroll, config.threads, self.count))
        if adds:
            total = w.variable("total", call("tl.zeros", shape, elements.total_type(transfer)))
        for source in rows:
            value = self.load_shifted(self.in_segment(source), vector, valid)
            if adds:
                kind = f"tl.{transfer.dtype}"
                halves = call("tl.reshape", call("unpack_halves", value, kind), shape)
                w.update(total, total + (halves if transfer.itemsize == 2 else call(f"{value}.to", kind, bitcast=True)))
        address = self.address(self.dst, self.target + self.body, vector, words=not adds)
        w.store_steps(address, elements.from_total(transfer, total) if adds else value, valid.by_lane())

    def address(self, pointer: Expr, element: Expr, vector: Expr, words: bool = True) -> Expr:
        """The words, or elements, of the aligned vectors that lie `vector` on from the one with `element` in it."""
        lanes = VECTOR // self.word if words else self.count
        if words:
            pointer = pointer.to(f"tl.pointer_type(tl.int{8 * self.word})")
        index = self.w.let("place", (element >> self.count.bit_length() - 1).along(1, 2) + vector)
        return self.w.let("address", pointer + (index.by_lane() * lanes + arange(lanes)))

    def load_shifted(self, source: Source, vector: Expr, valid: Expr) -> Expr:
        """The source row's share of the body, as words."""
        w, transfer = self.w, self.transfer
        lanes, per_word = VECTOR // self.word, self.word // transfer.itemsize
        fills = elements.fill_words(w, transfer, self.word)
        start = w.let("start", source.offset + self.body + self.own("shift", lambda s: s.shift or 0))
        skip = w.let("skip", ((start.to("tl.int32") if w.far else start) & self.count - 1) * transfer.itemsize)
        edges = self.edges(source, vector)
        wanted = valid & source.mask().along(1, 2) if source.conditions else valid
        wanted = w.let("wanted", all_of([wanted, *(edge.any_kept for edge in edges)]))
        fill = source.fill(fills, lambda e: e.along(1, 3))
        address = self.address(self.src, start, vector)
        low = w.let("low", w.load_steps(address, wanted.by_lane(), fill))
        high = w.let("high", w.load_steps(address + lanes, (wanted & skip.differs(0).along(1, 2)).by_lane(), fill))
        if self.row.in_phase:
            value = low
        elif self.word == 8:
            value = w.let("value", call("realign_wide", low, high, skip.along(1, 2)))
        else:
            value = w.let("value", call("realign", low, high, skip.along(1, 2), per_word > 1))
        if not edges:
            return value
        return w.let("kept", masked(value, fills[0], [e.laid(Expr.by_lane) for e in edges], arange(lanes), per_word))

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
                first = band_margin(self.w, step, self.body, f"_body{depth}", partial).along(1, 2)
                margin = first + vector * self.count if step.stride > 0 else first - vector * self.count
                edges.append(Edge(self.w.let("margin", margin), step.stride, self.count))
        return edges

    def move_border(self, rows: Callable[[], Iterable[Source]]) -> None:
        w, transfer, row = self.w, self.transfer, self.row
        reader = UnrolledReader if most_terms(transfer, row.axes) <= 2 else Reader
        fills = elements.fill_words(w, transfer, self.word)
        turns = max(cdiv(s.border, lanes) for s, lanes in zip(row.segments, self.widths, strict=True))
        w.comment("The border is whatever lies on either side of the body.")
        begin = self.own("begin", lambda s: s.begin) if self.past else ZERO
        end = self.own("end", lambda s: s.end)
        with w.loop("turn", call("range", self.if_on_border(w.parameter("turns", turns)))) as turn:
            slot = w.let("slot", begin + self.lane + turn * self.lanes)
            column = w.let("column", where(slot < self.body, slot, slot + self.vectors * self.count))
            live = w.let("on_border", self.live & (column < end))
            coordinates = decode(w, column, loops_of(transfer, row.axes))
            if transfer.sums:
                total = w.variable(
                    "total", call("tl.zeros", str((self.config.threads,)), elements.total_type(transfer))
                )
            for outer in rows():
                for source in reader(w, transfer, live).sources(coordinates, outer, row.axes):
                    fill = ZERO if transfer.sums else source.fill(fills)
                    value = w.let("element", w.load(self.src + w.let("source", source.offset), source.mask(live), fill))
                    if transfer.sums:
                        w.update(total, total + elements.to_total(transfer, value))
            w.store(
                self.dst + (self.target + column),
                elements.from_total(transfer, total) if transfer.sums else value,
                live,
            )

    def if_on_border(self, turns: Expr) -> Expr:
        """A long sum's border is costly, so blocks that lie wholly in the middle of a long row skip it."""
        w, threads, lanes = self.w, self.config.threads, sum(self.widths)
        if self.past or lanes < 4 * threads or most_terms(self.transfer, self.outer) < 8:
            return turns
        _, seat = w.divmod(w.block_id() * threads, "row_lanes", lanes, ("first_row", "first_seat"))
        return where(
            (seat < w.parameter("border", self.row.segments[0].border)) | (seat + threads > self.lanes), turns, 0
        )
