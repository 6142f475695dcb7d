"""The oracle's answer for one pass of a call, whatever its kind of map."""

import functools
from typing import Any

import numpy as np
import torch

from .. import oracle
from ..base.dtypes import name_of
from ..engine.joining import Assembling, Concatenating
from ..engine.moving import Moving
from ..engine.operands import Operand
from ..engine.repeating import Repeating
from ..engine.stacking import Stacking
from ..engine.tasks import Task, Tensors
from ..maps import Layout, Shape, as_view
from ..oracle import Step
from .spelling import stretches
from .tensors import to_numpy, to_torch


@functools.singledispatch
def answers(task: Task, sources: Tensors) -> list[torch.Tensor]:
    """Each of the task's results, on the CPU."""
    raise NotImplementedError(f"the oracle has no answer for {type(task).__name__}")


@answers.register
def _(task: Moving, sources: Tensors) -> list[torch.Tensor]:
    return [_through(task, list(stretches(task.map)), sources[0])]


@answers.register
def _(task: Repeating, sources: Tensors) -> list[torch.Tensor]:
    step = Step("repeat", {"repeats": task.counts.as_tensor().numpy(force=True), "axis": task.map.axis})
    return [_through(task, [(task.map.input_shape, [step])], sources[0])]


@answers.register
def _(task: Stacking, sources: Tensors) -> list[torch.Tensor]:
    stack, dtype = task.map, sources[0].dtype
    args: dict[str, Any] = {"shape": stack.slot, "align": stack.align, "value": stack.fill}
    if stack.transposed:
        return [_rounded(x, dtype) for x in oracle.stack_gradient(_widened(sources[0]), stack.shapes, **args)]
    return [to_torch(oracle.stack([to_numpy(x) for x in sources], name_of(dtype), **args), dtype)]


@answers.register
def _(task: Assembling, sources: Tensors) -> list[torch.Tensor]:
    """Term by term. Several are added up in double precision."""
    results = [torch.zeros(result.shape, dtype=result.dtype) for result in task.results]
    for region in task.map.regions:
        result, terms = results[region.result], []
        for term in region.terms:
            index_map = term.on_whole() if term.index_map.transposed else term.index_map
            target = Operand.new(region.view.shape, result.dtype, result.device)
            terms += answers(Moving(index_map, (task.sources[term.source],), (target,)), [sources[term.source]])
        view = as_view(region.view, Layout(tuple(result.shape), result.stride()))
        if view and terms:
            wide = torch.complex128 if result.is_complex() else torch.float64
            total = terms[0] if len(terms) == 1 else torch.stack([each.to(wide) for each in terms]).sum(0)
            result.as_strided(view.shape, view.strides, view.offset).copy_(total)
    return results


@answers.register
def _(task: Concatenating, sources: Tensors) -> list[torch.Tensor]:
    """Only one that is an assembly is tuned."""
    return answers(task.assembled, sources)


def _through(task: Task, route: list[Any], source: torch.Tensor) -> torch.Tensor:
    """`route` lists the steps between reshapes, each time with the shape that they start from."""
    result: Shape = task.results[0].shape
    if not task.map.transposed:
        values = to_numpy(source)
        for shape, steps in route:
            values = oracle.values(values.reshape(shape), steps, name_of(source.dtype))
        return to_torch(np.array(values.reshape(result), copy=None, order="C"), source.dtype)
    sums = _widened(source)
    for shape, steps in reversed(route):
        sums = oracle.gradient(np.reshape(sums, oracle.result_shape(shape, steps)), shape, steps)
    return _rounded(np.reshape(sums, result), source.dtype)


def _widened(gradient: torch.Tensor) -> np.ndarray:
    return to_numpy(gradient.float() if gradient.element_size() < 4 else gradient)


def _rounded(sums: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(np.array(sums, copy=None, order="C")).to(dtype)
