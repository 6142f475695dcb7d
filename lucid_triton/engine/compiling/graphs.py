"""Puts torch's own ops in the place of a call of the operator."""

import functools
import itertools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from ...base.dtypes import name_of
from ...compat.inductor import example, inserted
from ...maps import Map, encoding
from ...maps.ragged import PerElement
from .choice import can_dissolve, is_better_kept
from .dissolving import dissolved
from .neighbours import is_product, maker_of, readers_of, reads_overwritten

Tensor = torch.Tensor
_aten = torch.ops.aten
_ANY_STRIDES = (_aten.permute.default, _aten.expand.default, _aten.unsqueeze.default, _aten.slice.Tensor)
_VIEWS = {_aten.view.default: _aten.reshape.default} | {view: view for view in _ANY_STRIDES}  # each for any strides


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
    """Each result ends in a copy with the operator's strides, which Inductor fuses or drops."""
    values = inserted(lambda tensors, *recipe: dissolved(decoded(tensors, *recipe), tensors), call.args, call)
    overwritten, origins = reads_overwritten(call), {_origin_of(source) for source in sources}
    outputs = _outputs.setdefault(call.graph, _Outputs())
    for result in list(call.users):
        value = values[result.args[1]]  # type: ignore[index]
        visible = overwritten or any(reader.op == "output" for reader in readers_of(result))
        lasting = next(outputs.copies) if visible and not outputs.claim(value, origins) else 0
        (copy,) = inserted(functools.partial(_copied, lasting, _order_of(result.meta["val"])), [value], call)
        result.replace_all_uses_with(copy)
        call.graph.erase_node(result)
        if overwritten:  # so the backward pass could not compute it again
            maker_of(copy).meta["recompute"] = CheckpointPolicy.MUST_SAVE
        else:
            _bypass(copy, value)
    call.graph.erase_node(call)


class _Outputs:
    """Keeps one graph's visible results in memory of their own, although torch merges nodes that compute the same."""

    def __init__(self) -> None:
        self.copies = itertools.count(1)  # numbers the lasting copies
        self._claimed: set[int] = set()

    def claim(self, value: Node, sources: set[Node]) -> bool:
        """Whether `value` is all of a new tensor that no earlier result is.

        Only then may its copy be dropped. Otherwise two outputs could share memory, or a small one keep a large one.
        """

        @functools.cache
        def computation(node: Node) -> int:
            if node.target is _aten.clone.default:
                return computation(node.all_input_nodes[0])
            if node in sources or node.op != "call_function":
                return hash(node)
            return hash((node.target, repr(map_arg((node.args, node.kwargs), computation))))

        origin = _origin_of(value)
        if origin in sources or example(value.meta["val"].numel()) != example(origin.meta["val"].numel()):
            return False
        is_first = computation(origin) not in self._claimed
        self._claimed.add(computation(origin))
        return is_first


_outputs: weakref.WeakKeyDictionary[Graph, _Outputs] = weakref.WeakKeyDictionary()


def _origin_of(node: Node) -> Node:
    """Its maker, if every clone on the way were dropped."""
    while (node := maker_of(node)).target is _aten.clone.default:
        node = node.all_input_nodes[0]
    return node


def _order_of(dense: Tensor) -> list[int]:
    """Its axes from outermost to innermost. An axis of length 1 has the stride of the next longer one outside it."""
    return sorted(range(dense.ndim), key=lambda n: (example(dense.stride(n)), example(dense.size(n))), reverse=True)


def _copied(lasting: int, order: list[int], x: Tensor) -> list[Tensor]:
    """Inductor may drop a clone. A flip of no axes is a `lasting` copy, which it fuses but never drops.

    A view that spells out the copy's number keeps torch from merging it with another copy of the same tensor.
    """
    copy = x.permute(order).clone(memory_format=torch.contiguous_format)
    if lasting:
        copy = torch.ops.prims.rev(copy.expand(lasting, *copy.shape)[0], [])
    return [copy.permute([order.index(axis) for axis in range(x.ndim)])]


def _bypass(copy: Node, value: Node) -> None:
    """Has matrix products read `value` itself, since they would make Inductor write the copy to memory."""
    for user in list(copy.users):
        if is_product(user):
            user.replace_input_with(copy, value)
        elif user.target in _VIEWS and any(map(is_product, readers_of(user))):
            (view,) = inserted(functools.partial(_viewed, _VIEWS[user.target]), [value, *user.args[1:]], user)
            _bypass(user, view)


def _viewed(view: Any, *arguments: Any) -> list[Tensor]:
    return [view(*arguments)]
