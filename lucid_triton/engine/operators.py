"""The one torch operator, which runs any map. Saved exports name it, so its names and its schema stay as they are."""

from collections.abc import Sequence
from dataclasses import replace
from marshal import dumps
from typing import Any

import torch

from ..base.dtypes import name_of
from ..compat.operators import add_to_cache_keys, define_linear, inductor_is_loaded, suggested_format
from ..maps import IndexMap, Layout, Map, encoding
from ..maps.linear_map import differentiable
from ..maps.ragged import PaddedStack, PerElement, RepeatEach
from .autograd import run_without_gradient
from .calls import Call, key_of
from .context import context
from .counts import with_counts
from .gradients import Gradients, filled_in
from .operands import Tensors, fields_of
from .plans import cache, plan_key
from .tracing import apply_traced, stamp, traced_gradients

Counts = torch.Tensor | None
_SCHEMA = "(Tensor[] tensors, Tensor? counts, str text, SymInt[] numbers) -> Tensor[]"


def decoded(sources: Sequence[IndexMap], text: str, numbers: Sequence[int], counts: Counts = None) -> Map:
    """The op that a call of the operator stands for."""
    return require_sources(encoding.decode(text, numbers, sources[0].dtype, PerElement(counts)), sources)


def require_sources(linear_map: Map, sources: Sequence[IndexMap]) -> Map:
    """A traced graph can be called with other tensors than it was traced for."""
    for traced, given in zip(linear_map.sources, sources, strict=True):
        if traced.shape != given.shape:
            raise ValueError(f"this call was traced for the shape {traced.shape}, and the input's is {given.shape}")
        if traced.dtype != given.dtype:
            raise ValueError(f"this call was traced for the dtype {traced.dtype}, and the input's is {given.dtype}")
    return linear_map


def _decode(like: torch.Tensor, counts: Counts, text: str, numbers: list[int]) -> Map:
    return encoding.decode(text, numbers, name_of(like.dtype), PerElement(counts))


def _run(tensors: Tensors, counts: Counts, text: str, numbers: list[int]) -> list[torch.Tensor]:
    arguments = text, numbers, counts
    if counts is None and not context.observers:  # a warm call in a compiled graph
        first, *others = map(fields_of, tensors)
        if plan := cache.get(plan_key(decoded, dumps((text, numbers, None), 2), first, tuple(others))):
            return [plan.move(tensors[0])] if not others and len(plan.written) == 1 else list(plan(*tensors))
    inputs = tuple([(tensor.shape, tensor.dtype) for tensor in tensors])
    known = key_of(decoded, arguments) if counts is None else None
    return list(run_without_gradient(Call(decoded, arguments, inputs, known, listed=True), tensors))


def _fake(tensors: Tensors, counts: Counts, text: str, numbers: list[int]) -> list[torch.Tensor]:
    if inductor_is_loaded():  # it always asks for the results' shapes before it edits a graph
        from . import compiling  # noqa: F401  (registers itself)
    if stamp() not in text:  # a call in an exported program
        add_to_cache_keys(stamp())
    linear_map = _decode(tensors[0], counts, text, numbers)
    if counts is not None and linear_map.ragged.counts.total is None:
        linear_map = with_counts(linear_map, counts, torch.library.get_ctx().new_dynamic_size())  # type: ignore[arg-type]
    results = []
    for number, m in enumerate(linear_map.outputs):
        read = [] if m.result_format.rule == "fixed" else [tensors[n] for n in linear_map.sources_of([number])]
        results.append(tensors[0].new_empty_strided(m.shape, _strides(m, read), dtype=getattr(torch, str(m.dtype))))
    return results


def _strides(output: IndexMap, sources: Tensors) -> Sequence[int]:
    """For sizes that may be symbolic."""

    def channels_last(*_: object) -> bool:
        return all(suggested_format(source) != torch.contiguous_format for source in sources)

    return output.result_format.strides(output.shape, [Layout(s.shape, s.stride()) for s in sources], channels_last)


def _batch(tensors: Tensors, *recipe: Any) -> Tensors:
    linear_map, size = _decode(tensors[0], *recipe), tensors[0].shape[0]
    join, transposed = linear_map.ragged, linear_map.transposed
    if join is None:
        return apply_traced(linear_map.batched(size), tensors)

    def run(inputs: Sequence[IndexMap], join: Any, sources: Tensors) -> Tensors:
        return apply_traced(replace(Map.of(inputs, join), transposed=transposed), sources)

    inputs = [m.batched(size) for m in linear_map.inputs]
    if isinstance(join, PaddedStack):  # the batch is the first axis of each slot
        join = replace(join, slot=(size, *join.slot))
        return (
            run(inputs, join, [tensors[0].movedim(0, 1)])
            if transposed
            else [run(inputs, join, tensors)[0].movedim(1, 0)]
        )
    if join.axis is not None:
        return run(inputs, RepeatEach(join.axis + 1, join.counts), tensors)
    flat, join = (
        IndexMap.identity((size, join.length(linear_map.inputs[0].shape)), inputs[0].dtype),
        replace(join, axis=1),
    )
    if transposed:
        return [run([flat], join, tensors)[0].reshape(inputs[0].shape)]
    return run([flat], join, [tensors[0].reshape(flat.shape)])


def _backward(given: Gradients, needed: Sequence[bool], counts: Counts, text: str, numbers: list[int]) -> Gradients:
    present = next((gradient for gradient in given if gradient is not None), None)
    if present is None:
        return [None] * len(needed)
    linear_map = _decode(present, counts, text, numbers)
    if counts is not None and linear_map.ragged.counts.total is None:
        linear_map = with_counts(linear_map, counts, present.shape[linear_map.ragged.axis or 0])
    return traced_gradients(linear_map, given, needed)


def _tangent(given: Gradients, *recipe: Any) -> Gradients:
    kept = [number for number, direction in enumerate(given) if direction is not None]
    directions = [direction for direction in given if direction is not None]
    linear_map = _decode(directions[0], *recipe)
    kept, directions = filled_in(linear_map, linear_map.sources, kept, directions)
    outputs = differentiable(linear_map.outputs)
    made = dict(
        zip(outputs, apply_traced(linear_map.linear(kept, outputs), directions) if outputs else (), strict=True)
    )
    return [made.get(number) for number in range(len(linear_map.outputs))]


def _constant(tensors: Tensors, needed: Sequence[bool], *recipe: Any) -> list[int]:
    return _decode(tensors[0], *recipe).constant_outputs(needed)


define_linear("map", _SCHEMA, _run, _fake, _batch, _backward, _tangent, _constant, capturable=True)
# The same, where the host may read the counts, which a CUDA graph's replay would not do again.
define_linear("map_uncaptured", _SCHEMA, _run, _fake, _batch, _backward, _tangent, _constant, capturable=False)
