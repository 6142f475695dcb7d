"""The regions of a part, bound to memory: their transfers, and the CPU path."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ..codegen.joins import Assignment
from ..maps import Cast, IndexMap, Layout, Shape, as_view, lower
from ..maps.casts import widens
from ..maps.layouts import dense_strides
from ..maps.parts import Part, Region, Term
from ..maps.pieces import zeros
from ..runtime import cpu
from ..runtime.launch import Runner
from .operands import Operand, Operands


def target_of(region: Region, results: Sequence[Operand]) -> Layout | None:
    """None if strides cannot show the region in its result."""
    whole = results[region.result].layout
    return as_view(region.view, whole) if region.view.stages else whole


def _reading(term: Term, sources: Operands) -> tuple[IndexMap, Layout]:
    whole = sources[term.source].layout
    view = as_view(term.view, whole) if term.view.stages else whole
    return (term.on_whole(), whole) if view is None else (term.index_map, view)


def assignment_of(region: Region, sources: Operands, results: Operands) -> Assignment:
    target, result, terms = target_of(region, results), len(sources) + region.result, region.terms
    assert target is not None
    if not terms:
        nothing = zeros(IndexMap.identity((0,)), target.shape)
        return Assignment(
            result, (result,), (lower(nothing, Layout((0,), (1,)), target, results[region.result].dtype),)
        )
    transfers = [lower(*_reading(term, sources), target, sources[term.source].dtype, len(terms) > 1) for term in terms]
    return Assignment(result, tuple([term.source for term in terms]), tuple(transfers))


def on_cpu(part: Part, assignments: Sequence[Assignment], sources: Operands, results: Operands) -> Runner:
    moves: list[tuple[Runner, tuple[int, ...], int]] = []
    for assignment, region in zip(assignments, part.regions, strict=True):
        move = (
            cpu.prepare(assignment.transfers[0]) if len(assignment.sources) == 1 else _adding(region, sources, results)
        )
        moves.append((move, assignment.sources, assignment.result))

    def run(*tensors: torch.Tensor) -> None:
        for move, read, result in moves:
            move(*[tensors[source] for source in read], tensors[result])

    return run


def _adding(region: Region, sources: Operands, results: Operands) -> Runner:
    """Each term is written in float32 or wider, and torch adds them up."""
    target, dtype = target_of(region, results), results[region.result].dtype
    assert target is not None
    narrow = dtype.itemsize < (8 if dtype.is_complex else 4)
    wide = dtype if not narrow else torch.complex64 if dtype.is_complex else torch.float32
    terms = [_term_on_cpu(*_reading(term, sources), target.shape, wide) for term in region.terms]

    def add(*tensors: torch.Tensor) -> None:
        *read, result = tensors
        total = functools.reduce(torch.Tensor.add_, (term(source) for term, source in zip(terms, read, strict=True)))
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
    written = next((getattr(torch, s.source) for s in gradient.stages if isinstance(s, Cast)), read)
    move = cpu.prepare(lower(gradient, replace(layout, offset=0), Layout(shape, dense_strides(shape)), read))

    def term(source: torch.Tensor) -> torch.Tensor:
        begin, end = layout.span
        values = source.new_empty(shape, dtype=written)
        move(source.detach().as_strided((end - begin,), (1,), source.storage_offset() + begin).to(read), values)
        return values.to(wide)

    return term
