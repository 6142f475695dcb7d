"""A call that was made, as the workload that repeats it."""

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ..base.chains import Chain, Link
from ..base.dtypes import name_of
from ..configs.keys import key_of
from ..engine.operands import Operand, results_of
from ..engine.passes import Plan
from ..maps import CONTIGUOUS, Format, IndexMap, Map, Shape
from ..maps.layouts import is_channels_last
from ..maps.ragged import PaddedStack, RepeatEach
from ..ops import OPS
from ..ops.arguments import to_dict
from ..oracle.formats import has_gradient
from . import wiring
from .entries import MOST_INPUTS, MOST_STEPS
from .planning import planned
from .specs import TensorSpec
from .spelling import links_of
from .tensors import DTYPES
from .workload import Workload

_MOST_COUNTS = 4096  # that a file lists for one call; a sweep repeats them along the axis


def workloads_of(plan: Plan) -> list[Workload]:
    """One, or none if no file can hold the call. That of a gradient has an `upstream`, and so covers it alone."""
    linear_map, transposed = plan.call.map, plan.call.map.transposed
    inputs, results = (plan.results, plan.sources) if transposed else (plan.sources, plan.results)
    workload = _spelled(linear_map, plan, list(map(_spec, inputs)))
    if workload is None or len(inputs) > MOST_INPUTS or len(workload.file_steps) > MOST_STEPS:
        return []
    casts = {step.get("dtype", workload.dtype) for step in workload.file_steps}
    dtypes = casts | {name_of(each.dtype) for each in (*inputs, *results)}
    if not dtypes <= set(DTYPES) or (transposed and not all(map(has_gradient, dtypes))):
        return []
    layout, *others = [_spec(result).layout_fields for result in results]
    if others:  # each has its format from a step
        return [replace(workload, upstream=[layout, *others]) if transposed else workload]
    if transposed:
        return [replace(workload, upstream=layout)]
    if any(each.in_place for each in plan.passes):
        return [replace(workload, out="input")]
    usual = {}  # the layout that the workload gives its result
    format = linear_map.results[0].index_map.result_format
    if _named_format(format) or (linear_map.path and (format.order is None or _format_of(format.order))):
        usual = _spec(results_of(linear_map, inputs)[0]).layout_fields
    return [workload if layout == usual else replace(workload, out=layout)]


def without_covered(workloads: Collection[Workload]) -> list[Workload]:
    """Leaves out each gradient that the workload of its forward call has too."""
    whole = [workload for workload in workloads if workload.upstream is None]
    kinds = {(workload.op, workload.shape) for workload in workloads if workload.upstream is not None}
    covered = {key for workload in whole if (workload.op, workload.shape) in kinds for key in _keys(workload)}
    return [workload for workload in workloads if workload.upstream is None or not _keys(workload) <= covered]


def _keys(workload: Workload) -> set[str]:
    return {key_of(task.transfer) for task in planned(workload).tasks if not task.empty}


def _spec(operand: Operand) -> TensorSpec:
    operand = operand.copied() if operand.lazy or operand.misalignment % operand.dtype.itemsize else operand
    return TensorSpec.of(operand.shape, operand.strides, operand.dtype, operand.layout.offset)


def _spelled(linear_map: Map, plan: Plan, inputs: list[TensorSpec]) -> Workload | None:
    """The forward call. For a gradient, `inputs` are laid out as its results are."""
    if isinstance(linear_map.ragged, RepeatEach):
        return _spelled_repeat(linear_map.ragged, inputs)
    if isinstance(linear_map.ragged, PaddedStack):
        return None if linear_map.transposed else _spelled_stack(linear_map.ragged, plan, inputs)
    path = linear_map.path
    return _spelled_path(path, plan, inputs) if path else _spelled_joins(linear_map, plan, inputs)


def _spelled_path(index_map: IndexMap, plan: Plan, inputs: list[TensorSpec]) -> Workload | None:
    """A public op's call as it was made. A fused chain, or one of torch's ops, is spelled out from its map."""
    if (args := _as_given(plan)) is not None:
        return Workload.on(inputs, plan.call.op.__name__, args)
    links, source = links_of(index_map, exact=index_map.left_to_torch), plan.sources[0]
    channels_last = is_channels_last(source.shape, source.strides)
    only_pads = {link.op for link in links} == {"pad"}  # which by themselves keep that format
    rule, order = index_map.format or CONTIGUOUS
    if rule == "keep_order" or (rule == "keep_channels_last" and channels_last and not only_pads):
        links.append(Link("copy", {"memory_format": "preserve_format"}))
    elif memory_format := _format_of(order):
        links.append(Link("copy", {"memory_format": memory_format}))
    elif rule == "fixed" and _may_be_channels_last(links, index_map, channels_last):
        links.append(Link("copy", {}))
    if [link.op for link in links] == ["copy", "copy"] and "dtype" not in links[1].args:
        links = [Link("copy", {**links[0].args, **links[1].args})]
    if len(links) > 1 or (links and OPS[links[0].op].view):
        return Workload.on(inputs, "fuse", {"steps": [{"op": link.op, **link.args} for link in links]})
    return Workload.on(inputs, *(links[0][:2] if links else ("copy", {})))


