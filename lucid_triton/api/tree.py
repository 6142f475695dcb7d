"""The memory of `fuse`: a tree of the calls that functions have made on stand-ins, and of where each call led.

A path from the root is the inputs' signature and then each call with its arguments. So whatever decides a node is on
the path to it, and it is right for any function, thread and state that takes that path. It holds no tensor.
"""

import enum
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from ..compat.eager import is_eager
from ..maps import Layout
from .conversion import plain
from .values import Value

MOST_REMEMBERED = 1 << 14  # nodes and their values, of under a kilobyte each; past this, all are dropped

_PLAIN = frozenset({int, float, complex, bool, str, type(None), type(Ellipsis)})
_AS_THEY_ARE = frozenset({str, type(None), torch.dtype, torch.device, torch.memory_format})


class Node:
    """A call that has been followed. It made `values`, and gave the tensor or tensors numbered `result`.

    It is `sized` if the inputs' shapes and strides are on its path. Only then may it keep `shapes` and `layouts`.
    """

    __slots__ = ("asks_format", "count", "endings", "layouts", "next", "result", "shapes", "sized", "values")

    def __init__(self, values: tuple[Value, ...], count: int, result: Any, sized: bool, asks_format: bool) -> None:
        self.values, self.result, self.sized = values, result, sized
        self.count = count  # of the values so far
        self.asks_format = asks_format  # some call so far has named a channels-last format
        self.next: dict[Any, Node] = {}
        self.shapes: dict[int, torch.Size] = {}
        self.layouts: dict[int, Layout] = {}
        self.endings: dict[Hashable, Any] = {}


class Tree:
    def __init__(self) -> None:
        self.root, self.size = Node((), 0, None, False, False), 0

    def keep(self, after: Node, key: Any, node: Node) -> Node:
        self.size += 1 + len(node.values)
        if self.size > MOST_REMEMBERED:
            self.root.next, self.size = {}, 0
        else:
            after.next[key] = node
        return node


tree = Tree()


class Unkeyed(Exception):
    """An argument is of a kind that cannot be compared with an earlier one."""


def is_plain(value: Any) -> bool:
    """Whether `marshal` writes it faithfully. It would also write any buffer, as bare bytes."""
    if type(value) in (tuple, list, dict):
        return all(map(is_plain, value.values() if type(value) is dict else value))
    return type(value) in _PLAIN


def frozen(value: Any) -> Any:
    """A key that is equal only for arguments that mean the same. It tells 1 from 1.0 and True, and 0.0 from -0.0."""
    kind = type(value)
    if kind is int or kind in _AS_THEY_ARE:
        return value
    if kind is dict:
        return kind, *[(name, frozen(item)) for name, item in value.items()]
    if isinstance(value, (tuple, list, range)):
        return kind, *[item if type(item) is int else frozen(item) for item in value]
    if kind in _PLAIN:
        return kind, repr(value)
    if isinstance(value, enum.Enum):
        return kind, value
    if isinstance(value, (np.ndarray, np.generic)) or (is_eager(value) and not value.is_meta):
        return kind, value.dtype, frozen(plain(value))  # it stands for sizes or a fill
    raise Unkeyed
