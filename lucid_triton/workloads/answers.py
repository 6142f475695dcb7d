"""The oracle's answer for one pass of a call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..base.chains import Link
from ..base.dtypes import name_of
from ..engine.operands import Operand, Tensors
from ..engine.tasks import Task
from ..maps import IndexMap
from ..maps.ragged import PaddedStack, RepeatEach
from ..oracle import Graph
from ..oracle.formats import converted, widened
from .spelling import links_of
from .tensors import to_numpy, to_torch


def answers(task: Task, sources: Tensors) -> list[torch.Tensor]:
    """Each of the results of a task that can be tuned, on the CPU."""
    join = task.ragged.join if task.ragged else None
    if isinstance(join, RepeatEach):
        args = {"repeats": join.counts.given.as_tensor().numpy(force=True), "axis": join.axis}
        return _through(task, [Link("repeat", args)], sources)
    if isinstance(join, PaddedStack):
        args = {"shape": join.slot, "align": join.align, "value": join.fill}
        return _through(
            task,
            [Link("pad_stack", args, tuple(range(len(task.results if task.part.transposed else task.sources))))],
            sources,
        )
    path = task.part.path
    return _through(task, links_of(path), sources) if path else _by_region(task, sources)


def _by_region(task: Task, sources: Tensors) -> list[torch.Tensor]:
    arrays = list(map(to_numpy, sources))
    results = [to_numpy(torch.empty(result.shape, dtype=result.dtype)) for result in task.results]
    for number, view, terms in task.part.regions:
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
    return Graph([(x.shape, "bool")], links_of(view)).moved([x])


def _term(index_map: IndexMap, x: np.ndarray, source: str, dtype: str, wide: bool) -> np.ndarray:
    """One of several terms stays `wide`, since only their total rounds."""
    if not index_map.transposed:
        return Graph([(x.shape, source)], links_of(index_map)).values([x])
    graph = Graph([(index_map.input_shape, dtype)], links_of(index_map))
    return graph.sums(widened(x, source))[0] if wide else graph.gradients(x)[0]


def _through(task: Task, links: list[Link], sources: Tensors) -> list[torch.Tensor]:
    inputs = [(each.shape, name_of(each.dtype)) for each in (task.results if task.part.transposed else task.sources)]
    graph, arrays = Graph(inputs, links), list(map(to_numpy, sources))
    return _as_tensors(graph.gradients(*arrays) if task.part.transposed else [graph.values(arrays)], task.results)


def _as_tensors(arrays: Sequence[Any], results: Sequence[Operand]) -> list[torch.Tensor]:
    return [to_torch(np.array(x, order="C"), result.dtype) for x, result in zip(arrays, results, strict=True)]
