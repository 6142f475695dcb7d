"""The trace of an eager call, which looks each call up in the tree and translates only what is new."""

from collections.abc import Callable, Hashable
from marshal import dumps
from sys import getrefcount
from threading import get_ident
from typing import Any
from weakref import getweakrefcount

import torch

from ..compat.stand_ins import autograd_mode, have_changed, signatures
from ..maps import Layout
from .endings import Ending
from .stand_in import Hollow, StandIn
from .trace import Trace
from .tree import Node, Unkeyed, frozen, is_plain, tree
from .values import Value

_MOST_KEPT = 1024  # stand-ins of a trace that waits for the next call
_CLOSED = Node((), 0, None, False, False)


def _are_unshared(objects: list[Any], expected: int) -> bool:
    for each in objects:  # noqa: SIM110  (a generator would double the cost)
        if getrefcount(each) != expected or getweakrefcount(each):
            return False
    return True


_ONLY_LISTED = next(count for count in range(9) if (pool := [object()]) and _are_unshared(pool[:], count))

idle: list["Remembering"] = []


class Remembering(Trace):
    """A call has one to itself. Stand-ins cost more to make than to use, so the trace then waits in `idle` for a later
    call, unless anything still refers to one of them. In that case they all stay closed for ever.
    """

    remembers = True

    def start(self, tensors: list[torch.Tensor]) -> list[StandIn]:
        facts, versions, has_attributes = signatures(tensors)
        self.repeatable = True
        self.thread, node = get_ident(), tree.root.next.get(key := tuple(facts))
        if node is None or has_attributes or node.count > len(self.stand_ins):
            super().start(tensors)
            self.node = node or tree.keep(tree.root, key, Node(tuple(self.values), len(tensors), None, False, False))
        else:
            self.tensors, self.mode, self.versions, self.is_open = tensors, facts[0], versions, True
            self.node, self.values = node, [*node.values]
        return self.stand_ins

    def ending(self, name: str, numbers: tuple[int, ...]) -> Ending:
        ending = self.node.endings.get((name, numbers))
        if ending is None or self.failure or have_changed(self.tensors, self.versions):
            ending = super().ending(name, numbers)
            self.node.endings[name, numbers] = ending
        return ending

    def depends_on(self, count: int) -> str:
        if not self.repeatable or len(self.tensors) > count:
            return "values"
        return "sizes" if self.node.sized else "arguments"

    def _channels_last(self, number: int, base: int | None) -> bool | None:
        self.asks_format = self.node.asks_format
        return super()._channels_last(number, base)

    def finish(self) -> None:
        self.node, self.thread, count = _CLOSED, 0, len(self.values)
        if self.failure or count > _MOST_KEPT or not _are_unshared(self.stand_ins[:count], _ONLY_LISTED):
            return super().finish()
        self.is_open, self.tensors = False, []
        if self._maps:
            self._maps, self._layouts = [], []
        if self._lent:
            self._lent = False
            for stand_in in self.stand_ins[:count]:
                vars(stand_in).clear()
        return idle.append(self)

    def require_open(self) -> None:
        if self.thread != get_ident():
            super().require_open()
            self.refuse(TypeError("handing a fused function's tensors to another thread cannot be fused"))

    # Following calls

    def follow(
        self,
        translate: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        data: Any = None,
    ) -> Any:
        self.require_open()
        key = self._key(translate, arguments[0]._number, data)
        node = self.node.next.get(key) or self.under_sizes(key)
        if node is None:
            node = self._translated(key, translate, arguments, keywords)
        else:
            self.values += node.values
        self.node = node
        stand_ins, result = self.stand_ins if node.count <= len(self.stand_ins) else self._grown(), node.result
        return stand_ins[result] if type(result) is int else tuple([stand_ins[number] for number in result])

    def under_sizes(self, key: Hashable) -> Node | None:
        """A call that reads sizes is kept under them."""
        sized = None if self.node.sized else self.node.next.get(self._sizes())
        return sized.next.get(key) if sized else None

    def _key(self, translate: Callable[..., Any], number: int, data: Any) -> Hashable:
        """Equal only for calls that do the same to tensors of the same sizes. With None, nothing is kept."""
        try:
            return translate, number, dumps(data, 2) if is_plain(data) else frozen(data), autograd_mode()
        except (Unkeyed, TypeError):  # the translation says what is wrong, if anything is
            return None

    def _translated(self, key: Hashable, translate: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Node:
        was_repeatable, self.repeatable, self.asks_format = self.repeatable, True, self.node.asks_format
        given, before = super().follow(translate, arguments, keywords), self.node
        result = given._number if type(given) is Hollow else tuple([each._number for each in given])
        node = Node(tuple(self.values[before.count :]), len(self.values), result, before.sized, self.asks_format)
        if key is not None and self.repeatable:
            tree.keep(before, key, node)
        self.repeatable &= was_repeatable
        return node

    def _take(self, value: Value) -> None:
        before = self.node
        self.node = before.next.get(value) or tree.keep(
            before, value, Node((value,), before.count + 1, None, False, before.asks_format)
        )
        self.values.append(value)

    # What the function may read

    def shape(self, number: int) -> torch.Size:
        node = self.node if self.node.sized else self._size()
        shape = node.shapes.get(number)
        if shape is None:
            shape = super().shape(number)
            if number < node.count:  # and so not a part of the call that is being translated
                node.shapes[number] = shape
        return shape

    def layout(self, number: int) -> Layout:
        node = self.node if self.node.sized else self._size()
        layout = node.layouts.get(number)
        if layout is None:
            layout = super().layout(number)
            if number < node.count:
                node.layouts[number] = layout
        return layout

    def _sizes(self) -> Hashable:
        sizes: list[Any] = []
        for tensor in self.tensors:
            sizes += tensor.shape, tensor.stride()
        return tuple(sizes)

    def _size(self) -> Node:
        """Puts the inputs' shapes and strides on the path. Until then, one path serves every size."""
        if self.thread != get_ident():
            self.require_open()
        before, key = self.node, self._sizes()
        self.node = before.next.get(key) or tree.keep(
            before, key, Node((), before.count, None, True, before.asks_format)
        )
        return self.node
