"""A whole map in torch's own ops: its index maps, with its joins between them."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from ...compat.inductor import example
from ...maps import IndexMap, Join, Map, Resample, Shape
from ...maps.ragged import PaddedStack, RepeatEach
from ...maps.stages import shape_after
from ...ops.padding import share
from ..gradients import pieces_of
from .forward import forward, is_slice
from .places import known, last_of
from .runs import repeated, summed
from .transposed import reads_nothing, steps_of, sums, transposed
from .values import merged, summable

Tensor = torch.Tensor
Tensors = Sequence[Tensor]
Term = tuple[IndexMap, Tensor]  # a read of a tensor, and the gradient of what it gave

_MOST_APART = 8  # terms that are compared in pairs


def dissolved(linear_map: Map, sources: Tensors) -> list[Tensor]:
    """The outputs have any strides, and may be views of the sources."""
    join = linear_map.ragged
    if isinstance(join, RepeatEach):
        (x,) = sources
        if linear_map.transposed:
            return [summed(join, x).to(x.dtype).view(linear_map.inputs[0].shape)]
        return [repeated(join, x)]
    if isinstance(join, PaddedStack):
        into_slots = [_into_slot(join, piece) for piece in linear_map.inputs]
        if linear_map.transposed:
            return [transposed(m, slot) for m, slot in zip(into_slots, sources[0].unbind(), strict=True)]
        return [torch.stack([forward(m.stages, piece) for m, piece in zip(into_slots, sources, strict=True)])]
    return _split(linear_map, sources) if linear_map.transposed else _joined(linear_map, sources)


def _joined(linear_map: Map, inputs: Tensors) -> list[Tensor]:
    tensors = list(inputs)
    for reads, axis, stacked in linear_map.joins:
        pieces = [forward(m.stages, tensors[source]) for source, m in reads]
        tensors.append(torch.stack(pieces, axis) if stacked else torch.cat(pieces, axis))
    return [forward(m.stages, tensors[source]) for source, m in linear_map.results]


def _split(linear_map: Map, gradients: Tensors) -> list[Tensor]:
    """Walks the map backwards. A tensor's gradient has a term for each read of it."""
    terms: dict[int, list[Term]] = defaultdict(list)
    for (source, m), gradient in zip(linear_map.results, gradients, strict=True):
        terms[source].append((m, gradient))
    for number, join in reversed(list(enumerate(linear_map.joins, len(linear_map.inputs)))):
        if number in terms:
            whole = _total(terms[number], rounded=not _is_summed_again(linear_map, join))
            for (source, m), part in zip(join.reads, pieces_of(whole, join), strict=True):
                terms[source].append((m, part))
    return [
        (_total(terms[number]) if number in terms else gradients[0].new_zeros(m.shape)).to(getattr(torch, str(m.dtype)))
        for number, m in enumerate(linear_map.inputs)
    ]


def _is_summed_again(linear_map: Map, join: Join) -> bool:
    """False if each piece is the only read of an input, and takes no element twice."""
    reads = Counter(source for each in (*(j.reads for j in linear_map.joins), linear_map.results) for source, _ in each)
    return any(
        source >= len(linear_map.inputs) or reads[source] > 1 or any(sums(*step) for step in steps_of(m))
        for source, m in join.reads
    )


def _total(terms: Sequence[Term], rounded: bool = True) -> Tensor:
    """A sum is in float32 or wider, and stays so unless it is `rounded`."""
    terms = [term for term in terms if not reads_nothing(term[0])] or terms[:1]
    if len(terms) == 1:
        return transposed(*terms[0], rounded=rounded)
    groups = _by_first_slice(terms) if len(terms) <= _MOST_APART else []
    if len(groups) > 1 and all(_are_apart(a, b) for (a, _), (b, _) in itertools.combinations(groups, 2)):
        return _side_by_side(groups, terms[0][0].input_shape, rounded)
    parts = [transposed(*term, rounded=False) for term in terms]
    dtype = getattr(torch, str(terms[0][0].input_dtype))
    if not (rounded and len(parts) == 2):  # one addition rounds once by itself, and Inductor may store its result
        parts = [summable(part) for part in parts]
    is_a_split = sum(example(gradient.numel()) for _, gradient in terms) <= example(parts[0].numel())
    total = merged(parts) if is_a_split else functools.reduce(torch.add, parts)
    return total.to(dtype) if rounded else total


def _by_first_slice(terms: Sequence[Term]) -> list[tuple[Resample, list[Term]]]:
    """Each slice that a term starts with, and the terms of its gradient. Nothing unless all start with one."""
    groups: list[tuple[Resample, list[Term]]] = []
    for m, gradient in terms:
        first = m.stages[0] if m.stages else None
        if not (isinstance(first, Resample) and is_slice(first, m.input_shape[first.axis]) and first.stride > 0):
            return []
        rest = replace(m, input_shape=shape_after(first, m.input_shape), stages=m.stages[1:]), gradient
        if same := next((own for each, own in groups if _are_same(each, first)), None):
            same.append(rest)
        else:
            groups.append((first, [rest]))
    return groups


def _are_same(a: Resample, b: Resample) -> bool:
    return a.axis == b.axis and known(a.start == b.start, a.stride == b.stride, a.size == b.size)


def _are_apart(a: Resample, b: Resample) -> bool:
    """Whether they are slices of one axis that are known to share no element."""
    alternate = known(a.stride == b.stride, (a.start - b.start) % a.stride != 0)
    return a.axis == b.axis and (alternate or known(last_of(a) < b.start) or known(last_of(b) < a.start))


def _side_by_side(groups: Sequence[tuple[Resample, list[Term]]], shape: Shape, rounded: bool) -> Tensor:
    """For slices that `_are_apart`. It takes fewer ops than their sum, and Inductor stores what takes over 30."""
    slices, parts = [each for each, _ in groups], [_total(terms, rounded) for _, terms in groups]
    total = parts[0].new_zeros(shape, dtype=functools.reduce(torch.promote_types, [part.dtype for part in parts]))
    for each, part in zip(slices, parts, strict=True):
        step = int(each.stride)  # an end that is left open spares a test, and alternating slices mostly have one
        end = None if step > 1 and last_of(each) + step >= shape[each.axis] else last_of(each) + 1
        total = total.slice_scatter(part.to(total.dtype), each.axis, each.start, end, step)
    return total


def _into_slot(stack: PaddedStack, piece: IndexMap) -> IndexMap:
    for axis, (size, room) in enumerate(zip(piece.shape, stack.slot, strict=True)):
        piece = piece.resample(axis, room, -share(room - size, stack.align)[0], fill=stack.fill)
    return piece
