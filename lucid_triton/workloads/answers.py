"""The oracle's answer for one pass of a call, whatever its kind of map."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..base.dtypes import name_of
from ..engine.joining import Assembling, Concatenating
from ..engine.moving import Moving
from ..engine.operands import Operand
from ..engine.repeating import Repeating
from ..engine.stacking import Stacking
from ..engine.tasks import Task, Tensors
from ..maps import IndexMap
from ..oracle import Graph, OpStep
from ..oracle.formats import converted, widened
from .spelling import steps_of
from .tensors import to_numpy, to_torch


@functools.singledispatch
def answers(task: Task, sources: Tensors) -> list[torch.Tensor]:
    """Each of the task's results, on the CPU."""
    raise NotImplementedError(f"the oracle has no answer for {type(task).__name__}")


@answers.register
def _(task: Moving, sources: Tensors) -> list[torch.Tensor]:
    return _through(task, steps_of(task.map), sources)


@answers.register
def _(task: Repeating, sources: Tensors) -> list[torch.Tensor]:
    step = OpStep("repeat", {"repeats": task.counts.as_tensor().numpy(force=True), "axis": task.map.axis})
    return _through(task, [step], sources)


@answers.register
def _(task: Stacking, sources: Tensors) -> list[torch.Tensor]:
    args = {"shape": task.map.slot, "align": task.map.align, "value": task.map.fill}
    return _through(task, [OpStep("pad_stack", args)], sources, listed=True)


@answers.register
def _(task: Concatenating, sources: Tensors) -> list[torch.Tensor]:
    """Only one that is an assembly is tuned."""
    assert task.assembled
    return answers(task.assembled, sources)


@answers.register
def _(task: Assembling, sources: Tensors) -> list[torch.Tensor]:
    arrays = list(map(to_numpy, sources))
    results = [to_numpy(torch.empty(result.shape, dtype=result.dtype)) for result in task.results]
    for number, view, terms in task.map.regions:
        result, dtype, found = results[number], name_of(task.results[number].dtype), []
        for source, seen, index_map in terms:
            x = _viewed(seen, arrays[source])
            found.append(_term(index_map, x, name_of(task.sources[source].dtype), dtype, wide=len(terms) > 1))
        if len(found) > 1:
            found = [converted(total := np.asarray(sum(found)), total.dtype.name, dtype)]
        places = _viewed(view, np.arange(math.prod(result.shape)).reshape(result.shape))
        result.reshape(-1)[places] = found[0] if found else 0
    return _as_tensors(results, task.results)


def _viewed(view: IndexMap, x: np.ndarray) -> np.ndarray:
    return Graph([(x.shape, "bool")], steps_of(view)).moved([x])


def _term(index_map: IndexMap, x: np.ndarray, source: str, dtype: str, wide: bool) -> np.ndarray:
    """One of several terms stays `wide`, since only their total rounds."""
    if not index_map.transposed:
        return Graph([(x.shape, source)], steps_of(index_map)).values([x])
    graph = Graph([(index_map.input_shape, dtype)], steps_of(index_map))
    return graph.sums(widened(x, source))[0] if wide else graph.gradients(x)[0]


def _through(task: Task, steps: list[OpStep], sources: Tensors, listed: bool = False) -> list[torch.Tensor]:
    inputs = [(each.shape, name_of(each.dtype)) for each in (task.results if task.map.transposed else task.sources)]
    graph, arrays = Graph(inputs, steps, [tuple(range(len(inputs)))] * listed), list(map(to_numpy, sources))
    return _as_tensors(graph.gradients(*arrays) if task.map.transposed else [graph.values(arrays)], task.results)


def _as_tensors(arrays: Sequence[Any], results: Sequence[Operand]) -> list[torch.Tensor]:
    return [to_torch(np.array(x, order="C"), result.dtype) for x, result in zip(arrays, results, strict=True)]
