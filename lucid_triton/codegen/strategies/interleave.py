"""A few short axes around a long one, regrouped in registers between wide accesses.

That is a repeat or a stride by a small factor, a pixel shuffle, or three channels moved first or last. A thread takes
a few neighbours on the long axis, and the short axes whole, so which element goes where is known when it compiles.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from ...base.gpus import SECTOR
from ...base.integers import gcd
from ...maps import Axis, Transfer
from .. import elements, pairs
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, lift, where
from ..indexing import Reader, decode, destination, loops_of, origin
from ..occupancy import (
    FULL_CARD,
    Forecast,
    indexing,
    kept_for_last,
    lines_touched,
    power_below,
    terms_in_block,
    traffic,
)
from ..program import Program
from ..units import grouped, reach, regroup
from ..writer import Writer, cdiv

_SHORT = 16  # elements between neighbours on the long axis, at most
_MOST_BYTES = 4 * VECTOR  # of a thread's run on one side; longer ones leave the lanes of a request too far apart
_MOST_ACCESSES = 16  # of one position, on each side
_FEW_ACCESSES = 9  # up to which a neighbouring short axis is taken along, to share the index arithmetic
_NARROW = 0.9  # of the forecast, if a side moves single bytes, or under 4 where it takes several accesses


class _Group(NamedTuple):
    """What a thread moves at one position of `units`, which counts words of `src_count` and `dst_count` elements."""

    units: Transfer
    inner: tuple[Axis, ...]  # the axes of a run of the destination, the long one first
    others: tuple[Axis, ...]  # the other short axes: each coordinate has a run of its own, or adds a term
    span: int  # source strides below this stay within a run of the source
    first: int  # where in such a run the element with all coordinates 0 lies
    src_count: int
    dst_count: int
    src_words: int  # of a run

    @property
    def far(self) -> list[Axis]:
        """The axes that count runs of the source."""
        return [axis for axis in (*self.inner[1:], *self.others) if abs(axis.src_stride) >= self.span]

    @property
    def dst_words(self) -> int:
        return math.prod(axis.size for axis in self.inner) // self.dst_count

    @property
    def pairs_up(self) -> bool:
        """Whether two threads store their runs together; see `pairs`."""
        is_wide = self.dst_count * self.units.dst_itemsize >= 4
        return self.dst_words > 1 and is_wide and self.units.axes[-1].size % 2 == 0

    @property
    def loads(self) -> int:
        return self.src_words * math.prod(axis.length for axis in self.far)

    @property
    def stores(self) -> int:
        return self.dst_words * math.prod(axis.size for axis in self.others)


def _group(transfer: Transfer) -> _Group | None:
    """Around the innermost axis that can be the long one."""
    if transfer.itemsize == VECTOR:
        return None
    apart = 1
    for number, axis in reversed(list(enumerate(transfer.axes))):
        if axis.dst_stride != apart or apart > _SHORT or axis.junction is not None or "band" in axis.rules:
            return None
        count = _neighbours(transfer, axis) if abs(axis.src_stride) <= _SHORT else None
        if count and (group := _around(transfer, number, count)):
            return group
        if not (axis.plain or (axis.rules == ("fill",) and len(transfer.fills) == 1 and axis.length > 0)):
            return None
        apart *= axis.size
    return None


def _neighbours(transfer: Transfer, long: Axis) -> int | None:
    """How many coordinates a thread takes: enough for whole vectors on the side that interleaves, if they divide."""
    if (long.src_stride, long.dst_stride) == (1, 1) or (long.src_stride == 0 and long.dst_stride > 1):
        return None
    sides = [n for n in (abs(long.src_stride) * transfer.itemsize, long.dst_stride * transfer.dst_itemsize) if n]
    count = max(VECTOR // gcd(VECTOR, n) for n in sides if n & n - 1 or n == max(sides))
    while count and grouped(long, count) is None:
        count //= 2
    if long.src_stride == 0 and count * long.dst_stride * transfer.dst_itemsize < VECTOR:
        return None  # the next axis out does better
    run = count * max(sides)
    return count if run % 4 == 0 and 8 <= run <= _MOST_BYTES else None


def _around(transfer: Transfer, number: int, count: int) -> _Group | None:
    long, outer = transfer.axes[number], transfer.axes[:number]
    span = max(2, abs(long.src_stride)) if long.src_stride else 1
    whole = [i for i, a in enumerate(outer) if a.junction is None and (a.plain or a.only_sums) and a.length <= _SHORT]
    near = [i for i in whole if 0 < abs(outer[i].src_stride) < abs(long.src_stride)]
    beside = [i for i in whole if i not in near and outer[i].plain and outer[i].size <= 4]
    beside = [i for i in beside if i == number - 1 or outer[i].src_stride == long.length * long.src_stride]
    for taken in ([*near, beside[-1]], near) if beside else (near,):
        rest = tuple(axis for i, axis in enumerate(outer) if i not in taken)
        inner = Axis(count, long.dst_stride, long.src_stride), *transfer.axes[number + 1 :]
        group = _aligned(
            transfer, rest, long, _Group(transfer, inner, tuple(outer[i] for i in taken), span, 0, 1, 1, 1)
        )
        if group and max(group.loads, group.stores) <= (_MOST_ACCESSES if taken == near else _FEW_ACCESSES):
            return group
    return None


def _aligned(transfer: Transfer, outer: tuple[Axis, ...], long: Axis, group: _Group) -> _Group | None:
    """The group in the widest words that line up, and that do not reach out of the source."""
    count, far = group.inner[0].size, group.far
    near = [group.inner[0], *(a for a in (*group.inner[1:], *group.others) if abs(a.src_stride) < group.span)]
    (low, high), steps = reach(0, near), grouped(long, count)
    starts = transfer.dst_offset, count * long.dst_stride, *(axis.dst_stride for axis in (*outer, *group.others))
    dst_count = gcd(VECTOR // transfer.dst_itemsize, *starts)
    src_count = gcd(VECTOR // transfer.itemsize, count * long.src_stride or 1, *(axis.src_stride for axis in far))
    while steps and src_count:
        start = (transfer.src_offset + low) // src_count * src_count
        words = cdiv(transfer.src_offset + high + 1 - start, src_count)
        positions = replace(steps, dst_stride=count * long.dst_stride, src_stride=count * long.src_stride)
        lowest, highest = reach(start, (*outer, *far, positions, Axis(words * src_count, 0, 1)))
        is_inside = transfer.strided and transfer.src_span[0] <= lowest and highest < transfer.src_span[1]
        if words * src_count == high + 1 - low or is_inside:
            apart = positions.dst_stride // dst_count, positions.src_stride // src_count
            inner = Axis(steps.size, *apart, steps.steps)
            if units := regroup(replace(transfer, src_offset=start), inner, outer, src_count, dst_count):
                return _Group(units, *group[1:4], transfer.src_offset - start, src_count, dst_count, words)
        src_count //= 2
    return None


_kept_group = kept_for_last(_group)


def configs(transfer: Transfer) -> list[Config]:
    group = _kept_group(transfer)
    if group is None:
        return []
    best = 1 if group.units.size < FULL_CARD else power_below(4 // group.loads // group.units.most_terms)
    return [
        Config("interleave", unroll=unroll)
        for unroll in dict.fromkeys((best, 1, 2, 4, 8))
        if unroll * group.loads <= 32
    ]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    group = _kept_group(transfer)
    assert group is not None
    units, places = group.units, config.threads * config.unroll
    read, written = group.src_count * transfer.itemsize, group.dst_count * transfer.dst_itemsize
    loops, terms = [axis for axis in units.axes if not axis.only_sums], terms_in_block(units.all_axes, places)
    src_lines = lines_touched(((axis.size, units.distance(axis)) for axis in loops), read)
    dst_lines = lines_touched(((axis.size, axis.dst_stride) for axis in loops), written)
    loads, in_flight = config.unroll * group.loads * terms, min(terms, max(4, 8 // config.unroll))
    moved = group.src_count * 2 * loads if transfer.sums else config.unroll * group.stores * group.dst_count
    sectors = min(group.dst_words, SECTOR / (written * (1 + group.pairs_up)))  # that stores carry, for each one filled
    is_narrow = any(size < (4 if n > 1 else 2) for size, n in ((read, group.loads), (written, group.stores)))
    return Forecast(
        blocks=cdiv(units.size, places),
        warps=config.warps,
        registers=16 + config.unroll * group.loads * (in_flight * max(1, read / 4) + group.src_count * transfer.sums),
        trips=terms / in_flight if all(step.steady for step in units.steps()) else terms,
        instructions=15 + config.unroll * (indexing(units.all_axes) + 3 * group.stores) + 3 * loads + moved,
        passes=loads * src_lines + config.unroll * group.stores * dst_lines,
        most_trips=units.most_terms / in_flight,
        l2_traffic=1 + (sectors - 1) * transfer.size * transfer.dst_itemsize / traffic(transfer),
        discount=_NARROW if is_narrow else 1,
    )


def generate(transfer: Transfer, config: Config) -> Program:
    group = _group(transfer)
    if group is None:
        raise Unsupported("no long axis lines up with a few short ones around it")
    units, places = group.units, config.threads * config.unroll
    w = Writer(transfer, config, units.size)
    index = w.let("index", w.block_id() * places + arange(places))
    live = w.let("live", index < w.parameter("positions", units.size))
    coordinates = decode(w, index, loops_of(units))
    columns = _read(w, group, Reader(w, units, live), coordinates)
    _write(w, group, columns, destination(w, units, coordinates, (places,)), live, index)
    method = (
        f"Loads {group.loads} x {group.src_count} elements, regroups them in registers and stores {group.stores} x "
        f"{group.dst_count}. Offsets count words of those sizes."
    )
    return Program((w.finish("interleave", method, cdiv(units.size, places)),))


def _coordinates(sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return product(*map(range, sizes))


def _read(w: Writer, group: _Group, reader: Reader, coordinates: dict[int, Expr]) -> dict[tuple[int, ...], list[Expr]]:
    """The elements of each run of the source, by its coordinates: converted, or summed over the outer axes."""
    units, count, places = group.units, group.src_count, w.config.threads * w.config.unroll
    src, fills = w.pointer("src", elements.pointee(units)), elements.fill_words(w, units, units.dst_itemsize)
    strides = [w.parameter(f"run_stride{i}", axis.src_stride // count) for i, axis in enumerate(group.far)]
    keys = list(_coordinates([*(axis.length for axis in group.far), group.src_words]))
    zeros = call("tl.zeros", str((places, count)), elements.total_type(units))
    words = {key: w.variable("total", zeros) for key in keys if units.sums}
    for source in reader.sources(coordinates, origin(w, units, coordinates, (places,))):
        offset, mask = w.let("source", source.offset), w.let("wanted", source.mask(reader.live)).along(0, 2)
        fill = ZERO if units.sums else source.fill(fills, lambda condition: condition.along(0, 2))
        for key in keys:
            run = sum((step * n for step, n in zip(strides, key, strict=False)), offset)
            address = src + run.along(0, 2) * count + (arange(count) + key[-1] * count)
            value = w.let("loaded", w.load(address, mask, None if units.casts and not units.sums else fill))
            if units.sums:
                w.update(words[key], words[key] + elements.to_total(units, value))
                continue
            words[key] = value = w.let("converted", elements.converted(units, value))
            if units.casts and fill is not None:
                words[key] = w.let("filled", where(mask, value, fill).to(f"{value}.dtype"))
    runs: dict[tuple[int, ...], list[Expr]] = {}
    for key in keys:
        name = w.let("run" if len(keys) == 1 else "part", call("columns_of", words[key]))
        runs.setdefault(key[:-1], []).extend(lift(f"{name}[{n}]") for n in range(count))
    return runs


def _element(group: _Group, runs: dict[tuple[int, ...], list[Expr]], place: Sequence[int]) -> Expr | None:
    """The source's element at these coordinates of the inner and the other axes, or None for the fill."""
    run, offset = [], group.first
    for n, (axis, i) in enumerate(zip((*group.inner, *group.others), place, strict=True)):
        j = i + axis.steps[0].start if axis.rules == ("fill",) else i
        if not 0 <= j < axis.length:
            return None
        if n and abs(axis.src_stride) >= group.span:
            run.append(j)
        else:
            offset += j * axis.src_stride
    return runs[tuple(run)][offset]


