"""A whole map in torch's own ops: its index maps, with its joins between them."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import torch

from ...compat.inductor import require_on_device
from ...maps import IndexMap, Map
from ...maps.ragged import PaddedStack, RepeatEach
from ...ops.padding import share
from .forward import forward
from .transposed import transposed
from .values import summable

Tensor = torch.Tensor
Tensors = Sequence[Tensor]


def dissolved(linear_map: Map, sources: Tensors) -> list[Tensor]:
    """The outputs have any strides, and may be views of the sources. A `RepeatEach` dissolves only forward."""
    join = linear_map.ragged
    if isinstance(join, RepeatEach):
        return [_repeated(join, sources[0])]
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
    for number, (reads, axis, stacked) in reversed(list(enumerate(linear_map.joins, len(linear_map.inputs)))):
        if number in terms:
            whole = _total(terms[number])
            parts = whole.unbind(axis) if stacked else whole.split_with_sizes([m.shape[axis] for _, m in reads], axis)
            for (source, m), part in zip(reads, parts, strict=True):
                terms[source].append((m, part))
    return [
        (_total(terms[number]) if number in terms else gradients[0].new_zeros(m.shape)).to(getattr(torch, str(m.dtype)))
        for number, m in enumerate(linear_map.inputs)
    ]


def _total(terms: Sequence[tuple[IndexMap, Tensor]]) -> Tensor:
    """A sum stays in float32 or wider."""
    if len(terms) == 1:
        return transposed(*terms[0])
    return functools.reduce(torch.add, [summable(transposed(*term, rounded=False)) for term in terms])


def _into_slot(stack: PaddedStack, piece: IndexMap) -> IndexMap:
    for axis, (size, room) in enumerate(zip(piece.shape, stack.slot, strict=True)):
        piece = piece.resample(axis, room, -share(room - size, stack.align)[0], fill=stack.fill)
    return piece


def _repeated(repeat: RepeatEach, x: Tensor) -> Tensor:
    counts, total = repeat.counts.given, repeat.counts.total
    assert total is not None
    ends = counts.cumsum(0)
    valid = ((counts >= 0) & (counts <= total)).all() & (ends[-1] == total)
    require_on_device(valid, "repeats must be at least 0, and add up to output_size")
    elements = torch.searchsorted(ends, torch.arange(total, device=x.device), right=True).clamp(max=counts.shape[0] - 1)
    return x.flatten().index_select(0, elements) if repeat.axis is None else x.index_select(repeat.axis, elements)
