"""Sees a transfer as planes of rows, and shares the rows out among blocks, for `borders`."""

import math
from dataclasses import replace
from typing import NamedTuple

from ..base.integers import gcd, largest, least
from ..maps import Transfer, runs
from . import gathering
from .config import Config
from .elements import VECTOR
from .gathering import Windows
from .segments import unshared_runs
from .units import reach
from .writer import cdiv

_FOLDS = {prefix + rule for rule in ("edge", "wrap", "reflect", "symmetric") for prefix in ("", "un")}
_FEW_CHANNELS = 32  # an inner axis that only copies, and is shorter than this, is part of a row
_MOST_TERMS = 1024  # of one element, which a block adds in series
_FEW_GATHERS = 3  # for each element; if the ends of a row would take more, they are summed apart
_MOST_END_TERMS = 8  # that a thread loads for those
_MOST_CELLS = 32  # of a thread, if it sums: half of them have a total in a register at once


class Rows(NamedTuple):
    """A transfer as planes of rows. Axes go by their numbers."""

    transfer: Transfer
    planes: int  # an axis that the map leaves alone
    whole: tuple[int, int]  # the first plane whose vectors all lie inside the source, and the number of such planes
    across: int  # the axis that counts a plane's rows; those after it make up a row
    inner: tuple[int, int]  # the first of the rows that each copy the next source row, and their number
    low: int  # the lowest source offset of a row, from its start
    length: int  # of a row in the source
    pitch: int  # the most aligned vectors that cover one
    unit: int  # the most neighbours that every row lets a thread store at once

    @property
    def row_axes(self) -> range:
        return range(self.across + 1, len(self.transfer.axes))

    @property
    def outer_axes(self) -> list[int]:
        """Those that count the rows of a plane or a volume."""
        return [i for i in range(self.across + 1) if i != self.planes]

    @property
    def plane_rows(self) -> int:
        return math.prod(self.transfer.axes[i].size for i in self.outer_axes)

    @property
    def end_elements(self) -> int:
        """In the planes that are not `whole`."""
        return (self.transfer.axes[self.planes].size - self.whole[1]) * self.plane_rows * self.columns

    @property
    def columns(self) -> int:
        return math.prod(self.transfer.axes[i].size for i in self.row_axes)

    @property
    def terms(self) -> int:
        """The most that an element has in one source row."""
        return math.prod(step.most_terms for i in self.row_axes for step in self.transfer.axes[i].steps)


def rows_of(transfer: Transfer) -> Rows | None:
    axes, count = transfer.axes, VECTOR // transfer.itemsize
    across = len(axes) - 2 - (axes[-1].plain and axes[-1].size < _FEW_CHANNELS)
    if across < 1 or count == 1 or len(transfer.fills) > 1 or transfer.in_place or transfer.most_terms > _MOST_TERMS:
        return None
    outer, row = axes[: across + 1], axes[across + 1 :]
    rules = {rule for axis in outer for rule in axis.rules}
    if not rules & _FOLDS or "band" in rules or any("band" in axis.rules for axis in row):
        return None
    if not replace(transfer, axes=row).dense or any(axis.only_sums for axis in (outer[-1], *row)):
        return None
    plain = [i for i, axis in enumerate(outer[:-1]) if axis.plain and axis.src_stride >= count]
    copies = [run for run in unshared_runs(runs(outer[-1]) or []) if run.source is not None]
    if not plain or not copies:
        return None
    inner, (low, high) = max(copies, key=lambda run: run.end - run.begin), reach(0, row)
    step = gcd(count, *(axis.src_stride for axis in outer))  # by which a row's place in its first vector varies
    pitch = cdiv((transfer.src_offset + low) % step + count - step + high + 1 - low, count)
    columns = math.prod(axis.size for axis in row)
    unit = gcd(VECTOR, columns, transfer.dst_offset, *(axis.dst_stride for axis in outer))
    planes = max(plain, key=lambda i: axes[i].size)
    before, after = (least(end % count, 1) for end in transfer.src_span)
    whole = before, axes[planes].size - before - after
    rows = Rows(
        transfer, planes, whole, across, (inner.begin, inner.end - inner.begin), low, high + 1 - low, pitch, unit
    )
    return rows if whole[1] > 0 else None


class Blocks(NamedTuple):
    windows: Windows
    part: int  # planes in each part
    held: int  # rows that a block takes in each part, and so the planes that a group of blocks takes
    groups: int
    gathers: int  # from shared memory, of a thread in one part
    ends: tuple[int, int] | None  # room for a part's row ends and for the terms of each, if they are summed apart


def blocks_of(rows: Rows, config: Config) -> Blocks | None:
    transfer, planes = rows.transfer, rows.transfer.axes[rows.planes]
    count, unit = VECTOR // transfer.itemsize, config.width // transfer.dst_itemsize
    fitting = config.threads * unit // rows.columns
    if fitting < 1 or rows.unit % unit:
        return None
    # A window is a power of two. If it is for sums, its last vector stays empty.
    ample = 1 << (fitting * rows.pitch + transfer.sums - 1).bit_length()
    fewer = largest(0, ample // 2 - transfer.sums) // rows.pitch
    # An idle cell wastes about three times the instructions of an unread element of the window.
    idle = 3 * config.threads * unit
    halves = (ample // 2 * count + idle) * fitting < (ample * count + idle) * fewer
    size, most = (int(ample // 2 * count), fewer) if halves else (int(ample * count), fitting)
    pooled = gathering.pooled_terms(transfer.axes[-1], unit) if len(rows.row_axes) == 1 else 0
    gathers, batch, ends = unit * gathering.gathers_of(rows.terms, pooled), config.unroll, None
    if gathers > _FEW_GATHERS * unit and [transfer.axes[i].rules for i in rows.row_axes] == [("unedge",)]:
        ends = 2 << int((most - 1).bit_length()), 1 << int((rows.terms - 2).bit_length())
        gathers, pooled, batch = 2 * unit, 0, min(batch, _MOST_END_TERMS * config.threads // math.prod(ends))
    elif rows.terms > gathering.MOST_TERMS:
        return None
    batch = min(batch, gathering.room_for_windows(transfer, config) // size, gathering.most_batch(gathers))
    batch = min(batch, _MOST_CELLS // unit) if transfer.sums else batch
    if batch < 1:
        return None
    period = count // gcd(count, planes.src_stride)
    part = cdiv(rows.whole[1], batch * period) * period
    groups = cdiv(part, most)
    windows = Windows(transfer, size, batch, config.threads * unit, unit, pooled)
    return Blocks(windows, part, cdiv(part, groups), groups, gathers, ends)
