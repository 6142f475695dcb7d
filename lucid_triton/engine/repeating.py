"""A repeat with a count for each element, its transpose, and the table of counts that their kernels read."""

import math
from functools import partial
from typing import NamedTuple

import torch

from ..base.caches import cached
from ..base.dtypes import name_of
from ..codegen.ragged import Collapse, Expansion, Table, scatters
from ..compat.eager import assert_on_device
from ..maps import IndexMap, Layout, Map, Read
from ..maps.ragged import RepeatEach
from ..runtime.cpu import ragged as on_cpu
from ..runtime.launch import Runner, home, upload
from .autograd import run_without_gradient
from .calls import Call
from .counts import Counts
from .operands import Tensors
from .ragged import Ragged

_HOST_MARKS = 8192  # more take NumPy longer to find than a launch


class Repeating(Ragged, join=RepeatEach):
    @property
    def counts(self) -> Counts:
        return self.join.counts.given

    @cached
    def work(self) -> Expansion | Collapse:  # type: ignore[override]
        (source,), (result,), counts, axis = self.sources, self.results, self.counts, self.join.axis
        few = result if self.transposed else source
        copy_bytes = math.prod(few.shape) // counts.length * few.dtype.itemsize
        sizes = counts.length, counts.total
        mean = counts.total // counts.length
        even = counts.even and (self.transposed or not scatters(result.layout, axis, source.dtype.itemsize, mean))
        table = Table.unsearched(*sizes) if even else Table.plan(*sizes, copy_bytes)
        if not self.transposed:
            return Expansion(source.layout, result.layout, axis, source.dtype.itemsize, table, even)
        layouts = [source.layout, Layout((counts.length,), (1,)) if axis is None else result.layout]
        if source.dtype.is_complex:  # summed as pairs of reals
            layouts = [Layout((*x.shape, 2), (*(2 * step for step in x.strides), 1), 2 * x.offset) for x in layouts]
        real = source.dtype.to_real()
        return Collapse(layouts[0], layouts[1], axis or 0, real.itemsize, name_of(real), table, counts.longest)

    def buffers(self, *tensors: torch.Tensor) -> Tensors:
        return *tensors, _entries(self.counts, self.work.table, tensors[-1].device)

    def screening_buffers(self, *tensors: torch.Tensor) -> Tensors:
        return *tensors, torch.tensor(self.counts.host_entries(self.work.table), device="cpu")

    def skip(self) -> None:
        counts = self.counts
        if counts.unchecked:
            _entries(counts, Table.plan(counts.length, counts.total, 0), home(self.sources[0].device))

    def without_kernels(self) -> Runner:
        counts, axis = self.counts, self.join.axis
        move = partial(on_cpu.sum_copies, longest=counts.longest) if self.transposed else on_cpu.repeat
        return lambda src, dst: move(src.detach(), dst.detach(), axis, counts.elements(dst.device))


def _entries(counts: Counts, table: Table, device: torch.device) -> torch.Tensor:
    """The kernels' table, made once."""
    if (table, device) not in counts.tables:
        if isinstance(counts.ends, torch.Tensor):
            entries, good = _built(table, counts.ends)
            assert_on_device(good, "repeat: repeats must be at least 0 and add up to output_size")
        elif table.marks > _HOST_MARKS:
            entries, _ = _built(table, upload(counts.ends, device))  # counts from the host are known to be good
        else:
            entries = upload(counts.host_entries(table), device)
        counts.tables[table, device] = entries
    return counts.tables[table, device]


class _FromSums(NamedTuple):
    """From running sums to their table, and to a flag that says whether they are good."""

    table: Table


class Tabulating(Ragged, join=_FromSums):
    tunable = False

    @property
    def work(self) -> Table:
        return self.join.table

    def buffers(self, *tensors: torch.Tensor) -> Tensors:
        tensors[-1].fill_(True)
        return tensors


def _built(table: Table, ends: torch.Tensor) -> Tensors:
    """By a plan, so that whoever watches the launches sees this one too."""
    entries, good = (
        IndexMap.identity((table.entries,), "int64" if table.wide else "int32"),
        IndexMap.identity((), "bool"),
    )
    inputs = (IndexMap.identity(tuple(ends.shape), "int64"),)
    return run_without_gradient(Call.of(Map(inputs, (_FromSums(table),), (Read(1, entries), Read(1, good)))), [ends])
