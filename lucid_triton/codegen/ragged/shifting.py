"""Moves long rows that do not line up in 16-byte accesses. A few threads, the row's lanes, share each row."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..config import Config
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, where
from ..writer import NARROW, cdiv
from .tiles import Cover, TileWriter, Tiling, divisors, warps_for

_VECTORS = 4  # that a thread moves
_PAIR = 2 * _VECTORS * VECTOR  # lanes come in pairs, to keep to whole sectors; a pair moves these bytes
_LEAST_UNITS = 64  # in a row, from which its vectors make up for its borders


class Padding(NamedTuple):
    """A destination row is `columns` long. Its data begins at column `start`, and the rest is `fill`."""

    start: Expr
    columns: Expr
    fill: Expr


def suits(sizes: Sequence[int], width: int) -> bool:
    """For a box of units of `width` bytes, which are the widest that line up. It should keep half a warp busy."""
    return width < 8 and sizes[-1] >= _LEAST_UNITS and math.prod(sizes) * width >= 8 * _PAIR


def block_for(strategy: str, sizes: Sequence[int], width: int) -> Config:
    return Config(strategy, warps_for(math.prod(sizes[:-1]) * lanes_of(sizes[-1], width)), _VECTORS)


def cover(sizes: Sequence[int], width: int, reach: int, config: Config) -> Cover:
    """The box has a row's lanes in place of its units, and those units are the tiling's elements."""
    box = [*sizes[:-1], lanes_of(sizes[-1], width)]
    positions = math.prod(box)
    huge = max(reach // width, positions) > NARROW
    tiling = Tiling(width, VECTOR, len(box), None, 1, config.threads, config.warps, huge, config.cache)
    numbers = {"positions": positions, "lanes": box[-1], "row_length": sizes[-1]}
    return Cover(tiling, divisors("size", dict(enumerate(box))) | numbers)


def axes(tiling: Tiling) -> dict[str, int]:
    return {"vector": _VECTORS, "position": tiling.positions}


def lanes_of(lengths: Any, width: int) -> Any:
    """For a row of so many units, or an array of them."""
    return 2 * cdiv(lengths * width, _PAIR)


def lanes_for(w: TileWriter, length: Expr) -> Expr:
    """As `lanes_of` counts them."""
    units = _PAIR // w.tiling.itemsize
    return w.let("lanes", (length + (units - 1) >> units.bit_length() - 1) * 2)


def move_rows(
    w: TileWriter,
    reads: tuple[Expr, Expr],
    writes: tuple[Expr, Expr],
    length: Expr,
    lanes: tuple[Expr, Expr],
    padding: Padding | None = None,
) -> None:
    """Each side is an aligned pointer and the row's offset in elements. `lanes` is the thread's own and their number.

    No access reaches outside the row's `length` elements of data, or its padding.
    """
    (src, source), (dst, target), (own_lane, lane_count) = reads, writes, lanes
    start, columns, fill = padding or (ZERO, length, None)
    itemsize, count = w.tiling.itemsize, VECTOR // w.tiling.itemsize
    log, per_row = count.bit_length() - 1, functools.partial(w.across, "position")

    w.comment(f"Store aligned vectors: {'all fill, or ' if padding else ''}two aligned loads of data, shifted.")
    head = w.let("head", -target & count - 1)
    first = w.let("first", head - start)
    skip = w.let("skip", source + first & count - 1)
    vector = w.let("vector", w.across("vector", arange(_VECTORS)) * lane_count + per_row(own_lane))
    at = w.let("at", per_row(first) + vector * count)
    limit = w.let("limit", length - where(skip.equals(0), count, 2 * count - skip))
    whole = data = w.let("data", (at >= per_row(skip)) & (at <= per_row(limit)))
    words = w.let("words", src + w.on("position", (source + first >> log) * 4) + vector.by_lane() * 4 + w.lane)
    low = w.let("low", w.load_tile(words, data.by_lane(), fill))
    high = w.let("high", w.load_tile(words + 4, (data & per_row(skip.differs(0))).by_lane(), fill))
    skipped = (skip.to("tl.int32") if w.huge else skip) * itemsize
    value = w.let("value", call("realign", low, high, per_row(skipped), itemsize < 4))
    if padding:
        blank = at >= per_row(length) if start == ZERO else (at >= per_row(length)) | (at <= -count)
        whole = w.let("whole", (data | blank) & (vector < per_row(columns - head >> log)))
    w.store_tile(
        dst + w.on("position", (target + head >> log) * 4) + vector.by_lane() * 4 + w.lane, value, whole.by_lane()
    )

    w.comment("The rest lies near an end of the row or of its data. What is written twice gets the same bits.")
    zones = [(2, ZERO), (2, length - 2 * count)]  # (vectors, first column)
    if padding:
        zones = [(2, w.let("end", head + (length - first - 1 & -count) - count)), (1, columns - count)]
        zones += [(2, ZERO)] if start == ZERO else [(1, ZERO), (2, w.let("begin", head + (-first & -count)))]
    element = f"tl.pointer_type(tl.int{8 * itemsize})"
    with w.loop("turn", call("range", 0, sum(vectors for vectors, _ in zones) * count, lane_count)) as turn:
        number = w.let("number", turn + own_lane)
        column, passed = zones[0][1], zones[0][0] * count
        for vectors, begin in zones[1:]:
            column, passed = where(number < passed, column, begin - passed), passed + vectors * count
        column = w.let("column", column + number)
        there = w.let("there", (number < passed) & (column >= 0) & (column < columns))
        j = w.let("j", column - start)
        wanted = there & (j >= 0) & (j < length) if padding else there
        value = w.let("single", w.load(src.to(element) + (source + j), wanted, fill))
        w.store(dst.to(element) + (target + column), value, there)
