"""Shapes the tiles of the permute strategy, and lays each out in a window of shared memory.

A tile takes a stretch of every axis. On each side, its fastest axes make up a run of neighbours in memory, and its
other axes count rows of such runs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..base.integers import gcd
from ..maps import Transfer
from .writer import cdiv

_MANY_TILES = 6  # along an axis: enough that a short last one costs less than rows which part a warp unevenly
_MOST_OVERLAP = 64  # elements in one coordinate of a run's slowest axis, for tiles to overlap along it


class TileSide(NamedTuple):
    per_vector: int  # elements
    run: tuple[int, ...]  # axes, the fastest first
    rows: tuple[int, ...]  # likewise


class TilePlan(NamedTuple):
    cells: int  # elements that a block has room for, on either side
    extents: tuple[int, ...]  # from one tile to the next, by axis
    src: TileSide
    dst: TileSide
    shifts: bool  # a run of the destination can start within a vector
    overlap: int  # coordinates of that run's slowest axis that are also loaded, to finish the previous tile's vector

    def held(self, axis: int) -> int:
        """How many coordinates of `axis` the window holds."""
        return self.extents[axis] + (self.overlap if axis == self.dst.run[-1] else 0)

    def tiles(self, transfer: Transfer) -> dict[int, int]:
        """How many lie along each axis that takes several."""
        counts = {i: cdiv(axis.size, self.extents[i]) for i, axis in enumerate(transfer.axes)}
        return {i: count for i, count in counts.items() if count > 1}

    def product(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    @property
    def row_vectors(self) -> int:
        """The most whole vectors that a row of the destination stores, and at least 1."""
        return max(1, self.product(self.dst.run) // self.dst.per_vector)

    @property
    def is_ragged(self) -> bool:
        """Whether every tile, and not only the first and last of a run, can have vectors that it only partly owns."""
        return not self.overlap and (self.shifts or self.product(self.dst.run) % self.dst.per_vector != 0)

    def pitches(self, transfer: Transfer) -> list[int]:
        """Each axis's stride in the window. It equals that in memory modulo a vector, so rows need no shifting."""
        pitches = [transfer.axes[i].src_stride if i in self.src.run else 0 for i in range(len(self.extents))]
        taken = math.prod(map(self.held, self.src.run)) + self.src.per_vector - 1
        for axis in self.src.rows:
            pitches[axis] = taken + (transfer.axes[axis].src_stride - taken) % self.src.per_vector
            taken += (self.held(axis) - 1) * pitches[axis]
        return pitches

    def needs(self) -> tuple[int, int]:
        """Bounds on the elements in the window, and in the vectors that are stored. Both are linear in each extent."""
        window = math.prod(map(self.held, self.src.run)) + 2 * (self.src.per_vector - 1)
        stored = self.product(self.dst.run) + self.dst.per_vector - 1
        return window * math.prod(map(self.held, self.src.rows)), stored * self.product(self.dst.rows)


def source_chain(transfer: Transfer) -> list[int]:
    """The axes that lie end to end in the source, the fastest first."""
    chain: list[int] = []
    step = 1
    while found := [i for i, axis in enumerate(transfer.axes) if axis.size > 1 and axis.src_stride == step]:
        chain.append(found[0])
        if not transfer.axes[found[0]].plain:
            break
        step *= transfer.axes[found[0]].size
    return chain


def destination_chain(transfer: Transfer) -> list[int]:
    """Likewise in the destination."""
    chain, step = [], 1
    for i, axis in reversed(list(enumerate(transfer.axes))):
        if axis.size == 1 or axis.dst_stride != step:
            break
        chain.append(i)
        step *= axis.size
    return chain


class Tiler:
    """Grows a tile of at most `cells` elements, one side at a time."""

    def __init__(self, transfer: Transfer, counts: tuple[int, int], cells: int) -> None:
        self.transfer, self.counts, self.cells = transfer, counts, cells
        self.chains = source_chain(transfer), destination_chain(transfer)
        self.extents = [1] * len(transfer.axes)

    def shaped(self, src_run: int, dst_run: int) -> TilePlan:
        """With runs of at least these lengths where they fit, and then as long as they can be."""
        src, dst = self.chains
        for chain, length in ((src, src_run), (dst, dst_run), (src, 2 * src_run), (dst, self.cells), (src, self.cells)):
            self._lengthen(chain, length)
        tiling = self._tiling(self.extents)
        last = tiling.dst.run[-1]
        count, is_cut = tiling.dst.per_vector, self.extents[last] < self.transfer.axes[last].size
        strides = (axis.dst_stride for i, axis in enumerate(self.transfer.axes) if i not in tiling.dst.run)
        uneven = is_cut and tiling.product(tiling.dst.run) % count != 0
        shifts = uneven or gcd(count, self.transfer.dst_offset, *strides) != count
        overlaps = shifts and not uneven and max(tiling.needs()) <= self.cells
        return tiling._replace(shifts=shifts, overlap=tiling.overlap if overlaps else 0)

    def _lengthen(self, chain: list[int], length: int) -> None:
        for number in chain:
            axis = self.transfer.axes[number]
            if self.extents[number] < axis.size:
                self.extents[number] = max(self.extents[number], self._extent(number, length))
            length = cdiv(length, axis.size)
            if self.extents[number] < axis.size or length == 1:
                return

    def _extent(self, number: int, wanted: int) -> int:
        """The axis cut evenly into stretches of about `wanted` or more, as far as they fit."""
        axis = self.transfer.axes[number]
        one, two = (self._tiling([*self.extents[:number], n, *self.extents[number + 1 :]], number) for n in (1, 2))
        growth = zip(one.needs(), two.needs(), strict=True)
        most = min(1 + (self.cells - first) // max(1, second - first) for first, second in growth)
        if most >= axis.size and 2 * wanted > axis.size:
            return axis.size
        # Where a run of the destination is cut, the cuts are best a whole number of vectors apart.
        period = self.counts[1] // gcd(self.counts[1], axis.dst_stride) if number in two.dst.run else 1
        period = period if most >= period * (1 if axis.dst_stride <= _MOST_OVERLAP else 4) else 1
        if number in two.dst.run and wanted <= min(most, axis.size // _MANY_TILES) and wanted % period == 0:
            return wanted
        tiles = max((axis.size + wanted // 8) // wanted, cdiv(axis.size, max(1, most - most % period)))
        return min(axis.size, cdiv(axis.size, tiles * period) * period)

    def _tiling(self, extents: list[int], growing: int | None = None) -> TilePlan:
        """With the overlap that it may need. The `growing` axis counts as cut, whatever its extent."""
        axes = self.transfer.axes
        used = [i for i in reversed(range(len(axes))) if extents[i] > 1 or i == growing]
        is_cut = [extents[i] < axis.size or i == growing for i, axis in enumerate(axes)]
        runs = []
        for chain in self.chains:
            run = chain[: next((n + 1 for n, i in enumerate(chain) if is_cut[i]), None)]
            runs.append(tuple(i for i in run if i in used or i == chain[0]))
        src_rows = tuple(i for i in used if i not in runs[0] and axes[i].src_stride != 0)
        dst_rows = tuple(i for i in used if i not in runs[1])
        inner = axes[runs[1][-1]].dst_stride
        overlaps = runs[1][-1] in used and is_cut[runs[1][-1]] and inner <= _MOST_OVERLAP
        src, dst = TileSide(self.counts[0], runs[0], src_rows), TileSide(self.counts[1], runs[1], dst_rows)
        return TilePlan(self.cells, tuple(extents), src, dst, True, cdiv(dst.per_vector - 1, inner) if overlaps else 0)