def _write(
    w: Writer, group: _Group, runs: dict[tuple[int, ...], list[Expr]], target: Expr, live: Expr, index: Expr
) -> None:
    units, count, sample = group.units, group.dst_count, next(iter(runs.values()))[0]
    dst = w.pointer("dst", elements.pointee(units, units.dst_itemsize))
    is_odd = w.let("is_odd", index & 1)
    fill = call("tl.full", f"{sample}.shape", elements.fill_words(w, units, units.dst_itemsize)[0], f"{sample}.dtype")
    fill, known = w.let("padding", fill), dict[str, list[Expr]]()
    for row in _coordinates([axis.size for axis in group.others]):
        terms = list(
            product(*(range(a.length) if a.only_sums else [i] for a, i in zip(group.others, row, strict=True)))
        )
        cells = [
            sum((_element(group, runs, (*place, *term)) or fill for term in terms), ZERO)
            for place in _coordinates([axis.size for axis in group.inner])
        ]
        run = target
        for n, (axis, i) in enumerate(zip(group.others, row, strict=True)):
            run += w.parameter(f"row_stride{n}", axis.dst_stride // count) * i
        words = [_listed(cells[first : first + count]) for first in range(0, len(cells), count)]
        if group.pairs_up:
            if (key := "".join(words)) not in known:
                known[key] = pairs.swapped(w, [_word(w, units, word) for word in words], is_odd)
            pairs.store(w, dst, run, known[key], count * units.dst_itemsize, units.dst_itemsize, is_odd, live)
            continue
        for n, word in enumerate(words):
            if word not in known:
                known[word] = [_word(w, units, word)]
            w.store(dst + run.along(0, 2) * count + (arange(count) + n * count), known[word][0], live.along(0, 2))


def _listed(columns: Sequence[Expr]) -> str:
    return f"({', '.join(map(str, columns))},)"


def _word(w: Writer, units: Transfer, columns: str) -> Expr:
    word = call("side_by_side", columns)
    return w.let("word", elements.from_total(units, word) if units.sums else word)
