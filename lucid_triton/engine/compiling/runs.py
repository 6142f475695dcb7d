"""A repeat with a count for each element, and its gradient, in which each element sums its run of copies.

A count can be most of the total, which would leave one thread with most of the work. So each aligned chunk of copies
that has a single owner is summed first, and so are chunks of those chunks. An element then adds a few loose terms from
each level. Every copy is read once, and the order of the terms depends only on the counts and the traced sizes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...base.sources import digest
from ...compat.inductor import example, require_on_device
from ...compat.loops import lower_as_sums_of_runs
from ...compat.operators import define_plain
from ...maps.ragged import RepeatEach
from .forward import not_recomputed
from .places import known, resized
from .values import summable

Tensor = torch.Tensor
Tensors = Sequence[Tensor]

_CHUNK, _LONGEST_CHUNK = 32, 256  # terms
_LEVELS = 3
_FILLS_A_GPU = 1 << 18  # sums at once


class _Runs(NamedTuple):
    """Vectors. A run has `count` positions from `start` on, and skips `gap` others after the first `head`."""

    start: Tensor
    count: Tensor  # type: ignore[assignment]
    head: Tensor
    gap: Tensor

    @staticmethod
    def unbroken(start: Tensor, count: Tensor) -> "_Runs":
        return _Runs(start, count, count, torch.zeros_like(count))


def repeated(repeat: RepeatEach, x: Tensor) -> Tensor:
    bounds, total = _bounds(repeat), _total(repeat)
    require_on_device(bounds[-1] == total, "repeats must be at least 0, and add up to output_size")
    # Were the backward pass to finish these itself, it would take so many ops that Inductor stored the gradient.
    elements = not_recomputed(_owners(bounds, torch.arange(total, device=x.device)), 0).long()
    return x.flatten().index_select(0, elements) if repeat.axis is None else x.index_select(repeat.axis, elements)


def summed(repeat: RepeatEach, copies: Tensor) -> Tensor:
    """In float32 or wider, and flat if the repeat has no axis."""
    axis, total, bounds = repeat.axis or 0, _total(repeat), _bounds(repeat)
    # Bad counts must not read out of bounds before they fail.
    first, last, terms = bounds[:-1].clamp(max=total), bounds[1:].clamp(max=total), []
    for size, span in _levels(copies.numel(), total, bounds.shape[0] - 1):
        chunk = torch.arange(torch.sym_max(total // span, 2), device=copies.device)  # 0 or 1 would add a guard
        is_whole = bounds[1:][_owners(bounds, chunk * span)].clamp(max=total) >= (chunk + 1) * span
        first_chunk = (first + size - 1) // size
        last_chunk = torch.maximum(last // size, first_chunk)
        gap = (last_chunk - first_chunk) * size
        loose = _Runs(first, last - first - gap, first_chunk * size - first, gap)
        term, copies = _sums(copies, axis, loose, _Runs.unbroken(chunk * size, is_whole * size))
        terms.append(term)
        first, last = first_chunk, last_chunk
    return functools.reduce(torch.add, [*terms, *_sums(copies, axis, _Runs.unbroken(first, last - first))])


def _levels(numbers: int, total: int, length: int) -> list[tuple[int, int]]:
    """For each, the terms in a chunk and the copies that those stand for. The traced sizes decide, with no guard.

    Where the elements fill a GPU, a loop as long as theirs wastes no time, and longer chunks leave fewer sums to store.
    """
    mean = example(total) // example(length)
    is_wide = example(numbers) >= mean * _FILLS_A_GPU
    first = min(max(_CHUNK, 1 << mean.bit_length()), _LONGEST_CHUNK) if is_wide else _CHUNK
    levels = [(_CHUNK if level else first, first * _CHUNK**level) for level in range(_LEVELS)]
    return [(size, span) for size, span in levels if not known(total < span)]


def _total(repeat: RepeatEach) -> int:
    assert repeat.counts.total is not None
    return repeat.counts.total


def _bounds(repeat: RepeatEach) -> Tensor:
    """Where each element's copies start, and then their number. Both passes spell it alike, so torch saves it.

    A bad count is taken as more than the total. So the bounds never fall, and the last one alone shows any error.
    """
    counts, total = repeat.counts.given, _total(repeat)
    counts = torch.where((counts >= 0) & (counts <= total), counts, total + 1)
    return torch.constant_pad_nd(counts, (1, 0)).cumsum(0)


def _owners(bounds: Tensor, copies: Tensor) -> Tensor:
    """In 32 bits where they fit, since the forward pass stores them."""
    after = torch.searchsorted(bounds, copies, right=True, out_int32=bool(bounds.shape[0] < 2**31))
    return (after - 1).clamp(max=bounds.shape[0] - 2)


def _sums(x: Tensor, axis: int, *runs: _Runs) -> list[Tensor]:
    """One call takes them all, since Inductor would store an `x` that several calls read.

    The digest tells Inductor's cache which code lowers the operator.
    """
    return _operator(x, axis, *map(list, zip(*runs, strict=True)), digest())


def _run(x: Tensor, axis: int, starts: Tensors, counts: Tensors, heads: Tensors, gaps: Tensors, _: str) -> Tensors:
    """What the operator means. Inductor runs the same loop inside a kernel."""
    rows, found = summable(x).movedim(axis, -1), []
    for start, count, head, gap in zip(starts, counts, heads, gaps, strict=True):
        total = rows.new_zeros((*rows.shape[:-1], len(start)))
        for turn in range(int(count.max())):
            position = torch.where(turn < count, start + turn + gap * (turn >= head), 0)
            total += torch.where(turn < count, rows[..., position], 0)
        found.append(total.movedim(-1, axis).contiguous())
    return found


def _fake(x: Tensor, axis: int, starts: Tensors, *_: object) -> Tensors:
    return [summable(x.new_empty(resized(x.shape, axis, start.shape[0]))) for start in starts]


_operator = define_plain(
    "sums_of_runs",
    "(Tensor x, int axis, Tensor[] starts, Tensor[] counts, Tensor[] heads, Tensor[] gaps, str digest) -> Tensor[]",
    _run,
    _fake,
)
lower_as_sums_of_runs(_operator)
