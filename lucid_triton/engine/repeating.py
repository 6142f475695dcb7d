"""The task of a repeat with a count for each element, and of its transpose."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from ..base.caches import cached
from ..base.dtypes import name_of
from ..codegen.ragged import Collapse, Expansion, Table, scatters
from ..maps import Layout
from ..maps.ragged import RepeatEach, resized
from ..runtime.cpu import ragged as on_cpu
from ..runtime.launch import Runner, home
from .counts import Counts, traceable
from .operands import Operand
from .tasks import Task, Tensors


class Repeating(Task, runs=RepeatEach):
    map: RepeatEach

    @staticmethod
    def results_of(repeat: RepeatEach, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        (source,) = sources
        total = _checked(repeat, source.device).total
        shape = repeat.input_shape if repeat.transposed else resized(repeat.input_shape, repeat.axis, total)
        return (Operand.new(shape, source.dtype, source.device),)

    @staticmethod
    def traced(repeat: RepeatEach, tensors: Tensors) -> Tensors:
        given, operators = repeat.counts.given, torch.ops.lucid_triton
        if isinstance(given, Counts):
            counts, total = given.as_tensor(), given.total
        else:
            counts, total = traceable(given, repeat.length, repeat.counts.total)  # type: ignore[assignment]
        on_gpu = counts.is_cuda and tensors[0].is_cuda and total is not None
        if repeat.transposed:
            summing = operators.sum_repeats_on_gpu if on_gpu else operators.sum_repeats
            return (summing.default(tensors[0], counts, repeat.axis or 0).reshape(repeat.input_shape),)
        repeating = operators.repeat_on_gpu if on_gpu else operators.repeat
        return (repeating.default(tensors[0], counts, repeat.axis, total),)

    @property
    def counts(self) -> Counts:
        return _checked(self.map, self.sources[0].device)

    @cached
    def transfer(self) -> Expansion | Collapse:  # type: ignore[override]
        (source,), (result,), counts, axis = self.sources, self.results, self.counts, self.map.axis
        few = source if not self.map.transposed else result
        copy_bytes = math.prod(few.shape) // counts.length * few.dtype.itemsize
        sizes = counts.length, counts.total
        mean = counts.total // counts.length
        even = counts.even and (self.map.transposed or not scatters(result.layout, axis, source.dtype.itemsize, mean))
        table = Table.unsearched(*sizes) if even else Table.plan(*sizes, copy_bytes)
        if not self.map.transposed:
            return Expansion(source.layout, result.layout, axis, source.dtype.itemsize, table, even)
        layouts = [source.layout, Layout((counts.length,), (1,)) if axis is None else result.layout]
        if source.dtype.is_complex:  # summed as pairs of reals
            layouts = [Layout((*x.shape, 2), (*(2 * step for step in x.strides), 1), 2 * x.offset) for x in layouts]
        real = source.dtype.to_real()
        return Collapse(layouts[0], layouts[1], axis or 0, real.itemsize, name_of(real), table, counts.longest)

    def buffers(self, src: torch.Tensor, dst: torch.Tensor) -> Tensors:
        return src, dst, self.counts.entries(self.transfer.table, dst.device)

    def screening_buffers(self, *tensors: torch.Tensor) -> Tensors:
        return *tensors, torch.tensor(self.counts.host_entries(self.transfer.table), device="cpu")

    def skip(self, *tensors: torch.Tensor) -> None:
        counts = self.counts
        if counts.unchecked:
            counts.entries(Table.plan(counts.length, counts.total, 0), home(tensors[0].device))

    def without_kernels(self) -> Runner:
        counts, axis = self.counts, self.map.axis
        move = partial(on_cpu.sum_copies, longest=counts.longest) if self.map.transposed else on_cpu.repeat
        return lambda src, dst: move(src.detach(), dst.detach(), axis, counts.elements(dst.device))


def _checked(repeat: RepeatEach, device: torch.device) -> Counts:
    held = repeat.counts
    if not isinstance(held.given, Counts):
        held.given = Counts(held.given, repeat.length, held.total, device)
    return held.given
