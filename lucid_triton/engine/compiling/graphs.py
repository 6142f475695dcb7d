"""Puts torch's own ops in the place of a call of the operator."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from ...base.dtypes import name_of
from ...compat.inductor import example, first_with_size, inserted, may_overwrite, replace_node
from ...maps import Map, encoding
from ...maps.layouts import inverse_order
from ...maps.ragged import PerElement
from .choice import can_dissolve, is_better_kept
from .dissolving import dissolved
from .layouts import dense_copy, has_same_layout, order_of
from .neighbours import maker_of, readers_of, reads_overwritten, views_of
from .outputs import is_read_only_by, origin_of, outputs_of
from .storing import store_before_reshape, store_long_sum
from .strides import spare

Tensor = torch.Tensor


def visit(call: Node) -> None:
    sources: Any = call.args[0]
    values: Any = map_arg(call.args, lambda node: node.meta["val"])
    traced = _as_traced(*values)
    if traced is None or any(user.target is not operator.getitem for user in call.users):
        return
    if can_dissolve(traced, sources[0].meta["val"].device) and not is_better_kept(traced, call, sources):
        _dissolve(call, sources)


def decoded(tensors: Sequence[Tensor], counts: Tensor | None, text: str, numbers: Sequence[int]) -> Map:
    return encoding.decode(text, numbers, name_of(tensors[0].dtype), PerElement(counts))


def _as_traced(tensors: Sequence[Tensor], counts: Tensor | None, text: str, numbers: Sequence[int]) -> Map | None:
    """The map with plain sizes. None if one depends on data, or if the operator is going to refuse these tensors."""
    plain = [example(number) for number in numbers]
    if None in plain:
        return None
    linear_map = decoded(tensors, counts, text, plain)
    given = [(tuple(map(example, tensor.shape)), name_of(tensor.dtype)) for tensor in tensors]
    return linear_map if given == [(m.shape, m.dtype) for m in linear_map.sources] else None


def _dissolve(call: Node, sources: Sequence[Node]) -> None:
    """Each result ends in a copy with the operator's strides, unless nothing can tell it from what it copies."""
    overwritten, outputs = reads_overwritten(call), outputs_of(call.graph)
    shared = {origin for origin in map(origin_of, sources) if not is_read_only_by(origin, call)}
    values = inserted(lambda tensors, *recipe: dissolved(decoded(tensors, *recipe), tensors), call.args, call)
    hidden = {}
    for result in list(call.users):
        value = values[result.args[1]]  # type: ignore[index]
        _read_sizes_elsewhere(result)
        if maker_of(value) not in map(maker_of, sources):
            store_long_sum(value)
        visible = overwritten or _is_visible(result)
        lasting = next(outputs.copies) if visible and not outputs.claim(value, shared) else 0
        copy = value  # where that will do, since even an idle op changes what torch chooses to save
        if visible or not has_same_layout(value.meta["val"], result.meta["val"]):
            (copy,) = inserted(functools.partial(_copied, lasting, order_of(result.meta["val"])), [value], call)
        replace_node(result, copy)
        if not lasting:
            store_before_reshape(value, copy)
        if overwritten:  # so the backward pass could not compute it again
            maker_of(copy).meta["recompute"] = CheckpointPolicy.MUST_SAVE
        elif not visible:
            hidden[copy] = value
    call.graph.erase_node(call)
    inputs = {origin for origin in map(origin_of, hidden.values()) if origin.op == "placeholder"}
    spare({copy: value for copy, value in hidden.items() if copy is not value})
    for origin in inputs:
        _never_save_views(origin)


def _read_sizes_elsewhere(result: Node) -> None:
    """From earlier nodes that have them. torch would save a tensor whose size the backward pass asks for."""
    for user in [user for user in result.users if user.target is torch.ops.aten.sym_size.int]:
        earlier = itertools.takewhile(lambda node: node is not result, result.graph.nodes)
        if same := first_with_size(user.meta["val"], earlier):
            replace_node(user, same)


def _is_visible(result: Node) -> bool:
    """Whether it leaves the graph or may be written to, so that it matters whose memory it is in."""
    views = set(views_of(result))
    return any(reader.op == "output" or may_overwrite(reader, views.__contains__) for reader in readers_of(result))


def _never_save_views(source: Node) -> None:
    """The backward pass then gets this input itself. torch notices a change to that, and misses one under a view."""
    for view in views_of(source):
        if view is not source and view.meta.get("recompute") is None:
            view.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        for user in view.users:
            if user.target is torch.ops.aten.clone.default:  # which may be dropped
                _never_save_views(user)


def _copied(lasting: int, order: list[int], x: Tensor) -> list[Tensor]:
    """Inductor may drop a clone. A flip of no axes is a `lasting` copy, which it fuses but never drops.

    A view that spells out the copy's number keeps torch from merging it with another copy of the same tensor.
    """
    if not lasting:
        return [dense_copy(x, order)]
    copy = x.permute(order).clone(memory_format=torch.contiguous_format)
    copy = torch.ops.prims.rev(copy.expand(lasting, *copy.shape)[0], [])
    return [copy.permute(inverse_order(order))]
