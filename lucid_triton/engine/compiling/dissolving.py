"""A whole map in torch's own ops: its index maps, with its joins between them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch

from ...compat.inductor import example
from ...maps import IndexMap, Join, Map
from ...maps.ragged import PaddedStack, RepeatEach
from ...ops.padding import share
from ..gradients import pieces_of
from .forward import forward
from .runs import repeated, summed
from .transposed import reads_nothing, steps_of, sums, transposed
from .values import merged, summable

Tensor = torch.Tensor
Tensors = Sequence[Tensor]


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
    terms: dict[int, list[tuple[IndexMap, Tensor]]] = defaultdict(list)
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


def _total(terms: Sequence[tuple[IndexMap, Tensor]], rounded: bool = True) -> Tensor:
    """A sum is in float32 or wider, and stays so unless it is `rounded`."""
    terms = [term for term in terms if not reads_nothing(term[0])] or terms[:1]
    if len(terms) == 1:
        return transposed(*terms[0], rounded=rounded)
    parts = [transposed(*term, rounded=False) for term in terms]
    dtype = getattr(torch, str(terms[0][0].input_dtype))
    if not (rounded and len(parts) == 2):  # one addition rounds once by itself, and Inductor may store its result
        parts = [summable(part) for part in parts]
    are_apart = sum(example(gradient.numel()) for _, gradient in terms) <= example(parts[0].numel())  # as in a split
    total = merged(parts) if are_apart else functools.reduce(torch.add, parts)
    return total.to(dtype) if rounded else total


def _into_slot(stack: PaddedStack, piece: IndexMap) -> IndexMap:
    for axis, (size, room) in enumerate(zip(piece.shape, stack.slot, strict=True)):
        piece = piece.resample(axis, room, -share(room - size, stack.align)[0], fill=stack.fill)
    return piece
