"""Plans a transfer whose axes are each a few straight runs: every choice of one stretch per axis is a box."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import torch

from ...maps import Axis, Run, Transfer, runs
from .moves import Move, View, copy, fill, region, scalar, total

_MOST_TERMS = 256  # over all boxes
_CACHE_LINE = 64
_CALL_BYTES = 1 << 15  # can be filled in the time that it takes to start one fill


class _Stretch(NamedTuple):
    """Destination coordinates that all sum the same runs."""

    begin: int
    end: int
    terms: tuple[Run, ...]


def plan(transfer: Transfer) -> list[Move] | None:
    """Copies and sums for the boxes, and fills for the margins around them; None if there would be too many."""
    compact = _without_gaps(transfer)
    found = [of_axis for axis in compact.axes if (of_axis := runs(axis)) is not None]
    if len(found) < len(compact.axes):
        return None
    cores = {i: core for i, of_axis in enumerate(found) if not transfer.sums and (core := _core(of_axis))}
    stretches = [_stretches([cores[i]] if i in cores else of_axis) for i, of_axis in enumerate(found)]
    if math.prod(sum(len(stretch.terms) for stretch in of_axis) for of_axis in stretches) > _MOST_TERMS:
        return None
    boxes = [move for box in itertools.product(*stretches) for move in _box(compact, box)]
    boxes += _copies_from_cores(compact, found, cores)
    margins = sorted(margin for i, of_axis in enumerate(found) for margin in _margins(compact, i, of_axis))
    values = [scalar(bits, transfer.itemsize) for bits in transfer.fills]
    if compact != transfer or (len(values) == 1 and _scattered(transfer, [view for _, view in margins])):
        return fill(region(transfer), values[0]) + boxes
    return boxes + [move for layer, view in margins for move in fill(view, values[layer])]


def _without_gaps(transfer: Transfer) -> Transfer:
    """Only the cells that a leading `spread` writes. Spreads belong to gradients, so there is one fill."""
    axes, offset = [], transfer.dst_offset
    for axis in transfer.axes:
        if axis.rules[:1] == ("spread",):
            spread = axis.steps[0]
            offset += spread.start * axis.dst_stride
            axis = Axis(spread.length, axis.dst_stride * spread.stride, axis.src_stride, axis.steps[1:])
        axes.append(axis)
    return replace(transfer, axes=tuple(axes), dst_offset=offset)


def _core(found: list[Run]) -> Run | None:
    """A run that reads, in order, all that the axis's other runs read: the middle of a reflected axis, say."""
    reads = [(run, run.source) for run in found if run.source is not None]
    ends = [source + i * run.slope for run, source in reads for i in (0, run.end - run.begin - 1)]
    for run, source in reads:
        if run.slope == 1 and (source, source + run.end - run.begin - 1) == (min(ends), max(ends)):
            return run
    return None


def _copies_from_cores(transfer: Transfer, found: list[list[Run]], cores: dict[int, Run]) -> list[Move]:
    """Fills in the rest of each axis from what is already written. That takes one copy for each run, not each box."""
    moves: list[Move] = []
    written = {i: (core.begin, core.end) for i, core in cores.items()}
    for i, core in reversed(cores.items()):
        for run in found[i]:
            if run is not core and run.source is not None and core.source is not None:
                target = region(transfer, written | {i: (run.begin, run.end)})
                loops = list(zip(target.shape, target.strides, strict=True))
                loops[i] = target.shape[i], target.strides[i] * run.slope
                shift = core.begin + run.source - core.source - run.begin
                moves += map(_within_dst, copy(target, View.of(loops, target.offset + shift * target.strides[i])))
        del written[i]
    return moves


def _within_dst(move: Move) -> Move:
    return lambda src, dst: move(dst, dst)


def _stretches(found: list[Run]) -> list[_Stretch]:
    """Whole runs first, then the places where runs overlap, which overwrite them with the sum."""
    reads = [run for run in found if run.source is not None]
    edges = sorted({edge for run in reads for edge in (run.begin, run.end)})
    cut = [
        _Stretch(begin, end, tuple(run for run in reads if run.begin <= begin < run.end))
        for begin, end in itertools.pairwise(edges)
    ]
    alone = dict.fromkeys(stretch.terms[0] for stretch in cut if len(stretch.terms) == 1)
    return [_Stretch(run.begin, run.end, (run,)) for run in alone] + [s for s in cut if len(s.terms) > 1]


def _box(transfer: Transfer, box: tuple[_Stretch, ...]) -> list[Move]:
    target = region(transfer, dict(enumerate((stretch.begin, stretch.end) for stretch in box)))
    terms = [_term(transfer, box, choice) for choice in itertools.product(*(stretch.terms for stretch in box))]
    if len(terms) == 1 and terms[0].shape == target.shape:
        return copy(target, terms[0])
    assert transfer.dtype is not None
    return [total(target, terms, getattr(torch, transfer.dtype))]


def _term(transfer: Transfer, box: tuple[_Stretch, ...], choice: tuple[Run, ...]) -> View:
    """What a box reads through one run of each axis. The loops to sum over come last."""
    offset, loops, summed = transfer.src_offset, [], []
    for axis, stretch, run in zip(transfer.axes, box, choice, strict=True):
        assert run.source is not None
        offset += (run.source + (stretch.begin - run.begin) * run.slope) * axis.src_stride
        loops.append((stretch.end - stretch.begin, run.slope * axis.src_stride))
        if run.terms > 1:
            summed.append((run.terms, axis.src_stride))
    return View.of(loops + sorted(summed, key=lambda loop: -abs(loop[1])), offset)


def _margins(transfer: Transfer, index: int, found: list[Run]) -> list[tuple[int, View]]:
    """(layer, cells) wherever one axis reads nothing."""
    if transfer.sums:  # a fill among several terms adds nothing, and what no run covers is 0
        found = [run for run in found if run.source is not None]
    spans = [(run.layer, run.begin, run.end) for run in found if run.source is None]
    covered = 0
    for begin, end in [*((run.begin, run.end) for run in found), (transfer.axes[index].size, 0)]:
        if covered < begin:
            spans.append((0, covered, begin))
        covered = max(covered, end)
    return [(layer, region(transfer, {index: (begin, end)})) for layer, begin, end in spans]


def _scattered(transfer: Transfer, margins: list[View]) -> bool:
    """Whether the margins are so many, or touch so many cache lines, that it is cheaper to fill everything first."""
    touched = (
        math.prod(margin.shape[:-1]) * max(margin.shape[-1] * transfer.itemsize, _CACHE_LINE) for margin in margins
    )
    return 2 * sum(touched) + (len(margins) - 1) * _CALL_BYTES > transfer.size * transfer.itemsize
