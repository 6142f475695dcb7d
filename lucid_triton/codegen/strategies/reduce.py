"""Long sums with few results: threads, and then blocks, share each sum so that the card is full.

The order of additions is fixed. Blocks that share a sum write partial sums, which a second launch adds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...base.gpus import LINE, SECTOR
from ...base.integers import gcd
from ...maps import Axis, Step, Transfer
from ...maps.simplify import sum_axis
from .. import elements
from ..config import Config, Unsupported
from ..expr import ZERO, Expr, arange, call, where
from ..fetch import Tile, Unit
from ..indexing import Coordinates, Reader, Source, Terms, decode, destination, loops_of, origin
from ..occupancy import FULL_CARD, Forecast, indexing, kept_for_last, lines_touched, power_below
from ..program import Kernel, Program
from ..units import regroup, widen
from ..writer import Writer, cdiv

_LONG = 8  # terms; one thread loads fewer than this in one trip, so sharing their sum gains nothing
_SCRATCH = 1 << 23  # bytes, at most
_SECOND_LAUNCH = 3 << 20  # bytes that a copy moves in the life of one small block, about a microsecond


class _Sums(NamedTuple):
    """A transfer in the units that a thread loads, and the steps whose terms the threads share."""

    units: Transfer
    unit: Unit
    shared: tuple[Step, ...]  # every axis that only sums, or else the longest step; the fastest is last
    apart: int  # units between the terms of the fastest shared step
    covered: int = 0  # if not 0, that step's terms are the aligned vectors that cover this many elements

    @property
    def terms(self) -> int:
        return math.prod(step.most_terms for step in self.shared)

    @property
    def unit_bytes(self) -> int:
        return self.unit.src * self.units.itemsize

    def adjacent(self, results: int) -> int:
        """How many neighbouring threads take different results. The threads after them take the next term."""
        return min(results, power_below(2 * self.apart - 1)) if self.apart * self.unit_bytes < LINE else results


def _in_units(transfer: Transfer) -> tuple[Transfer, Unit]:
    """Vectors along the results if they line up, or else along the terms."""
    terms = next((a for a in transfer.axes if a.only_sums and a.src_stride == 1 and a.junction is None), None)
    for count in (width // transfer.itemsize for width in (16, 8, 4) if width > transfer.itemsize):
        if wide := widen(transfer, count):
            return wide, Unit(count, count)
        if terms and terms.length % count == 0:
            others = tuple(other for other in transfer.axes if other is not terms)
            if units := regroup(transfer, sum_axis(terms.length // count, 1), others, count, 1):
                return units, Unit(count, 1)
    return transfer, Unit()


def _covered(transfer: Transfer) -> _Sums | None:
    """Neighbouring terms that do not line up, as the vectors that cover them. Source offsets still count elements."""
    count, sums = elements.VECTOR // transfer.itemsize, [axis for axis in transfer.axes if axis.only_sums]
    if not sums or sums[-1].src_stride != 1 or sums[-1].length < 2 * count or not transfer.strided:
        return None
    if any(end % count for end in transfer.src_span) or not all(step.uniform for step in transfer.steps()):
        return None
    vectors = sum_axis(cdiv(sums[-1].length + count - 1, count), count)
    units = replace(transfer, axes=tuple(vectors if axis is sums[-1] else axis for axis in transfer.axes))
    return _Sums(units, Unit(count, 1), tuple(axis.steps[0] for axis in (*sums[:-1], vectors)), 1, sums[-1].length)


def _sums(transfer: Transfer) -> _Sums:
    units, unit = _in_units(transfer)
    if unit.src * transfer.itemsize < 8 and (covered := _covered(transfer)):
        return covered
    summing = [(axis, step) for axis in units.all_axes for step in axis.steps if step.sums]
    longest = max(summing, key=lambda pair: pair[1].most_terms)
    shared = [pair for pair in summing if pair[0].only_sums] if longest[0].only_sums else [longest]
    shared.sort(key=lambda pair: -abs(units.distance(pair[0])))
    return _Sums(units, unit, tuple(step for _, step in shared), abs(units.distance(shared[-1][0])))


def _folded(transfer: Transfer) -> tuple[Transfer, int]:
    """A sum of dense rows that do not line up, as a sum of longer rows that do; and how many rows make one."""
    count = elements.VECTOR // transfer.itemsize
    match transfer.axes:
        case (rows, Axis(width, 1, 1, ())) if rows.only_sums and rows.src_stride == width and transfer.strided:
            fold = gcd(count // gcd(count, width), rows.length)
            if transfer.src_offset % count == 0 and rows.length >= 128 * fold and 8 * fold * width <= _SCRATCH:
                axes = sum_axis(rows.length // fold, fold * width), Axis(fold * width, 1, 1)
                return (replace(transfer, axes=axes), fold) if fold > 1 else (transfer, 1)
    return transfer, 1


@kept_for_last
def _first_stage(transfer: Transfer) -> tuple[_Sums, int]:
    wide, fold = _folded(transfer)
    return _sums(wide), fold


def configs(transfer: Transfer) -> list[Config]:
    """`tile` threads of a block share a sum, and so do `splits` blocks."""
    if not transfer.sums or transfer.most_terms < _LONG:
        return []
    sums, _ = _first_stage(transfer)
    # Enough threads that each takes four trips at most, or else so many that their trips overlap in several waves.
    enough = min(16, max(2, cdiv(sums.units.size * sums.terms, 4 * 8 * FULL_CARD)))
    options = (_config(sums, fills, unroll) for fills, unroll in ((enough, 8), (4, 8), (8, 8), (1, 8), (8, 4)))
    return [config for config in dict.fromkeys(options) if config.tile * config.splits > 1 or sums.covered]


def _config(sums: _Sums, fills: int, unroll: int, may_split: bool = True) -> Config:
    """With enough threads to fill the GPU about `fills` times, as long as each has `unroll` terms."""
    results = sums.units.size
    adjacent = min(sums.adjacent(cdiv(2 * SECTOR, sums.unit_bytes)), power_below(results))
    coalescing = LINE // sums.unit_bytes // adjacent if sums.apart * sums.unit_bytes < LINE else 1
    sharers = power_below(min(max(cdiv(fills * FULL_CARD, results) * 2 - 1, coalescing), cdiv(sums.terms, unroll)))
    threads = min(512, max(128, 2 * adjacent * sharers))
    tile = min(sharers, threads // adjacent)
    splits = power_below(min(sharers // tile, _SCRATCH // (8 * results * sums.unit.dst), 1024)) if may_split else 1
    return Config("reduce", threads // 32, unroll, tile=tile, splits=splits)


def forecast(transfer: Transfer, config: Config) -> Forecast:
    sums, fold = _first_stage(transfer)
    units, results, lanes = sums.units, max(1, config.threads // config.tile), sums.unit.src
    turns = cdiv(sums.terms, config.tile * config.splits * config.unroll) * (units.most_terms // sums.terms)
    # A sum along a border is long for the blocks there alone.
    usual = turns if all(step.uniform for step in units.steps()) else max(1, turns * _evenness(units))
    adjacent = sums.adjacent(results)
    loops = [
        (axis.size, units.distance(axis) // (lanes if sums.covered else 1)) for axis in units.axes if not axis.only_sums
    ]
    if adjacent < 32:
        loops = [(results // adjacent, loops[-1][1] * adjacent), (config.tile, sums.apart), (adjacent, loops[-1][1])]
    shuffles = sums.unit.dst * (max(1, min(32 // adjacent, config.tile)).bit_length() - 1)
    shuffles += 4 * sums.unit.dst * (adjacent * config.tile > 32)
    each_term = (
        2 + 5 * len(sums.shared) + (4 if sums.covered else 2) * lanes + indexing(units.all_axes[len(units.axes) :])
    )
    partials = config.splits * fold
    return Forecast(
        blocks=cdiv(units.size, results) * config.splits,
        warps=config.warps,
        registers=20 + lanes + config.unroll * max(2, sums.unit_bytes / (2 if sums.covered else 4)),
        trips=usual,
        instructions=30 + 2 * indexing(units.axes) + usual * config.unroll * each_term + 6 * shuffles,
        passes=usual * config.unroll * lines_touched(loops, sums.unit_bytes) + shuffles + 1,
        most_trips=turns,
        later_bytes=_SECOND_LAUNCH + 8 * partials * transfer.size if partials > 1 else 0,
    )


def _evenness(units: Transfer) -> float:
    """The mean number of terms, as a share of the most."""
    return math.prod(step.length / step.size / step.most_terms for step in units.steps() if step.sums)


def generate(transfer: Transfer, config: Config) -> Program:
    if not transfer.sums or config.tile > config.threads:
        raise Unsupported("there is no sum that this many threads could share")
    wide, fold = _folded(transfer)
    if config.splits == fold == 1:
        return Program((_kernel(transfer, config, "src", "dst"),))
    dtype, itemsize = ("float64", 8) if transfer.dtype == "float64" else ("float32", 4)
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
    finishing = replace(_config(_sums(second), 1, 8, may_split=False), exact=config.exact)
    kernels = _kernel(first, config, "src", "scratch"), _kernel(second, finishing, "scratch", "dst", transfer)
    return Program(kernels, config.splits * wide.size * itemsize)


def _packed(transfer: Transfer) -> list[tuple[Axis, int]]:
    """Each axis, with the stride that it has in a dense destination."""
    sizes = [axis.size for axis in transfer.axes]
    return [(axis, math.prod(sizes[i + 1 :])) for i, axis in enumerate(transfer.axes)]


class _SharedSum(Reader):
    """Numbers the terms of the shared steps as one sequence. Each thread that shares the sum takes every nth."""

    def __init__(self, w: Writer, sums: _Sums, live: Expr, part: Expr) -> None:
        super().__init__(w, sums.units, live)
        self.sums, self.part, self.sharers = sums, part, w.config.tile * w.config.splits
        self.indices: dict[int, Expr] = {}  # inside the loop: the counter of each shared step

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        number = next((n for n, shared in enumerate(self.sums.shared) if shared is step), None)
        if number is None:
            yield from super().counters(step, tag, terms, source)
        elif self.indices:
            yield self.indices[number], source
        else:
            w, unroll = self.w, self.w.config.unroll
            count = w.parameter("terms", self.sums.terms) if step.uniform else terms.count
            end = count if step.uniform else call("tl.max", where(source.mask(self.live), count, 0), 0)
            turns = call("range", 0, end, unroll * self.sharers)
            with w.loop("first", turns) as first, w.loop("turn", call("tl.static_range", unroll)) as turn:
                k = w.let("k", self.part + first + turn * self.sharers)
                self.indices = decode(
                    w, k, {n: shared.most_terms for n, shared in enumerate(self.sums.shared)}, "terms"
                )
                yield self.indices[number], replace(source.given(k < count), copies=unroll * source.copies)
            self.indices = {}


def _covering_total(reader: _SharedSum, coordinates: Coordinates, src: Expr) -> Expr:
    """A thread's total of the terms in its vectors, without their neighbours that belong to other sums."""
    w, units, count = reader.w, reader.transfer, reader.sums.unit.src
    threads, length = w.config.threads, w.parameter("neighbours", reader.sums.covered)
    total = w.variable("total", call("tl.zeros", str((threads, 1)), elements.total_type(units, reader.sharers)))
    for source in reader.sources(coordinates, origin(w, units, coordinates, (threads,))):
        offset = w.let("source", source.offset)
        first = w.let("first_term", reader.indices[len(reader.indices) - 1] * count - (offset & count - 1)).along(0, 2)
        address = src + (offset >> count.bit_length() - 1).along(0, 2) * count + arange(count)
        value = w.let("value", w.load(address, source.mask(reader.live).along(0, 2) & (first < length), 0))
        is_term = (first + arange(count)).to("tl.uint64" if w.huge else "tl.uint32") < length
        w.update(total, total + call("tl.sum", where(is_term, elements.to_total(units, value), 0), 1, keep_dims=True))
    return total


