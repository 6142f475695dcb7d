"""A join map as a torch operator, for tensors that something traces, batches or intercepts."""

from collections.abc import Sequence

import torch

from ..compat.operators import define_linear, for_older_vmap
from ..maps import IndexMap, JoinMap
from ..maps.join_encoding import decode
from .autograd import apply_traced, run_without_gradient
from .calls import Call, key_of
from .joining import split_gradient
from .operators import traced_strides
from .tasks import Tensors


def joined(inputs: Sequence[IndexMap], text: str, numbers: Sequence[int]) -> JoinMap:
    """The op that a `join` stands for."""
    join_map = decode(text, numbers)
    expected = [(m.shape, m.dtype) for m in ([join_map.result.index_map] if join_map.transposed else join_map.inputs)]
    if (given := [(m.shape, m.dtype) for m in inputs]) != expected:
        raise ValueError(f"this call was traced for tensors of {expected}, and the inputs are {given}")
    return join_map


def _run(tensors: Tensors, text: str, numbers: list[int]) -> list[torch.Tensor]:
    inputs, arguments = tuple([(tensor.shape, tensor.dtype) for tensor in tensors]), (text, numbers)
    return list(run_without_gradient(Call(joined, arguments, inputs, key_of(joined, arguments), True), tensors))


def _fake(tensors: Tensors, text: str, numbers: list[int]) -> list[torch.Tensor]:
    join_map = decode(text, numbers)
    return [
        tensors[0].new_empty_strided(m.shape, traced_strides(m, tensors), dtype=getattr(torch, str(m.dtype)))
        for m in join_map.results
    ]


def _batch(tensors: Tensors, text: str, numbers: list[int]) -> Tensors:
    return apply_traced(decode(text, numbers).batched(tensors[0].shape[0]), tensors)


def _backward(gradients: Tensors, shapes: object, text: str, numbers: list[int]) -> Sequence[torch.Tensor | None]:
    join_map = decode(text, numbers)
    if join_map.transposed:
        return apply_traced(join_map.transpose, gradients)
    kept, every = set(join_map.differentiable), range(len(join_map.inputs))
    if join_map.plain:
        return split_gradient(join_map, gradients[0], [number in kept for number in every])
    found = iter(apply_traced(join_map.transpose, gradients))
    return [next(found) if number in kept else None for number in every]


def _tangent(directions: Tensors, text: str, numbers: list[int]) -> Tensors:
    join_map = decode(text, numbers)
    if join_map.transposed:
        return apply_traced(join_map, directions)
    kept = join_map.differentiable
    return apply_traced(join_map.linear_in(kept), [directions[number] for number in kept])


define_linear(
    "join", "(Tensor[] tensors, str joins, SymInt[] numbers) -> Tensor[]", _run, _fake, _batch, _backward, _tangent
)


@for_older_vmap("join")
def _step_by_step(tensors: Tensors, text: str, numbers: list[int]) -> list[torch.Tensor]:
    join_map = decode(text, numbers)
    count, (last, tail) = len(join_map.inputs), join_map.result
    if not join_map.transposed:
        values = list(tensors)
        for reads, axis, stacked in join_map.joins:
            pieces = [apply_traced(m, [values[source]])[0] for source, m in reads]
            values.append((torch.stack if stacked else torch.cat)(pieces, axis))
        return list(apply_traced(tail, [values[last]]))
    totals = {last: apply_traced(tail.transpose, tensors)[0]}
    for number, (reads, axis, stacked) in reversed(list(enumerate(join_map.joins, count))):
        if number in totals:
            whole = totals[number]
            parts = whole.unbind(axis) if stacked else whole.split_with_sizes([m.shape[axis] for _, m in reads], axis)
            for part, (source, m) in zip(parts, reads, strict=True):
                (term,) = apply_traced(m.transpose, [part])
                totals[source] = totals[source] + term if source in totals else term
    return [
        totals[number] if number in totals else tensors[0].new_zeros(m.shape, dtype=getattr(torch, str(m.dtype)))
        for number, m in enumerate(join_map.inputs)
    ]
