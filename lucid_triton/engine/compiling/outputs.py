"""Keeps a graph's visible results in memory of their own, although torch drops clones and merges equal nodes."""

import functools
import itertools
import operator
import weakref

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ...compat.inductor import example
from .neighbours import passes_on, readers_of

_CLONE = torch.ops.aten.clone.default
_DEPTH = 12  # nodes that agree so far back are taken to be equal, which at worst costs a copy


class Outputs:
    def __init__(self) -> None:
        self.copies = itertools.count(1)  # numbers the lasting copies
        self._claimed: set[int] = set()

    def claim(self, value: Node, shared: set[Node]) -> bool:
        """Whether `value` is all of a new tensor that is not `shared`, and that no earlier result is.

        Only then may its copy be dropped. Otherwise two outputs could share memory, or a small one keep a large one.
        """

        @functools.cache
        def computation(node: Node, depth: int) -> int:
            if node.target is _CLONE:
                return computation(node.all_input_nodes[0], depth)
            if node.op != "call_function":
                return hash(node)
            arguments = map_arg((node.args, node.kwargs), lambda each: depth and computation(each, depth - 1))
            return hash((node.target, repr(arguments)))

        origin = origin_of(value)
        if origin in shared or example(value.meta["val"].numel()) != example(origin.meta["val"].numel()):
            return False
        is_first = computation(origin, _DEPTH) not in self._claimed
        self._claimed.add(computation(origin, _DEPTH))
        return is_first


_outputs: weakref.WeakKeyDictionary[Graph, Outputs] = weakref.WeakKeyDictionary()


def outputs_of(graph: Graph) -> Outputs:
    return _outputs.setdefault(graph, Outputs())


def origin_of(node: Node) -> Node:
    """The tensor whose memory it would be in, if every clone on the way were dropped."""
    while node.target is _CLONE or (passes_on(node) and not _is_one_of_several(node)):
        node = node.all_input_nodes[0]
    return node


def _is_one_of_several(node: Node) -> bool:
    """Whether it is one of the new tensors that a call makes."""
    return node.target is operator.getitem and not passes_on(node.all_input_nodes[0])


def is_read_only_by(origin: Node, call: Node) -> bool:
    """Whether one of torch's operators makes this tensor for `call` alone, which may then hand it on as its result."""
    maker = origin.all_input_nodes[0] if _is_one_of_several(origin) else origin
    return getattr(maker.target, "namespace", None) == "aten" and _only_reaches(origin, call)


def _only_reaches(node: Node, call: Node) -> bool:
    return all(each is call or (each.target is _CLONE and _only_reaches(each, call)) for each in readers_of(node))