def _kernel(transfer: Transfer, config: Config, reads: str, writes: str, result: Transfer | None = None) -> Kernel:
    """One stage. `result` gives the type that is stored, where it is not the one that is loaded."""
    sums, result = _sums(transfer), result or transfer
    units, parts, results = sums.units, config.tile, config.threads // config.tile
    groups, adjacent = cdiv(units.size, results), sums.adjacent(results)
    w = Writer(
        transfer, config, max(units.size * config.splits, sums.terms + 64 * config.tile * config.splits, sums.covered)
    )
    tile, positions = Tile(w, transfer, sums.unit, config.threads), w.parameter("positions", units.size)
    partial = "fp64" if transfer.dtype == "float64" else "fp32"
    src = w.pointer(reads, tile.pointee)
    dst = w.pointer(writes, partial if writes == "scratch" else elements.pointee(result, result.dst_itemsize))

    split, group = ZERO, w.let("group", w.block_id())
    if config.splits > 1:
        split, group = w.divmod(group, "groups", groups, ("split", "group"))
    thread = w.let("thread", arange(config.threads))
    index = w.let("index", group * results + thread // (parts * adjacent) * adjacent + thread % adjacent)
    part = w.let("part", split * parts + thread // adjacent % parts)
    reader = _SharedSum(w, sums, w.let("live", index < positions), part)
    coordinates = decode(w, index, loops_of(units))
    total = _covering_total(reader, coordinates, src) if sums.covered else tile.fetch(reader, coordinates, src)[0]

    w.comment(f"Add up the {parts} threads that share each result.")
    total = call("tl.sum", call("tl.reshape", total, str((results // adjacent, parts, adjacent, tile.dst_lanes))), 1)
    total = w.let("sums", call("tl.reshape", total, str((results, tile.dst_lanes))))
    index = w.let("result", group * results + arange(results))
    target = destination(w, units, decode(w, index, loops_of(units)), (results,))
    if writes == "scratch":
        target += split * positions
    else:
        total = elements.from_total(result, total)
    w.store(tile.dst_address(dst, target), total, tile.per_position(index < positions))
    stage = "partial sums for a second launch" if writes == "scratch" else "the results"
    method = f"Shares each sum among {parts} threads of a block, and writes {stage}."
    return w.finish("reduce" if reads == "src" else "reduce_partials", method, groups * config.splits)
