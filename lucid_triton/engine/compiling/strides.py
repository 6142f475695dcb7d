"""Spares the dense copy at the end of a dissolved call, for the readers that cannot tell it from a view.

Inductor fuses such a copy into arithmetic, but it must write one out for a library's kernel. And attention and
convolutions lay out their results like their operands, which decides whether later views need copies too.

So each such reader gets a **twin** of its operand: a node with the same values and other strides. If that changes the
strides of its result, a copy restores them, and the result is that copy's twin in turn. Every other reader, such as
the graph's output, keeps the strides that it was traced with. The copies that none of those needs are dropped.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

from ...compat.inductor import added, evaluated, example, inserted, replace_node
from ...maps.layouts import channels_last_order, inverse_order
from .layouts import dense_copy, is_contiguous, is_dense, lie_alike, long_axes, order_of
from .neighbours import (
    RESHAPES,
    is_attention,
    is_boundary,
    is_convolution,
    is_dense_copy,
    is_elementwise,
    is_product,
    maker_of,
    readers_of,
)
from .places import known

Tensor = torch.Tensor
_aten = torch.ops.aten
_VIEWS = (  # that take any strides
    *(_aten.permute.default, _aten.transpose.int, _aten.t.default, _aten.alias.default, _aten.detach.default),
    *(_aten.expand.default, _aten.unsqueeze.default, _aten.squeeze.dim, _aten.squeeze.dims, _aten.select.int),
    *(_aten.slice.Tensor, _aten.split.Tensor, _aten.split_with_sizes.default, _aten.unbind.int, operator.getitem),
)
_STATISTICS = (_aten.mean.dim, _aten.sum.dim_IntList, _aten.var_mean.correction, _aten.var.correction)
_ALIGNMENT = 16  # bytes, at which the rows of attention's operands must start
_FARTHEST = 24  # elementwise ops in a row; a norm and a rotary embedding take about half as many


def spare(copies: dict[Node, Node]) -> None:
    """Takes dense copies, each with what it copies."""
    twins = dict(copies)
    waiting = {reader for copy in copies for reader in copy.users}
    while waiting:
        waiting.remove(node := min(waiting))  # the first in the graph
        if _has_plain_sizes(node):
            found = _redirect(node, twins)
            twins |= found
            waiting |= {reader for each in found for reader in each.users}
    for pair in reversed(twins.items()):
        for each in pair:
            _drop_if_unused(each)


def _has_plain_sizes(node: Node) -> bool:
    """Whether none depends on a tensor's data."""
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    numbers = [n for value in values if isinstance(value, Tensor) for n in (*value.shape, *value.stride())]
    return None not in map(example, numbers)


def _redirect(node: Node, twins: dict[Node, Node]) -> dict[Node, Node]:
    """Has the node read the twins that it takes. Gives the further twins that come of it."""
    if node.target in (*_VIEWS, *RESHAPES):
        view = _same_view(node, twins[node.all_input_nodes[0]])
        if view and _only_renames_sizes(node):  # Inductor reshapes a copy for free only if that has the new names
            copy = added(_aten.clone.default, (view,), view, memory_format=torch.contiguous_format)
            replace_node(node, copy)
            return {copy: view}
        return {node: view} if view else {}
    if _is_statistic(node):
        return _in_memory_order(node, twins[node.all_input_nodes[0]])
    taken = [each for each in node.all_input_nodes if each in twins and _takes(node, each, twins[each])]
    for each in taken:
        node.replace_input_with(each, twins[each])
    if not taken or node.target is _aten.sym_size.int:
        return {}
    if is_dense_copy(node):
        (source,) = node.all_input_nodes
        # The second test is a guard, as in the `reshape` or `contiguous` that made the copy.
        return {node: source} if is_contiguous(source) and source.meta["val"].is_contiguous() else {}
    value = evaluated(node.target, node.args, node.kwargs)
    results, copies = _results(node, value), {}
    for each, x in results.items():
        if isinstance(x, Tensor) and not lie_alike(x, traced := each.meta["val"]):
            each.meta["val"] = x
            copies[_restored(each, traced)] = each
    node.meta["val"] = value if copies else node.meta["val"]
    return copies


def _results(node: Node, value: Any) -> dict[Node, Any]:
    """The node or its parts, with their shares of `value`."""
    return {node: value} if isinstance(value, Tensor) else {part: value[part.args[1]] for part in node.users}


def _is_statistic(node: Node) -> bool:
    """Whether it reduces some axes to length 1, as a norm does."""
    return node.target in _STATISTICS and bool(node.kwargs.get("keepdim", node.args[-1] is True))