def _spelled_joins(linear_map: Map, plan: Plan, inputs: list[TensorSpec]) -> Workload | None:
    if len(inputs) != len(linear_map.inputs):
        return None
    if not linear_map.transposed and (args := _as_given(plan)) is not None:
        return Workload.on(inputs, plan.call.op.__name__, args)
    tensors: dict[int, Link | None] = dict.fromkeys(range(len(inputs)))
    numbers = list(tensors)  # of the map's inputs and joins

    def add(link: Link, takes: int | tuple[int, ...]) -> int:
        tensors[len(tensors)] = link._replace(takes=takes)
        return len(tensors) - 1

    def followed(source: int, links: list[Link]) -> int:
        return functools.reduce(lambda number, link: add(link, number), links, numbers[source])

    for reads, axis, stacked in linear_map.joins:
        taken = tuple(followed(source, links_of(m, exact=True)) for source, m in reads)
        numbers.append(add(Link("stack" if stacked else "concatenate", {"axis": axis}), taken))
    results = []
    for source, m in linear_map.results:
        links, layout = links_of(m), inputs[source] if source < len(inputs) else None
        source_is_last = layout is not None and is_channels_last(layout.shape, layout.layout[0])
        if memory_format := _named_format(m.result_format):
            links.append(Link("copy", {"memory_format": memory_format}))
        elif _may_be_channels_last(links, m, source_is_last) or (not links and len(linear_map.results) > 1):
            links.append(Link("copy", {}))
        results.append(followed(source, links))
    first, *others = steps = wiring.steps_of(Chain.of(tensors, results))
    if others or "of" in first:
        return Workload.on(inputs, "fuse", {"steps": steps})
    return Workload.on(inputs, first.pop("op"), first)


def _spelled_repeat(repeat: RepeatEach, inputs: list[TensorSpec]) -> Workload | None:
    counts = repeat.counts.given.as_tensor()[:_MOST_COUNTS]
    if not len(counts) or counts.is_meta:
        return None
    return Workload.on(
        inputs, "repeat", {"repeats": counts.tolist()} | ({} if repeat.axis is None else {"axis": repeat.axis})
    )


def _spelled_stack(stack: PaddedStack, plan: Plan, inputs: list[TensorSpec]) -> Workload | None:
    """The pieces' own sizes are not kept: a workload spreads them between the least and the largest."""
    args, shapes = _as_given(plan), [spec.shape for spec in inputs]
    largest = stack.slot if args is None else tuple(map(max, zip(*shapes, strict=True)))
    args = {"value": stack.fill, "align": stack.align} if args is None else args
    workload = Workload.on([TensorSpec((len(inputs), *largest), inputs[0].dtype)], "pad_stack", args)
    return replace(workload, smallest=tuple(map(min, zip(*shapes, strict=True))))


def _may_be_channels_last(links: list[Link], index_map: IndexMap, source_is: bool) -> bool:
    """Whether a chain that ends in these links may need a `copy` to give a contiguous result."""
    copies = [link.op for link in links if not OPS[link.op].view]
    is_turned = any(link.op == "transpose" for link in links)
    return copies[-1:] == ["pad"] and index_map.rank in (4, 5) and (source_is or is_turned)


def _named_format(format: Format) -> str | None:
    return _format_of(format.order) if format.rule == "fixed" else None


def _format_of(order: Shape | None) -> str | None:
    is_last = order is not None and order == (0, *range(2, len(order)), 1)
    return {4: "channels_last", 5: "channels_last_3d"}.get(len(order or ())) if is_last else None


def _as_given(plan: Plan) -> dict[str, Any] | None:
    """The arguments of a public op that differ from their defaults. None for any other op, or a second derivative."""
    operation = OPS.get(plan.call.op.__name__)
    if operation is None or operation.positional is not plan.call.op or len(plan.call.derivatives) > 1:
        return None
    args: dict[str, Any] = {}
    for parameter, value in zip(operation.parameters, plan.call.arguments, strict=False):
        read = operation.readers.get(parameter.name, lambda default: default)
        if parameter.kind is parameter.VAR_KEYWORD:
            args |= dict(value)
        elif parameter.default is parameter.empty or repr(value) != repr(read(parameter.default)):
            args[parameter.name] = to_dict(value)
    return None if args.keys() & set(wiring.KEYS) else args
