"""A whole map in torch's own ops: its index maps, with its joins between them."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import torch

from ...maps import IndexMap, Map
from ...maps.ragged import PaddedStack, RepeatEach
from ...ops.padding import share
from ..gradients import pieces_of
from .forward import forward
from .runs import repeated, summed
from .transposed import transposed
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
            for (source, m), part in zip(join.reads, pieces_of(_total(terms[number]), join), strict=True):
                terms[source].append((m, part))
    return [
        (_total(terms[number]) if number in terms else gradients[0].new_zeros(m.shape)).to(getattr(torch, str(m.dtype)))
        for number, m in enumerate(linear_map.inputs)
    ]


def _total(terms: Sequence[tuple[IndexMap, Tensor]]) -> Tensor:
    """A sum stays in float32 or wider."""
    if len(terms) == 1:
        return transposed(*terms[0])
    return functools.reduce(merged, [summable(transposed(*term, rounded=False)) for term in terms])


def _into_slot(stack: PaddedStack, piece: IndexMap) -> IndexMap:
    for axis, (size, room) in enumerate(zip(piece.shape, stack.slot, strict=True)):
        piece = piece.resample(axis, room, -share(room - size, stack.align)[0], fill=stack.fill)
    return piece
