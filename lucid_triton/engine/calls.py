"""An op with its arguments and its inputs' shapes. Its map is built only when someone needs it."""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ..base.dtypes import name_of
from ..maps import IndexMap, Shape

Op = Callable[..., Any]  # takes the identity map of its input, or a list of those, then its arguments; gives a map
Inputs = tuple[tuple[Shape, torch.dtype], ...]

_PLAIN = (int, float, complex, bool, str, type(None))


class Call:
    """A map has `transpose` and `parts`, and a kind of `Task` that runs it.

    `transposes` counts how many times the op's map is transposed: once for its gradient. Equal calls have an equal
    `key`, which is None for one that is not worth caching or cannot be.
    """

    __slots__ = ("_map", "_transpose", "arguments", "inputs", "key", "listed", "op", "transposes")

    def __init__(
        self, op: Op, arguments: tuple[Any, ...], inputs: Inputs, key: Hashable = None, listed: bool = False
    ) -> None:
        self.op, self.arguments, self.inputs, self.key, self.listed = op, arguments, inputs, key, listed
        self.transposes = 0
        self._map: Any = None
        self._transpose: Call | None = None

    @staticmethod
    def of(linear_map: Any) -> "Call":
        """For a map that is at hand. Its plans are not cached."""
        call = Call(lambda _: linear_map, (), (((), torch.uint8),))
        call._map = linear_map
        return call

    def built(self) -> Any:
        """`map`, with no side effect, which suits torch's compiler. Raises what the op does."""
        if self._map is not None:
            return self._map
        inputs = [IndexMap.identity(tuple(shape), name_of(dtype)) for shape, dtype in self.inputs]
        linear_map = self.op(inputs if self.listed else inputs[0], *self.arguments)
        for _ in range(self.transposes):
            linear_map = linear_map.transpose
        return linear_map

    @property
    def map(self) -> Any:
        self._map = self.built()
        return self._map

    @property
    def transpose(self) -> "Call":
        if self._transpose is None:
            key = self.key and ("transpose", self.key, self.inputs)
            call = Call(self.op, self.arguments, self.inputs, key, self.listed)
            call.transposes, call._map = self.transposes + 1, self._map and self._map.transpose
            self._transpose = call
        return self._transpose


def key_of(op: Op, arguments: tuple[Any, ...]) -> Hashable:
    """Unlike the arguments themselves, their bytes tell 1 from 1.0 and 0.0 from -0.0, and cover lists."""
    return (op, marshal.dumps(arguments, 2)) if is_plain(arguments) else None


def is_plain(value: Any) -> bool:
    """`marshal` writes any buffer as bare bytes, so only these may be stored under its keys."""
    return all(map(is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN
