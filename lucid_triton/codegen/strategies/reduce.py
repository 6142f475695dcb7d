"""Long sums with few results: threads, and then blocks, share each sum so that the card is full.

The order of additions is fixed. Blocks that share a sum write partial sums, which a second launch adds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...maps import Axis, Step, Transfer
from ...maps.simplify import sum_axis
from .. import elements
from ..config import Config, Unsupported
from ..expr import Expr, arange, call, where
from ..fetch import Tile, Unit, summed_in_groups
from ..indexing import Reader, Source, Terms, decode, destination, loops_of
from ..occupancy import FULL_CARD, Forecast, power_below, traffic
from ..program import Kernel, Program
from ..units import regroup, widen
from ..writer import Writer, cdiv

_LONG = 16  # terms
_SCRATCH = 1 << 23  # bytes, at most


class _SharedSum(Reader):
    """Deals the terms of one step out to the threads and blocks that share it."""

    def __init__(self, w: Writer, transfer: Transfer, live: Expr, part: Expr) -> None:
        super().__init__(w, transfer, live)
        self.shared, self.part = _longest(transfer)[1], part

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        if step is not self.shared:
            yield from super().counters(step, tag, terms, source)
            return
        w, config, count = self.w, self.w.config, terms.count
        end = count if step.uniform else call("tl.max", where(source.mask(self.live), count, 0), 0)
        rounds = call("tl.cdiv", end, config.tile * config.splits)
        with w.loop("turn", call("tl.range", rounds, loop_unroll_factor=config.unroll)) as turn:
            k = w.let(f"k{tag}", turn * (config.tile * config.splits) + self.part)
            yield k, replace(source.given(k < count), copies=config.unroll * source.copies)


def _longest(transfer: Transfer) -> tuple[Axis, Step]:
    return max(((a, step) for a in transfer.axes for step in a.steps if step.sums), key=lambda pair: pair[1].most_terms)


def _in_units(transfer: Transfer) -> tuple[Transfer, Unit]:
    """Vectors along the results if they line up, or else along the terms."""
    axis, step = _longest(transfer)
    for count in (width // transfer.itemsize for width in (16, 8, 4) if width > transfer.itemsize):
        if wide := widen(transfer, count):
            return wide, Unit(count, count)
        if axis.only_sums and axis.src_stride == 1 and step.length % count == 0:
            others = tuple(other for other in transfer.axes if other is not axis)
            if units := regroup(transfer, sum_axis(step.length // count, 1), others, count, 1):
                return units, summed_in_groups(count, 1)
    return transfer, Unit()


def _folded(transfer: Transfer) -> tuple[Transfer, int]:
    """A sum of dense rows that do not line up, as a sum of longer rows that do; and how many rows make one."""
    count = elements.VECTOR // transfer.itemsize
    match transfer.axes:
        case (rows, Axis(width, 1, 1, ())) if rows.only_sums and rows.src_stride == width:
            fold = math.gcd(count // math.gcd(count, width), rows.length)
            if transfer.src_offset % count == 0 and rows.length >= 128 * fold and 8 * fold * width <= _SCRATCH:
                axes = sum_axis(rows.length // fold, fold * width), Axis(fold * width, 1, 1)
                return (replace(transfer, axes=axes), fold) if fold > 1 else (transfer, 1)
    return transfer, 1


def _terms_are_adjacent(units: Transfer) -> bool:
    return abs(_longest(units)[0].src_stride) == 1


def configs(transfer: Transfer) -> list[Config]:
    if not transfer.sums or not transfer.strided or _longest(transfer)[1].most_terms < _LONG:
        return []
    return [_config(_folded(transfer)[0], cards, unroll) for unroll in (8, 4) for cards in (1, 2, 4, 8)]


def estimate(transfer: Transfer, config: Config) -> float:
    units, _ = _in_units(_folded(transfer)[0])
    loads = cdiv(units.most_terms, config.tile * config.splits)
    blocks = cdiv(units.size, config.threads // config.tile) * config.splits
    forecast = Forecast(blocks, config.warps, 48, cdiv(loads, config.unroll), 100 + 20 * loads, 4 * loads)
    return forecast.share(traffic(transfer))


def _config(transfer: Transfer, cards: int, unroll: int, may_split: bool = True) -> Config:
    units, _ = _in_units(transfer)
    terms, threads = _longest(units)[1].most_terms, 256
    sharers = power_below(min(cdiv(cards * FULL_CARD, units.size) * 2 - 1, terms // unroll))
    if _terms_are_adjacent(units):
        tile = min(threads, max(sharers, power_below(min(32, max(2, terms // 8)))))
    else:
        tile = min(sharers, threads // min(8, power_below(units.size)))
    splits = power_below(min(sharers // tile, _SCRATCH // (8 * transfer.size), 1024)) if may_split else 1
    return Config("reduce", threads // 32, unroll, tile=tile, splits=splits)


def generate(transfer: Transfer, config: Config) -> Program:
    if not transfer.sums or not transfer.strided or config.tile > config.threads:
        raise Unsupported("there is no sum that this many threads could share")
    wide, fold = _folded(transfer)
    if config.splits == fold == 1:
        return Program((_kernel(transfer, config, "src", "dst"),))
    dtype, itemsize = ("float64", 8) if transfer.itemsize == 8 else ("float32", 4)
    if config.splits * wide.size * itemsize > _SCRATCH:
        raise Unsupported("the partial sums would take too much memory")
    # Partial sums are dense, in the destination's order, one split after another.
    first = replace(wide, axes=tuple(replace(axis, dst_stride=step) for axis, step in _packed(wide)), dst_offset=0)
    results = [Axis(axis.size, axis.dst_stride, step) for axis, step in _packed(transfer) if axis.size > 1]
    second = Transfer(
        (sum_axis(config.splits * fold, transfer.size), *(results or [Axis(1, 1, 1)])),
        itemsize,
        dtype,
        dst_offset=transfer.dst_offset,
        src_span=(0, config.splits * wide.size),
    )
    finishing = replace(_config(second, 1, 4, may_split=False), exact=config.exact)
    kernels = _kernel(first, config, "src", "scratch"), _kernel(second, finishing, "scratch", "dst", transfer)
    return Program(kernels, config.splits * wide.size * itemsize)


def _packed(transfer: Transfer) -> list[tuple[Axis, int]]:
    """Each axis, with the stride that it has in a dense destination."""
    sizes = [axis.size for axis in transfer.axes]
    return [(axis, math.prod(sizes[i + 1 :])) for i, axis in enumerate(transfer.axes)]


def _kernel(transfer: Transfer, config: Config, reads: str, writes: str, result: Transfer | None = None) -> Kernel:
    """One stage. `result` gives the type that is stored, where it is not the one that is loaded."""
    (units, unit), result = _in_units(transfer), result or transfer
    parts, results, adjacent = config.tile, config.threads // config.tile, _terms_are_adjacent(units)
    w = Writer(transfer, config, units.size)
    tile, positions = Tile(w, transfer, unit, config.threads), w.parameter("positions", units.size)
    partial = "fp64" if transfer.itemsize == 8 else "fp32"
    src, dst = (
        w.pointer(reads, tile.pointee),
        w.pointer(writes, partial if writes == "scratch" else elements.pointee(result)),
    )

    thread = w.let("thread", arange(config.threads))
    index = w.let("index", w.block_id() * results + (thread // parts if adjacent else thread % results))
    part = thread % parts if adjacent else thread // results
    part = w.let("part", w.block_id(1) * parts + part if config.splits > 1 else part)
    reader = _SharedSum(w, units, w.let("live", index < positions), part)
    total, _ = tile.fetch(reader, decode(w, index, loops_of(units)), src)

    w.comment(f"Add up the {parts} threads that share each result.")
    shape = (results, parts, tile.dst_lanes) if adjacent else (parts, results, tile.dst_lanes)
    total = w.let("sums", call("tl.sum", call("tl.reshape", total, str(shape)), int(adjacent)))
    index = w.let("result", w.block_id() * results + arange(results))
    target = destination(w, units, decode(w, index, loops_of(units)), (results,))
    if writes == "scratch":
        target += w.block_id(1) * positions
    else:
        total = elements.from_total(result, total)
    w.store(tile.dst_address(dst, target), total, tile.per_position(index < positions))
    stage = "partial sums for a second launch" if writes == "scratch" else "the results"
    method = f"Shares each sum among {parts} threads of a block, and writes {stage}."
    return w.finish("reduce" if reads == "src" else "reduce_partials", method, cdiv(units.size, results), config.splits)
