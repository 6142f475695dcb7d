"""A call that was made, as the workloads that repeat it."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ..base.dtypes import name_of
from ..engine.passes import Plan
from ..engine.tasks import Tensors
from ..maps import IndexMap
from ..maps.ragged import PaddedStack, RepeatEach
from ..ops import OPS
from ..runtime.memory import is_channels_last
from .spelling import stretches
from .tensors import DTYPES
from .workload import Workload

_MOST_COUNTS = 4096  # that a file lists for one call; a sweep repeats them along the axis


def workloads_of(plan: Plan, sources: Tensors) -> list[Workload]:
    """A gradient gives none, since a workload covers both directions."""
    if plan.call.map.transposed or name_of(sources[0].dtype) not in DTYPES:
        return []
    return list(spelled(plan.call.map, plan, sources))


@functools.singledispatch
def spelled(linear_map: object, plan: Plan, sources: Tensors) -> Iterator[Workload]:
    yield from ()


@spelled.register
def _(index_map: IndexMap, plan: Plan, sources: Tensors) -> Iterator[Workload]:
    """A public op's call as it was made. A fused chain, or one of torch's ops, is spelled out from its map."""
    (tensor,) = sources
    if (args := _as_given(plan)) is not None:
        yield Workload.of(tensor, plan.call.op.__name__, args)
        return
    for number, (shape, steps) in enumerate(stretches(index_map)):
        first = number == 0 and shape == tensor.shape
        source = tensor if first else torch.empty(shape, dtype=tensor.dtype, device="meta")
        chain = [{"op": step.op, **step.args} for step in steps]
        only_pads = {step.op for step in steps} == {"pad"}
        if only_pads and is_channels_last(source.shape, source.stride()) and not index_map.keeps_format:
            chain.append({"op": "transpose", "axes": list(range(source.ndim))})  # pads alone would keep the format
        if len(chain) == 1 and steps[0].op != "transpose":
            yield Workload.of(source, *steps[0])
        elif chain:
            yield Workload.of(source, "fuse", {"steps": chain})


@spelled.register
def _(repeat: RepeatEach, plan: Plan, sources: Tensors) -> Iterator[Workload]:
    counts = repeat.counts.given.as_tensor()[:_MOST_COUNTS]
    if len(counts) and not counts.is_meta:
        yield Workload.of(sources[0], "repeat", {"repeats": counts.tolist(), "axis": repeat.axis})


@spelled.register
def _(stack: PaddedStack, plan: Plan, sources: Tensors) -> Iterator[Workload]:
    """The pieces' own sizes are not kept: a workload spreads them between the least and the largest."""
    args = _as_given(plan)
    largest = stack.slot if args is None else tuple(map(max, zip(*stack.shapes, strict=True)))
    piece = torch.empty(largest, dtype=sources[0].dtype, device="meta")
    workload = Workload.of(piece, "pad_stack", {"value": stack.fill, "align": stack.align} if args is None else args)
    yield replace(workload, shape=(len(sources), *largest), smallest=tuple(map(min, zip(*stack.shapes, strict=True))))


def _as_given(plan: Plan) -> dict[str, Any] | None:
    """The arguments of a public op that differ from their defaults. None for any other op."""
    operation = OPS.get(plan.call.op.__name__)
    if operation is None or operation.positional is not plan.call.op:
        return None
    args: dict[str, Any] = {}
    for parameter, value in zip(operation.parameters, plan.call.arguments, strict=False):
        if parameter.kind is parameter.VAR_KEYWORD:
            args |= dict(value)
        elif repr(value) != repr(parameter.default):
            args[parameter.name] = value
    return args
