"""The gradient of an index map in torch's own ops. It only gathers and adds, so it needs no atomics."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ...compat.inductor import example
from ...maps import Cast, IndexMap, Lift, Negate, Permute, Repeat, Resample, Reshape, Shape, Unfold
from ...maps.layouts import inverse_order
from ...maps.stages import Stage, shapes_through, with_shapes
from .forward import forward
from .places import Places, changes_nothing, counting, is_fixed, is_inside, is_tiling, known, last_of, lies_in, resized
from .readers import has_readers, readers
from .values import converted, negated, summable

Tensor = torch.Tensor
Step = tuple[Any, Shape]  # a stage, and the shape before it

_MOST_LISTED = 36  # readers in one sum: those of an image that is doubled and then padded


def transposed(index_map: IndexMap, gradient: Tensor, rounded: bool = True) -> Tensor:
    """The result has any strides, and may be a view. Unless it is `rounded`, it is a term of a further sum."""
    if reads_nothing(index_map):
        return gradient.new_zeros(index_map.input_shape, dtype=getattr(torch, str(index_map.input_dtype)))
    steps = list(steps_of(index_map))
    negations = [stage for stage, _ in steps if isinstance(stage, Negate)]
    steps = [step for step in steps if not isinstance(step[0], Negate)]
    if len(negations) % 2:  # first, as in a kernel, so that what nothing reads gets 0.0
        gradient = negated(gradient, negations[0].from_zero or any(sums(*step) for step in steps))
    dtype, pending = getattr(torch, str(index_map.dtype)), False  # a pending total is wider than `dtype`
    while steps:
        stage, shape = steps[-1]
        if sums(stage, shape):
            gradient, pending = _summed(steps, gradient, may_round=rounded and not pending), True
        elif isinstance(stage, Cast):
            dtype = getattr(torch, steps.pop()[0].source)
            target = torch.promote_types(gradient.dtype, dtype) if pending else dtype
            reshapes = bool(steps) and isinstance(steps[-1][0], Reshape)
            gradient = converted(gradient, target, steps.pop()[1] if reshapes else None)
        else:
            gradient = _undone(steps, gradient)
        if pending and rounded and not any(sums(*step) for step in steps):
            gradient, pending = gradient.to(dtype), False
    return gradient


def reads_nothing(index_map: IndexMap) -> bool:
    return any(0 in shape for shape in shapes_through(index_map.stages, index_map.input_shape))


def steps_of(index_map: IndexMap) -> Iterator[Step]:
    """The same map in stages that each do something. A `Resample` then has the rule `fill`, or a stride of 1."""
    for stage, shape in with_shapes(index_map.stages, index_map.input_shape):
        for step in with_shapes(_apart(stage, shape) if isinstance(stage, Resample) else [stage], shape):
            if not _does_nothing(*step):
                yield step


def _apart(stage: Resample, shape: Shape) -> list[Stage]:
    axis, size = stage.axis, stage.size
    if stage.stride == 0:
        return [*_apart(replace(stage, size=1, stride=1), shape), Repeat(axis, size)]
    if stage.rule == "fill" or lies_in(stage, 0, shape[axis]) or size == 0:
        return [replace(stage, rule="fill")]
    if known(stage.stride == 1):
        return [stage]
    first, last = (stage.start, last_of(stage)) if stage.stride > 0 else (last_of(stage), stage.start)
    covering = replace(stage, size=last - first + 1, start=first, stride=1)
    return [covering, Resample(axis, size, stage.start - first, stage.stride, "fill", 0)]


def _does_nothing(stage: Stage, shape: Shape) -> bool:
    if isinstance(stage, Resample):
        return changes_nothing(stage, shape[stage.axis])
    return isinstance(stage, Repeat) and known(stage.count == 1)


def sums(stage: Stage, shape: Shape) -> bool:
    """Whether one of `steps_of` may read an element twice."""
    if isinstance(stage, Resample):
        return stage.rule != "fill" and not (stage.rule == "wrap" and known(stage.size == shape[stage.axis]))
    return isinstance(stage, Repeat | Unfold)


def _undone(steps: list[Step], gradient: Tensor) -> Tensor:
    """Takes the last step off the list, which does not sum. Slices and constant pads in a row go together."""
    run: list[Step] = []
    while steps and isinstance(steps[-1][0], Resample) and steps[-1][0].rule == "fill":
        run.insert(0, steps.pop())
    run = run or [steps.pop()]
    if all(_has_inverse(*step) for step in run):
        return forward([_inverse(*step) for step in reversed(run)], gradient)
    (stage, shape), *others = run
    if not others and known(stage.stride == 1) and is_inside(stage, shape[stage.axis]):  # with symbolic ends
        return gradient.new_zeros(shape).slice_scatter(gradient, stage.axis, stage.start, stage.start + stage.size)
    return _readers_of(run, gradient)[0].read(gradient)


def _has_inverse(stage: Stage, shape: Shape) -> bool:
    """Whether its transpose is a stage too, which takes no gather."""
    if not isinstance(stage, Resample) or stage.rule == "wrap":
        return True
    if known(stage.stride == 1):
        return is_fixed(stage.start, stage.size - shape[stage.axis])
    return known(stage.stride == -1, stage.size == shape[stage.axis], last_of(stage) == 0)


def _inverse(stage: Stage, shape: Shape) -> Stage:
    if isinstance(stage, Resample):
        return replace(stage, size=shape[stage.axis], start=-stage.start * stage.stride, inside=False)
    if isinstance(stage, Permute):
        return Permute(inverse_order(stage.order))
    return Reshape(shape) if isinstance(stage, Reshape | Lift) else stage  # a triangle is its own


def _summed(steps: list[Step], gradient: Tensor, may_round: bool) -> Tensor:
    """Takes the last step off the list, with those before it that fit in the same sum.

    Between two sums, Inductor would write the first to memory.
    """
    if _only_copies(*steps[-1]):
        return _summed_copies(steps, gradient, may_round)
    run = [steps.pop()]
    if not _has_readers(*run[0]):
        while steps and _is_wide_edge(*steps[-1]) and steps[-1][0].axis not in [stage.axis for stage, _ in run]:
            run.append(steps.pop())
        run.sort(key=lambda step: -step[0].axis)  # a leading axis is often short, so its borders are large
        return _summed_at_edges(run, gradient)
    while steps and _has_readers(*steps[-1]) and len(_readers_of([steps[-1], *run], gradient)) <= _MOST_LISTED:
        run.insert(0, steps.pop())
    rank = len(run[0][1])
    terms = [summable(each.with_new_axes_last(rank).read(gradient)) for each in _readers_of(run, gradient)]
    total = functools.reduce(torch.add, terms)
    new_axes = list(range(rank, total.ndim))
    return total.sum(new_axes, dtype=total.dtype) if new_axes else total


def _only_copies(stage: Any, shape: Shape) -> bool:
    return isinstance(stage, Repeat) or (isinstance(stage, Resample) and is_tiling(stage, shape[stage.axis]))


def _summed_copies(steps: list[Step], gradient: Tensor, may_round: bool) -> Tensor:
    """By views, which move the copies of each repeat or tile to a leading axis."""
    leading = 0
    while steps and _only_copies(*steps[-1]):
        stage, shape = steps.pop()
        axis, length = leading + stage.axis, shape[stage.axis]
        if isinstance(stage, Repeat):
            gradient = gradient.unflatten(axis, (length, stage.count)).movedim(axis + 1, 0)
        else:
            gradient = gradient.unflatten(axis, (stage.size // length, length)).movedim(axis, 0)
        leading += 1
    if may_round and not any(sums(*step) or isinstance(step[0], Cast) for step in steps):
        return gradient.sum(list(range(leading)), dtype=gradient.dtype)  # which adds in float32 or wider
    return gradient.sum(list(range(leading)), dtype=torch.promote_types(gradient.dtype, torch.float32))


def _has_readers(stage: Any, shape: Shape) -> bool:
    """Not so a crop to under half of the traced length, since the sum would go through all that was cut away."""
    if isinstance(stage, Resample) and stage.rule == "fill":
        return is_fixed(stage.stride) and 2 * example(stage.size * abs(stage.stride)) >= example(shape[stage.axis])
    return sums(stage, shape) and has_readers(stage, shape[stage.axis])


def _readers_of(run: list[Step], gradient: Tensor) -> list[Places]:
    found = [Places.of(run[0][1], gradient.device, gradient=True)]
    for stage, shape in run:
        found = [reader for places in found for reader in readers(stage, shape[stage.axis], places)]
    return found


def _is_wide_edge(stage: Any, shape: Shape) -> bool:
    return isinstance(stage, Resample) and stage.rule == "edge" and not has_readers(stage, shape[stage.axis])


def _summed_at_edges(run: list[Step], gradient: Tensor) -> Tensor:
    """For edge pads of distinct axes. Only the borders are summed axis by axis, so the middle takes one pass."""
    if not run:
        return summable(gradient)
    (stage, before), *others = run
    axis, size, length = stage.axis, stage.size, before[stage.axis]
    middle = _undone([(replace(stage, rule="fill", fill=0), resized(gradient.shape, axis, length))], gradient)
    total = _summed_at_edges(others, middle)
    sides = ((0, -stage.start, False), (length - 1, stage.start + size - length, True))
    borders = [
        (edge, _summed_border(gradient, axis, torch.sym_min(width, size), from_end))
        for edge, width, from_end in sides
        if not known(width <= 0)
    ]
    if not borders:
        return total
    ends = _summed_at_edges(others, torch.cat([border for _, border in borders], axis))
    element = Places.of(total.shape, gradient.device, gradient=True).coordinates[axis]
    for (edge, _), end in zip(borders, ends.split(1, axis), strict=True):
        total = total + torch.where(element == edge, end, 0)
    return total


def _summed_border(gradient: Tensor, axis: int, count: Any, from_end: bool) -> Tensor:
    """Over the first or last `count` positions. A symbolic count may get zeros too, since 0 or 1 adds a guard."""
    size = gradient.shape[axis]
    if is_fixed(count):
        return summable(gradient.narrow(axis, size - count if from_end else 0, count)).sum(axis, keepdim=True)
    places = Places.of(resized(gradient.shape, axis, 1), gradient.device, gradient=True)
    index = counting(torch.sym_max(count, 2), gradient.ndim + 1, gradient.device, gradient=True)
    places = places.moved(axis, size - 1 - index if from_end else index, index < count)
    return summable(places.with_new_axes_last(gradient.ndim).read(gradient)).sum(-1)
