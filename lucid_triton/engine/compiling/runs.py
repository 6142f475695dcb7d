"""A repeat with a count for each element, and its gradient, in which each element sums its run of copies.

A count can be most of the total, which would leave one thread with most of the work. So each aligned chunk of copies
that has a single owner is summed first, and so are chunks of those chunks. An element then adds a few loose terms from
each level. Every copy is read once, and the order of the terms depends only on the counts.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...base.sources import digest
from ...compat.inductor import require_on_device
from ...compat.loops import lower_as_sums_of_runs
from ...compat.operators import define_plain
from ...maps.ragged import RepeatEach
from .places import known, resized
from .values import summable

Tensor = torch.Tensor
Tensors = Sequence[Tensor]

_CHUNK = 32  # terms
_SPANS = (_CHUNK, _CHUNK**2, _CHUNK**3)  # the copies in a chunk of each level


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
    elements = _owners(_ends(repeat), torch.arange(_total(repeat), device=x.device))
    return x.flatten().index_select(0, elements) if repeat.axis is None else x.index_select(repeat.axis, elements)


def summed(repeat: RepeatEach, copies: Tensor) -> Tensor:
    """In float32 or wider, and flat if the repeat has no axis."""
    axis, total = repeat.axis or 0, _total(repeat)
    ends = repeat.counts.given.cumsum(0)  # which the forward pass has checked
    first = (ends - repeat.counts.given).clamp(0, total)  # bad counts must not read out of bounds before they fail
    last, terms = torch.maximum(ends.clamp(max=total), first), []
    for span in [span for span in _SPANS if not known(total < span)]:
        chunk = torch.arange(torch.sym_max(total // span, 2), device=copies.device)  # 0 or 1 would add a guard
        is_whole = ends[_owners(ends, chunk * span)].clamp(max=total) >= (chunk + 1) * span
        first_chunk = (first + _CHUNK - 1) // _CHUNK
        last_chunk = torch.maximum(last // _CHUNK, first_chunk)
        gap = (last_chunk - first_chunk) * _CHUNK
        loose = _Runs(first, last - first - gap, first_chunk * _CHUNK - first, gap)
        term, copies = _sums(copies, axis, loose, _Runs.unbroken(chunk * _CHUNK, is_whole * _CHUNK))
        terms.append(term)
        first, last = first_chunk, last_chunk
    return functools.reduce(torch.add, [*terms, *_sums(copies, axis, _Runs.unbroken(first, last - first))])


def _total(repeat: RepeatEach) -> int:
    assert repeat.counts.total is not None
    return repeat.counts.total


def _ends(repeat: RepeatEach) -> Tensor:
    """Where each element's copies end. It checks the counts."""
    counts, total = repeat.counts.given, _total(repeat)
    ends = counts.cumsum(0)
    valid = ((counts >= 0) & (counts <= total)).all() & (ends[-1] == total)
    require_on_device(valid, "repeats must be at least 0, and add up to output_size")
    return ends


def _owners(ends: Tensor, copies: Tensor) -> Tensor:
    return torch.searchsorted(ends, copies, right=True).clamp(max=ends.shape[0] - 1)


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