def _in_memory_order(node: Node, twin: Node) -> dict[Node, Node]:
    """Has the statistic lie in the order of the twin's axes. Inductor then computes it and applies it in one kernel."""
    traced = node.meta["val"] if isinstance(node.meta["val"], Tensor) else node.meta["val"][0]
    kept = [axis for axis, size in enumerate(traced.shape) if example(size) > 1]
    moved = dict(zip(kept, [axis for axis in order_of(twin.meta["val"]) if axis in kept], strict=True))
    order = [moved.get(axis, axis) for axis in range(traced.ndim)]
    if order == sorted(order) or not _passes_order_on(node):
        return {}
    node.replace_input_with(node.all_input_nodes[0], added(_aten.permute.default, (twin, order), twin))
    value, copies = evaluated(node.target, node.args, node.kwargs), {}
    for each, x in _results(node, value).items():
        readers, traced, each.meta["val"] = list(each.users), each.meta["val"], x
        view = added(_aten.permute.default, (each, list(inverse_order(order))), each)
        for reader in readers:
            reader.replace_input_with(each, view)
        copies[_restored(view, traced)] = view
    node.meta["val"] = value
    return copies


def _only_renames_sizes(node: Node) -> bool:
    """Whether it expands a contiguous tensor to a batch that equals its own only by a guard, as a product may.

    The sizes are compared as text, since any other comparison would take the guard into account.
    """
    source = node.all_input_nodes[0]
    if node.target is not _aten.expand.default or not is_contiguous(source):
        return False
    old, new = source.meta["val"].shape, node.meta["val"].shape
    return [*map(example, old)] == [*map(example, new)] and [*map(str, old[:-2])] != [*map(str, new[:-2])]


def _same_view(view: Node, of: Node) -> Node | None:
    """None if the strides of `of` do not allow it."""
    arguments = (of, *view.args[1:])
    if view.target not in RESHAPES:
        return added(view.target, arguments, view)
    if evaluated(_aten.reshape.default, arguments).untyped_storage() is not of.meta["val"].untyped_storage():
        return None
    return added(_aten.view.default, arguments, view)


def _takes(reader: Node, operand: Node, twin: Node) -> bool:
    """Whether the reader gives the same values for the twin, and reads it as fast."""
    if reader.target is _aten.sym_size.int or is_dense_copy(reader):
        return True
    traced, x = operand.meta["val"], twin.meta["val"]
    if is_product(reader):
        has_lines = x.ndim < 2 or known(x.stride(-1) == 1) or known(x.stride(-2) == 1)
        return has_lines and not _is_part_of_fusible(twin)
    if is_attention(reader):  # Inductor guards the strides, and the last test guards a symbolic offset
        is_aligned = all(example(stride) * x.itemsize % _ALIGNMENT == 0 for stride in x.stride()[:-1])
        has_rows = x.ndim > 0 and known(x.stride(-1) == 1) and is_aligned
        return has_rows and bool(x.storage_offset() * x.itemsize % _ALIGNMENT == 0)
    is_channels_last = x.ndim in (4, 5) and is_dense(x, channels_last_order(x.ndim))
    if is_convolution(reader):  # it would copy any other tensor itself, once in each pass
        return is_channels_last or lie_alike(x, traced)
    if is_elementwise(reader) and long_axes(x) != long_axes(traced):
        if known(x.size(-1) == 1):  # such as a norm's statistic, which the backward pass should read as it lies
            return True
        return (is_channels_last or long_axes(x)[-1:] == long_axes(traced)[-1:]) and _passes_order_on(reader)
    return False


def _is_part_of_fusible(view: Node) -> bool:
    """Inductor would write all of that tensor to memory for the view, where a copy writes only the part."""
    maker = maker_of(view)
    if is_boundary(maker) or is_product(maker) or is_convolution(maker) or is_attention(maker):
        return False
    whole = maker.meta["val"]
    return isinstance(whole, Tensor) and example(view.meta["val"].numel()) < example(whole.numel())


def _passes_order_on(node: Node) -> bool:
    """Whether attention or a convolution reads it, after some views, elementwise ops and statistics."""
    reached = {node}
    for _ in range(_FARTHEST):
        readers = {reader for each in reached for reader in readers_of(each)}
        if any(is_attention(reader) or is_convolution(reader) for reader in readers):
            return True
        reached = {reader for reader in readers if is_elementwise(reader) or _is_statistic(reader)}
    return False


def _restored(node: Node, traced: Tensor) -> Node:
    """The node's readers get this copy, which has the strides that they were traced with."""
    readers = list(node.users)
    (copy,) = inserted(lambda x: [dense_copy(x, order_of(traced))], [node], node.next, like=node)
    for reader in readers:
        reader.replace_input_with(node, copy)
    return copy


def _drop_if_unused(node: Node) -> None:
    """With the views and copies that only it reads."""
    while node.all_input_nodes and not node.users and node.target in (*_VIEWS, *RESHAPES, _aten.clone.default):
        source = node.all_input_nodes[0]
        node.graph.erase_node(node)
        node = source
