"""The tasks of a join map: an assembly of pieces that each have a kernel, or a concatenation through a table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base.caches import Cache, cached
from ..codegen import Work
from ..codegen.joins import Job, Jobs
from ..codegen.ragged import Packed, Pieces, Slots, slots_of
from ..compat.eager import are_eager, copy_each
from ..compat.operators import constant
from ..maps import Cast, IndexMap, JoinMap, Layout, Shape, Transfer, as_view, join_encoding, lower
from ..maps.assembly import Assembly, Concatenation, Region, Term
from ..maps.casts import widens
from ..maps.layouts import dense_strides
from ..maps.pieces import zeros
from ..runtime import cpu
from ..runtime.launch import Runner, upload
from .autograd import apply
from .calls import Call, Op, key_of
from .operands import Operand
from .tasks import Task, Tensors

MOST_IN_ARGUMENTS = 64  # pieces that may fit in a kernel's arguments, which spares the upload of a table

_views: Cache[list[Layout | None]] = Cache(1024)


class Joining(Task, runs=JoinMap):
    """What the tasks of a join map's parts have in common."""

    @staticmethod
    def results_of(join_map: JoinMap | Assembly | Concatenation, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(_new(result, sources) for result in join_map.results)

    @staticmethod
    def traced(join_map: JoinMap, tensors: Tensors) -> Tensors:
        text, numbers = join_encoding.encode(join_map, constant)
        return torch.ops.lucid_triton.join.default(list(tensors), text, numbers)

    @staticmethod
    def viewed(call: Call, upstream: Operand) -> Sequence[bool]:
        if _only_splits(call.map):
            return [True] * len(call.inputs)
        return [view is not None for view in _gradient_views(call, upstream.strides)]

    @staticmethod
    def backward(call: Call, gradients: Tensors, needed: Sequence[bool]) -> Sequence[torch.Tensor | None]:
        """Views of the upstream gradient where they will do, and one launch for the other inputs that need one."""
        if call.transposes:
            return apply(call.transpose, gradients)
        (upstream,) = gradients
        if _only_splits(call.map):
            return split_gradient(call.map, upstream, needed)
        results: list[torch.Tensor | None] = [None] * len(needed)
        # The gradient of `as_strided` is wrong where the upstream gradient is expanded.
        if are_eager(gradients) and not (upstream.requires_grad and torch.is_grad_enabled()):
            for number, view in enumerate(_gradient_views(call, upstream.stride())):
                if view and needed[number]:
                    offset = upstream.storage_offset() + view.offset
                    results[number] = upstream.as_strided(view.shape, view.strides, offset)
        if kept := tuple([number for number, result in enumerate(results) if result is None and needed[number]]):
            for number, gradient in zip(kept, apply(gradient_call(call, kept), gradients), strict=True):
                results[number] = gradient
        return results


def _only_splits(join_map: JoinMap) -> bool:
    """Among many pieces, torch converts those of another dtype."""
    if not join_map.plain:
        return False
    dtype = join_map.result.index_map.dtype
    return len(join_map.inputs) > MOST_IN_ARGUMENTS or all(each.dtype == dtype for each in join_map.inputs)


def split_gradient(join_map: JoinMap, upstream: torch.Tensor, needed: Sequence[bool]) -> list[torch.Tensor | None]:
    """For a plain join, by torch's own views."""
    ((reads, axis, stacked),) = join_map.joins
    parts = upstream.unbind(axis) if stacked else upstream.split_with_sizes([m.shape[axis] for _, m in reads], axis)
    results: list[torch.Tensor | None] = []
    for part, (_, m), own, wanted in zip(parts, reads, join_map.inputs, needed, strict=True):
        if wanted and m.stages:
            dtype = getattr(torch, str(own.dtype))
            part = (part.real if part.is_complex() and not dtype.is_complex else part).reshape(own.shape).to(dtype)
        results.append(part if wanted else None)
    return results


def _gradient_views(call: Call, strides: tuple[int, ...]) -> list[Layout | None]:
    key = call.key, call.inputs, strides
    if call.key is not None and key in _views:
        return _views.get(key) or []
    upstream = Layout(call.map.shape, strides)
    views = [view and as_view(view, upstream) for view in call.map.passes.gradient_views()]
    return views if call.key is None else _views.keep(key, views)


def gradient_call(call: Call, kept: tuple[int, ...]) -> Call:
    """The gradient for these inputs alone."""
    if len(kept) == len(call.inputs):
        return call.transpose
    op = _linear_in(call.op, kept)
    return Call(op, call.arguments, call.inputs, call.plain and key_of(op, call.arguments), call.listed).transpose


@functools.lru_cache(maxsize=256)
def _linear_in(op: Op, kept: tuple[int, ...]) -> Op:
    return lambda inputs, *arguments: op(inputs, *arguments).linear_in(kept)


def _new(result: IndexMap, sources: Sequence[Operand]) -> Operand:
    strides = result.result_format.strides(result.shape, sources)
    return Operand.new(result.shape, getattr(torch, str(result.dtype)), sources[0].device, strides)


class Assembling(Joining, runs=Assembly):
    map: Assembly

    @staticmethod
    def writes_to(assembly: Assembly, out: Operand) -> bool:
        return all(as_view(region.view, out.layout) for region in assembly.regions)

    def _target(self, region: Region) -> Layout:
        layout = as_view(region.view, self.results[region.result].layout)
        assert layout is not None
        return layout

    def _reading(self, term: Term) -> tuple[IndexMap, Layout]:
        whole = self.sources[term.source].layout
        view = as_view(term.view, whole) if term.view.stages else whole
        return (term.on_whole(), whole) if view is None else (term.index_map, view)

    def _job(self, region: Region) -> Job:
        target, result = self._target(region), len(self.sources) + region.result
        if not region.terms:
            return Job(result, (result,), (_zeroing(target, self.results[region.result].dtype),))
        transfers = [
            lower(*self._reading(term), target, self.sources[term.source].dtype, len(region.terms) > 1)
            for term in region.terms
        ]
        return Job(result, tuple(term.source for term in region.terms), tuple(transfers))

    @cached
    def jobs(self) -> list[Job]:
        return [self._job(region) for region in self.map.regions]

    @cached
    def transfer(self) -> Jobs:  # type: ignore[override]
        return Jobs.of(self.jobs, len(self.sources) + len(self.results))

    def check(self) -> None:
        self.jobs  # noqa: B018  (lowering refuses a fill that the dtype cannot hold)

    def without_kernels(self) -> Runner:
        moves: list[tuple[Runner, tuple[int, ...], int]] = [
            (cpu.prepare(job.transfers[0]) if len(job.sources) == 1 else self._adding(region), job.sources, job.result)
            for job, region in zip(self.jobs, self.map.regions, strict=True)
        ]

        def run(*tensors: torch.Tensor) -> None:
            for move, sources, result in moves:
                move(*[tensors[source] for source in sources], tensors[result])

        return run

    def _adding(self, region: Region) -> Runner:
        """On the CPU path, each term is written in float32 or wider, and torch adds them up."""
        target, dtype = self._target(region), self.results[region.result].dtype
        narrow = dtype.itemsize < (8 if dtype.is_complex else 4)
        wide = dtype if not narrow else torch.complex64 if dtype.is_complex else torch.float32
        terms = [_term_on_cpu(*self._reading(term), target.shape, wide) for term in region.terms]

        def add(*tensors: torch.Tensor) -> None:
            *sources, result = tensors
            total = functools.reduce(
                torch.Tensor.add_, (term(source) for term, source in zip(terms, sources, strict=True))
            )
            result.as_strided(target.shape, target.strides, result.storage_offset() + target.offset).copy_(total)

        return add


def _term_on_cpu(
    gradient: IndexMap, layout: Layout, shape: Shape, wide: torch.dtype
) -> Callable[[torch.Tensor], torch.Tensor]:
    """What gives the term as a new tensor of dtype `wide`, without a last cast that would round it."""
    casts = [stage for stage in gradient.stages if isinstance(stage, Cast)]
    read = getattr(torch, casts[-1].target) if casts else wide
    if casts and widens(casts[0].source, casts[0].target):
        first = gradient.stages.index(casts[0])
        gradient = replace(gradient, stages=gradient.stages[:first] + gradient.stages[first + 1 :])
    move = cpu.prepare(lower(gradient, replace(layout, offset=0), Layout(shape, dense_strides(shape)), read))

    def term(source: torch.Tensor) -> torch.Tensor:
        begin, end = layout.span
        values = source.new_empty(shape, dtype=gradient.result_dtype(read))
        move(source.detach().as_strided((end - begin,), (1,), source.storage_offset() + begin).to(read), values)
        return values.to(wide)

    return term


def _zeroing(target: Layout, dtype: torch.dtype) -> Transfer:
    return lower(zeros(IndexMap.identity((0,)), target.shape), Layout((0,), (1,)), target, dtype)


class Concatenating(Joining, runs=Concatenation):
    """An assembly where the pieces fit in one kernel's arguments. Otherwise they go through `pad_stack`'s table."""

    map: Concatenation

    @cached
    def assembled(self) -> Assembling | None:
        assembly = self.map.assembly() if len(self._present) <= MOST_IN_ARGUMENTS else None
        task = assembly and Assembling(assembly, self.sources, self.results)
        return task if task and task.transfer.likely_fits else None

    @property
    def tunable(self) -> bool:  # type: ignore[override]
        """A table lists each block's piece, and so goes with one block size."""
        return self.assembled is not None

    @cached
    def _present(self) -> list[int]:
        return [number for number, source in enumerate(self.sources) if 0 not in source.shape]

    @cached
    def _converted(self) -> list[int]:
        """The places, among those present, of the pieces that torch first converts to a contiguous tensor."""
        dtype = self.results[0].dtype
        return [place for place, number in enumerate(self._present) if self.sources[number].dtype != dtype]

    @cached
    def _slots(self) -> tuple[Slots | Packed, np.ndarray]:
        (result,), axis, stacked = self.results, self.map.join.axis, self.map.join.stacked
        pieces = [self.sources[number] for number in self._present]
        for place in self._converted:
            pieces[place] = Operand.new(pieces[place].shape, result.dtype, result.device)
        shapes, strides, _, _, misalignments, _ = zip(*pieces, strict=True)
        sizes, steps = list(zip(*shapes, strict=True)), list(zip(*strides, strict=True))
        rooms, gaps = list(result.shape), list(result.strides)
        starts: list[Sequence[int]] = [[0] * len(pieces)] * len(sizes)
        if stacked:
            del rooms[axis]
        else:
            starts[axis] = [0, *np.cumsum(sizes[axis][:-1]).tolist()]
        slot_stride = gaps.pop(axis) if stacked else 0
        order = sorted(range(len(rooms)), key=lambda number: -gaps[number])
        columns = ([column[number] for number in order] for column in (sizes, steps, starts, rooms, gaps))
        sizes, steps, starts, rooms, gaps = columns  # type: ignore[assignment]
        padded = Layout((len(pieces), *rooms), (slot_stride, *gaps), result.layout.offset)
        slots, rows = slots_of(Pieces(misalignments, sizes, steps, starts), padded, result.dtype.itemsize, 0)
        return slots if stacked else Packed.of(slots, rows), rows

    @property
    def transfer(self) -> Work:
        return self.assembled.transfer if self.assembled else self._slots[0]

    @property
    def buffers(self) -> Any:  # type: ignore[override]
        return None if self.assembled else self._with_table

    def _with_table(self, *tensors: torch.Tensor) -> Tensors:
        (slots, rows), result = self._slots, tensors[-1]
        pieces, table = [tensors[number] for number in self._present], rows.copy()
        for place in self._converted:
            pieces[place] = pieces[place].detach().to(result.dtype, memory_format=torch.contiguous_format)
        table[:, 0] = list(map(torch.Tensor.data_ptr, pieces))
        table = slots.table(table) if isinstance(slots, Packed) else table
        uploaded: Any = upload(table, result.device)
        uploaded.pieces = pieces  # converted ones have to live until the launch
        return result, uploaded

    def without_kernels(self) -> Runner:
        axis, stacked, present = self.map.join.axis, self.map.join.stacked, self._present
        lengths = None if stacked else [self.sources[number].shape[axis] for number in present]

        def run(*tensors: torch.Tensor) -> None:
            result = tensors[-1].detach()
            windows = result.unbind(axis) if lengths is None else result.split_with_sizes(lengths, axis)
            with torch.no_grad():
                copy_each(list(windows), [tensors[number] for number in present])

        return run
